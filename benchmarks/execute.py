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
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

GRACE_SECONDS = 60  # for a stopped run to write its checkpoint
CANNOT_PAIR = "needs discrete actions"  # how a script refuses an env's actions

# Runs a script, and sends it SIGTERM once its standard input closes. That is how it is stopped, and
# it also happens when the parent is killed, so no run outlives its harness. The pipe is first
# moved off standard input: on Windows, a read that waits there hangs the import of numpy.
# The run holds a lock on its output for as long as it lives, which is_running tests.
LAUNCHER = """
import contextlib, os, runpy, signal, sys, threading
with contextlib.suppress(AttributeError, OSError):
    os.lockf(1, os.F_TLOCK, 0)
lifeline = os.dup(0)
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
def watch():
    os.read(lifeline, 1)
    signal.raise_signal(signal.SIGTERM)
threading.Thread(target=watch, daemon=True).start()
sys.path.append(sys.argv[1])
del sys.argv[:2]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def read_outcome(folder: Path) -> dict[str, str]:
    """A job's status (finished, failed, skipped, timed out or unfinished), and why."""
    try:
        outcome = json.loads((folder / "outcome.json").read_text())
    except (OSError, ValueError):
        outcome = {"status": "unfinished", "reason": ""}
    whole = outcome["status"] != "finished" or (folder / "run" / "result.json").exists()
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


def set_aside_if_failed(folder: Path) -> None:
    """A failed run starts anew: resuming until it passes would hide an unlucky seed."""
    if read_outcome(folder)["status"] != "failed":
        return
    names = (folder.with_name(f"{folder.name}.failed-{number}") for number in count(1))
    aside = folder.rename(next(name for name in names if not name.exists()))
    folder.mkdir()
    shutil.copy(aside / "script.py", folder)


def start_process(words: list[str], output: Path, cwd: Path) -> subprocess.Popen:
    """Start the launcher in a new interpreter."""
    with output.open("wb") as file:
        return subprocess.Popen(
            [sys.executable, "-c", LAUNCHER, *words],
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


def execute(
    folder: Path,
    flags: Sequence[str],
    time_limit: float | None,
    stop: Callable[[], bool],
    cwd: Path,
    imports: Path,
    start: Callable[[list[str], Path, Path], Any] = start_process,
) -> None:
    """Run or resume folder/script.py, with imports on its path, and write folder/outcome.json."""
    if stop():
        return
    run = folder.resolve() / "run"
    set_aside_if_failed(folder)
    if (run / "checkpoint.pt").exists():
        demos = [i for i, word in enumerate(flags) if word == "--demos"]
        line = ["--resume", str(run), *(flags[demos[-1] : demos[-1] + 2] if demos else [])]
    else:
        shutil.rmtree(run, ignore_errors=True)
        line = [*flags, "--run-dir", str(run)]
    (folder / "outcome.json").unlink(missing_ok=True)
    words = [str(imports), str(run.with_name("script.py")), *line]
    process = start(words, folder / "output.txt", cwd)
    ended = wait(process, time_limit, stop)

    lines = (folder / "output.txt").read_text(errors="replace").strip().splitlines() or [""]
    if process.returncode == 0 and (run / "result.json").exists():
        status, reason = "finished", ""
    elif ended:
        status, reason = ended, f"after {time_limit:g} s" if ended == "timed out" else ""
    elif process.returncode != 0 and CANNOT_PAIR in lines[-1]:
        status, reason = "skipped", lines[-1].removeprefix("error: ")
    elif os.strerror(errno.ENOSPC) in lines[-1]:
        status, reason = "unfinished", "the disk is full"
    else:
        status, reason = "failed", f"exit {process.returncode}: {cause_in(lines)}"
    (folder / "outcome.json").write_text(json.dumps({"status": status, "reason": reason}))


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
        execute(folder, flags, limit, stop, cwd, cwd)
        return pack(folder)
