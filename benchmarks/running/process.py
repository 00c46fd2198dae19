"""Runs one job in a process of its own, stops it when asked, and writes down how it ended.

It travels to a cluster's workers, so what it calls needs only the standard library.
"""

import errno
import json
import math
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..base.files import Json, write_json, write_text
from ..base.folders import has_checkpoint, has_result, seconds_spent
from ..base.script import ending, resume_flags

LAUNCH = Path(__file__).with_name("launch.py")
GRACE_SECONDS = 60  # for a stopped run to write its checkpoint


class Launcher:
    """The harness's end of launch.py. It runs one script at a time."""

    def __init__(self, program: Path, forks: bool) -> None:
        self.command = [sys.executable, "-P", str(program), *(["--fork"] if forks else [])]
        self.forks = forks
        self.process: Any = None
        self.pid = 0  # of the run
        self.returncode: int | None = None

    def start(self, request: Json) -> None:
        if self.process is None or self.process.poll() is not None:
            self.close()
            self.process = subprocess.Popen(
                self.command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        Path(request["folder"], "output.txt").write_bytes(b"")
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        answer = self.process.stdout.readline()
        if not answer:
            raise BrokenPipeError(f"the process that starts runs ended with {self.process.wait()}")
        self.pid = int(answer)
        self.returncode = None

    def has_ended(self, seconds: float | None) -> bool:
        """Wait at most this long for the run to end."""
        if self.returncode is not None:
            return True
        if not self.forks:
            with suppress(subprocess.TimeoutExpired):
                self.returncode = self.process.wait(seconds)
        elif select.select([self.process.stdout], [], [], seconds)[0]:
            self.returncode = int(self.process.stdout.readline() or self.process.wait())
        return self.returncode is not None

    def end(self) -> int:
        """Ask the run to stop, let it save, and kill what is left of it. Gives its exit status."""
        if not self.forks:
            self.process.stdin.close()  # Windows cannot send a signal, so the run raises it
        elif not self.has_ended(0):
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGTERM)
        self.has_ended(GRACE_SECONDS)
        if sys.platform == "win32":
            self.process.kill()
        else:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        self.has_ended(None)
        return self.returncode or 0

    def close(self) -> None:
        if self.process is not None:
            with self.process:  # which closes its pipes, and waits for it
                self.process = None


def write_outcome(folder: Path, status: str, reason: str = "") -> None:
    write_json(folder / "outcome.json", {"status": status, "reason": reason})


def is_running(folder: Path) -> bool:
    """Whether a run has this folder: that of a killed harness lives on until it has saved."""
    if sys.platform != "win32":
        try:
            with (folder / "output.txt").open("rb") as file:
                os.lockf(file.fileno(), os.F_TEST, 0)
        except OSError as error:
            return error.errno in (errno.EACCES, errno.EAGAIN)
    return False


def watch(launcher: Launcher, folder: Path, limit: float, stop: Callable[[], bool]) -> None:
    """Wait for a run to end. Its seconds add up on disk, so that no kill gives it a fresh limit."""
    saved = seconds_spent(folder)
    zero = time.monotonic() - saved
    going = True
    while going:
        ended = launcher.has_ended(0.1)
        spent = time.monotonic() - zero
        going = not (ended or stop() or spent >= limit)
        if spent > saved + 1 or not going:
            saved = spent
            with suppress(OSError):  # a full disk is for the run to report
                write_text(folder / "seconds.txt", str(spent))


def execute(
    launcher: Launcher, request: Json, time_limit: float | None, stop: Callable[[], bool]
) -> None:
    """Run or resume the script.py in the request's folder, and write outcome.json beside it."""
    folder, limit = Path(request["folder"]), time_limit or math.inf
    run = folder / "run"
    if seconds_spent(folder) >= limit:
        return write_outcome(folder, "timed out", f"after {limit:g} s")
    if has_checkpoint(run):
        words = resume_flags(run, request["words"])
    else:
        words = [*request["words"], "--run-dir", str(run)]
    (folder / "outcome.json").unlink(missing_ok=True)
    try:
        launcher.start(request | {"words": words})
    except BrokenPipeError as error:
        return write_outcome(folder, "unfinished", str(error))
    try:
        watch(launcher, folder, limit, stop)
    finally:
        returncode = launcher.end()

    if returncode == 0 and has_result(run):
        write_outcome(folder, "finished")
    elif seconds_spent(folder) >= limit:
        write_outcome(folder, "timed out", f"after {limit:g} s")
    elif stop():
        write_outcome(folder, "unfinished")
    else:
        output = (folder / "output.txt").read_text(errors="replace")
        write_outcome(folder, *ending(returncode, output))
