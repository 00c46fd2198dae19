"""Starts each run as a fork of a process that has imported torch, which is most of a short run.

multiprocessing's forkserver will not do: its children run the caller's main module again, skip
their atexit handlers, and start their own async envs in another way than a script run alone does.
This file is also the server's program, so it imports nothing of the harness.
"""

import gc
import importlib
import json
import os
import re
import select
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

# Each is imported ahead if the script's text shows that it will be needed.
SLOW_IMPORTS = {
    "numpy": rb"^(import|from) numpy\b",
    "torch": rb"^(import|from) torch\b",
    "gymnasium": rb"^(import|from) gymnasium\b",
    "tyro": rb"^(import|from) tyro\b",
    "torch._dynamo": rb"\boptim\.[A-Z]\w*\(",  # torch imports it when it makes its first optimizer
}
# Slurm and systemd signal every process of a job. The server holds these back, so that it can still
# tell when its run has saved. It ends once the harness closes its input.
_STOPS = [x for x in signal.Signals if x.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def import_ahead(script: Path) -> None:
    source = script.read_bytes()
    for name, sign in SLOW_IMPORTS.items():
        if re.search(sign, source, re.MULTILINE):
            with suppress(ImportError):  # the run will meet it too, and show it
                importlib.import_module(name)
    gc.freeze()  # or each run would walk all of these objects as it exits


def become_run(words: list[str], output: str, cwd: str) -> None:
    """Make a new fork look like a process that was started for this run alone."""
    os.setsid()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)
    with open(output, "wb") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.chdir(cwd)
    sys.argv[1:] = words
    # Runs that do not seed these would otherwise all draw the same numbers.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()


def serve() -> None:
    """For each request, fork, and answer with the pid and the exit status. Only a fork returns."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
    with open(os.dup(1), "wb", buffering=0) as answers:
        os.dup2(2, 1)  # what an import prints is no answer
        while request := sys.stdin.buffer.readline():
            words, output, cwd = json.loads(request)
            import_ahead(Path(words[1]))
            sys.stdout.flush()
            pid = os.fork()
            if pid == 0:
                return become_run(words, output, cwd)
            answers.write(b"%d\n" % pid)
            answers.write(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


class Fork:
    """A run that a server has forked, with as much of Popen's interface as execute needs."""

    def __init__(self, server: Any) -> None:
        self.server = server
        self.returncode: int | None = None
        answer = server.stdout.readline()
        if not answer:
            raise ChildProcessError(f"the process that starts runs ended with {server.wait()}")
        self.pid = int(answer)

    def wait(self, timeout: float | None = None) -> int | None:
        if self.returncode is None and select.select([self.server.stdout], [], [], timeout)[0]:
            self.returncode = int(self.server.stdout.readline() or self.server.wait())
        return self.returncode

    def poll(self) -> int | None:
        return self.wait(0)

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def communicate(self, timeout: float) -> None:
        self.send_signal(signal.SIGTERM)
        self.wait(timeout)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


class Starter:
    """Starts one run at a time. Each fork goes on into the launcher, on the server's pipe."""

    def __init__(self, launcher: str) -> None:
        self.program = (
            f"import runpy; runpy.run_path({__file__!r}, run_name='__main__')\n{launcher}"
        )
        self.server: Any = None

    def start(self, words: list[str], output: Path, cwd: Path) -> Fork:
        if self.server is None or self.server.poll() is not None:
            self.server = subprocess.Popen(
                [sys.executable, "-P", "-c", self.program],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        output.write_bytes(b"")
        request = [words, str(output.resolve()), str(cwd.resolve())]
        self.server.stdin.write(json.dumps(request).encode() + b"\n")
        return Fork(self.server)

    def close(self) -> None:
        if self.server is not None:
            self.server.communicate()


if __name__ == "__main__":
    serve()
