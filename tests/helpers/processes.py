"""Processes for tests that could hang, or that must not touch the test runner's own."""

import os
import signal
import subprocess
import sys
import traceback
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from scripts import wait_until


@contextmanager
def started(*line, **options):
    """A Python process that leads its own group. Whatever is left of the group is then killed."""
    command = [sys.executable, *map(str, line)]
    heed_hangups = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)  # even under nohup
    options |= {"start_new_session": True, "preexec_fn": heed_hangups}
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def with_little_memory(function, spare=2**28):
    """The status and the errors of a call in a fork, which may not grow by much."""
    import resource

    pid = os.fork()
    if not pid:
        status = 99
        try:
            sys.stderr = Path("errors.txt").open("w", buffering=1)  # noqa: SIM115
            size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (size + spare, size + spare))
            status = function()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status or 0)
    try:
        wait_until(lambda: os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT))
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return status, Path("errors.txt").read_text()
