"""Runs one job as a subprocess. It uses only the standard library, as it travels to clusters."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from ..base.script import CANNOT_PAIR as CANNOT_PAIR
from ..base.script import has_result, outside_cause, refusal, resume_flags
from .inputs import edited, touched, unwatch, watch

GRACE_SECONDS = 60  # for a stopped run to write its checkpoint

# Runs a script, and sends it SIGTERM once its standard input closes. That is how it is stopped, and
# it also happens when the parent is killed, so no run outlives its harness. The pipe is first
# moved off standard input: on Windows, a read that waits there hangs the import of numpy.
# The run holds a lock on its output for as long as it lives, which is_running tests.
# If it meets a file-size limit, its exit status says so, whatever error a library makes of that.
# Its path starts with the folders in its first word, a line each, and ends with the current one.
LAUNCHER = """
import atexit, contextlib, os, runpy, signal, sys, threading
with contextlib.suppress(AttributeError, OSError):
    os.lockf(1, os.F_TLOCK, 0)
with contextlib.suppress(AttributeError):
    signal.signal(signal.SIGXFSZ, lambda number, _: atexit.register(os._exit, 128 + number))
sys.stdout.reconfigure(line_buffering=True)
lifeline = os.dup(0)
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
def watch():
    os.read(lifeline, 1)
    signal.raise_signal(signal.SIGTERM)
threading.Thread(target=watch, daemon=True).start()
sys.path[:] = [*sys.argv[1].splitlines(), *sys.path, os.getcwd()]
del sys.argv[:2]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def read_outcome(folder: Path) -> dict[str, str]:
    """A job's status (finished, failed, skipped, timed out or unfinished), and why."""
    try:
        outcome = json.loads((folder / "outcome.json").read_text())
    except (OSError, ValueError):
        outcome = {"status": "unfinished", "reason": ""}
    whole = outcome["status"] != "finished" or has_result(folder / "run")
    return outcome if whole else {"status": "unfinished", "reason": "result.json is missing"}


def is_running(folder: Path) -> bool:
    """Whether a run has this folder: that of a killed harness lives on until it has saved."""
    if sys.platform != "win32":
        try:
            with (folder / "output.txt").open("rb") as file:
                os.lockf(file.fileno(), os.F_TEST, 0)
        except OSError as error:
            return error.errno in (errno.EACCES, errno.EAGAIN)
    return False


def _write_outcome(folder: Path, status: str, reason: str) -> None:
    (folder / "outcome.json").write_text(json.dumps({"status": status, "reason": reason}))


def _set_aside(folder: Path, why: str) -> None:
    names = (folder.with_name(f"{folder.name}.{why}-{number}") for number in count(1))
    aside = folder.rename(next(name for name in names if not name.exists()))
    folder.mkdir()
    shutil.copy(aside / "script.py", folder)


def set_aside_if_failed(folder: Path) -> None:
    """A failed run starts anew: resuming until it passes would hide an unlucky seed."""
    if read_outcome(folder)["status"] == "failed":
        _set_aside(folder, "failed")


def _note_change(folder: Path, name: str) -> None:
    _write_outcome(folder, "unfinished", f"{name} changed after the command began")


def _set_aside_if_touched(folder: Path) -> bool:
    """A run starts anew if an input was written to under it: nobody knows which text it read."""
    name = touched(folder)
    if name:
        _set_aside(folder, "changed")
        _note_change(folder, name)
    unwatch(folder)
    return bool(name)


def _seconds_spent(folder: Path) -> float:
    """How long a run has been going, over all of its starts."""
    try:
        return float((folder / "seconds.txt").read_text())
    except (OSError, ValueError):
        return 0.0


class _Clock:
    """Adds up a run's seconds on disk, so that no stop or kill gives it a fresh time limit."""

    def __init__(self, folder: Path, spent: float) -> None:
        self.folder = folder
        self.zero = time.monotonic() - spent
        self.save()

    def save(self) -> None:
        self.saved_at = time.monotonic()
        with suppress(OSError):  # a full disk is for the run to report
            draft = self.folder / "seconds.tmp"
            draft.write_text(str(self.saved_at - self.zero))
            draft.replace(self.folder / "seconds.txt")

    def tick(self) -> None:
        if time.monotonic() > self.saved_at + 1:
            self.save()


def start_process(words: list[str], output: Path, cwd: Path) -> subprocess.Popen:
    """Start the launcher in a new interpreter."""
    with output.open("wb") as file:
        return subprocess.Popen(
            [sys.executable, "-P", "-c", LAUNCHER, *words],
            stdin=subprocess.PIPE,
            stdout=file,
            stderr=file,
            cwd=cwd,
            start_new_session=True,
        )


def wait(process: subprocess.Popen, time_limit: float | None, stop: Callable[[], bool]) -> str:
    """Wait for the process to end, or end it. Gives the status if it had to be ended."""
    deadline, status = time.monotonic() + (time_limit or float("inf")), ""
    try:
        while process.poll() is None and not status:
            time.sleep(0.05)
            status = "unfinished" if stop() else "timed out" if time.monotonic() > deadline else ""
    finally:
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=GRACE_SECONDS)  # closes its standard input
        process.kill()
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # whatever it started
        process.wait()
    return status


def cause_in(output: list[str]) -> str:
    """The last line, unless it is tyro's pointer to --help, which follows its message."""
    lines = [line.strip(" │╭╮╰╯─-") for line in output]
    if "--help" not in "".join(output[-2:]):
        return output[-1]
    return " ".join([line for line in lines if line][1:3])


def _judge(folder: Path, returncode: int, ended: str, time_limit: float | None) -> tuple[str, str]:
    """The status and reason of a run that has exited. ended is what wait gave."""
    lines = (folder / "output.txt").read_text(errors="replace").strip().splitlines() or [""]
    if returncode == 0 and has_result(folder / "run"):
        return "finished", ""
    if ended:
        return ended, f"after {time_limit:g} s" if ended == "timed out" else ""
    if reason := outside_cause(returncode, lines[-1]):
        return "unfinished", reason
    if reason := refusal(returncode, lines[-1]):
        return "skipped", reason
    return "failed", f"exit {returncode}: {cause_in(lines)}"


def execute(
    folder: Path,
    flags: Sequence[str],
    time_limit: float | None,
    stop: Callable[[], bool],
    cwd: Path,
    imports: Path,
    start: Callable[[list[str], Path, Path], Any] = start_process,
    *,
    digests: Mapping[Path, bytes] = {},
    more_imports: Sequence[Path] = (),
) -> None:
    """Run or resume folder/script.py, with imports on its path, and write folder/outcome.json.

    The run is kept only if the files in digests had those contents from its start to its end.
    """
    if stop():
        return
    run = folder.resolve() / "run"
    set_aside_if_failed(folder)
    resume = resume_flags(run, flags)
    spent = _seconds_spent(folder) if resume else 0.0
    if time_limit and spent >= time_limit:
        return _write_outcome(folder, "timed out", f"after {time_limit:g} s")
    watch(folder, digests)
    if name := edited(digests):
        unwatch(folder)
        return _note_change(folder, name)
    (folder / "outcome.json").unlink(missing_ok=True)
    if not resume:
        shutil.rmtree(run, ignore_errors=True)

    line = resume or [*flags, "--run-dir", str(run)]
    folders = "\n".join(str(path.resolve()) for path in (imports, *more_imports))
    words = [folders, str(run.with_name("script.py")), *line]
    try:
        process = start(words, folder / "output.txt", cwd)
    except (ChildProcessError, BrokenPipeError) as error:
        return _write_outcome(folder, "unfinished", str(error))
    clock = _Clock(folder, spent)

    def tick_and_ask() -> bool:
        clock.tick()
        return stop()

    ended = wait(process, time_limit and time_limit - spent, tick_and_ask)
    clock.save()
    if stop() and not ended:  # a signal to all processes may have ended the run first
        ended = "unfinished"
    if not _set_aside_if_touched(folder):
        _write_outcome(folder, *_judge(folder, process.returncode, ended, time_limit))


def pack(folder: Path) -> dict[str, bytes]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def unpack(files: dict[str, bytes], folder: Path) -> None:
    for name in sorted(files, key=lambda name: name == "outcome.json"):  # that one comes last
        path = folder / name
        if not path.resolve().is_relative_to(folder.resolve()):
            raise ValueError(f"{name} lies outside the job's folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(path.name + ".tmp")
        draft.write_bytes(files[name])
        draft.replace(path)


def execute_remotely(
    job: dict[str, bytes],
    inputs: dict[str, bytes],
    flags: list[str],
    limit: float | None,
    event: str,
    imports: str = "",
) -> dict[str, bytes]:
    """On a dask worker: take a job's folder and input files, run it, and give its folder back."""
    from distributed import Event, get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    asked = Event(event)

    def stop() -> bool:
        # dask cancels the tasks of a client that is gone, but cannot end their threads.
        return task.state == "cancelled" or asked.is_set()

    with tempfile.TemporaryDirectory(dir=worker.local_directory) as scratch:
        folder, cwd = Path(scratch, "job"), Path(scratch, "inputs")
        cwd.mkdir()
        unpack(job, folder)
        unpack(inputs, cwd)
        execute(folder, flags, limit, stop, cwd, cwd / imports, more_imports=[cwd])
        return pack(folder)
