"""The program in which every run starts. It imports only the standard library.

It reads a request from its standard input, answers with a process id, and runs the script. With
--fork it does so for request after request, each in a fork, so that torch is imported only once.
multiprocessing's forkserver cannot do that job: a SIGTERM to all processes, as Slurm and systemd
send it, ends that server and loses the exit status of the runs that are still saving.
"""

import atexit
import gc
import hashlib
import importlib.util
import json
import os
import re
import runpy
import signal
import site
import sys
import sysconfig
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

# Each is imported ahead if the script's text shows that it will be needed.
SLOW_IMPORTS = {
    "numpy": rb"^(import|from) numpy\b",
    "torch": rb"^(import|from) torch\b",
    "gymnasium": rb"^(import|from) gymnasium\b",
    "tyro": rb"^(import|from) tyro\b",
    "typeguard": rb"^(import|from) tyro\b",  # tyro imports it when it parses
    "filelock": rb"^(import|from) filelock\b",
    "torch._dynamo": rb"\boptim\.[A-Z]\w*\(",  # torch imports it when it makes its first optimizer
}
STOPS = [x for x in signal.Signals if x.name in ("SIGINT", "SIGTERM", "SIGHUP")]
SYSTEM_FOLDERS = ("/dev", "/etc", "/proc", "/sys", "~/.cache")


class Reads:
    """Lists the user's files that this process opens, each with the digest that it has just then.

    A line of the list is [path, digest]. A missing file's digest is "", and an output's "written".
    """

    def __init__(self, record: Path, named: list[str], results: str) -> None:
        self.record = os.open(record, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        self.named = {os.path.abspath(path) for path in named}
        self.home = os.path.join(os.getcwd(), "")
        libraries = [sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")]
        libraries += [path for path in sys.path if path.endswith(("-packages", ".zip"))]
        others = [results, site.getusersitepackages(), *libraries, *SYSTEM_FOLDERS]
        self.others = tuple(os.path.join(os.path.expanduser(path), "") for path in others)
        self.start = time.time()
        self.stamps: dict[str, Any] = {}

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            path, writes = arguments[0], arguments[2] & (os.O_WRONLY | os.O_CREAT)
        elif event == "os.rename":
            path, writes = arguments[1], True
        else:
            return
        with suppress(OSError, ValueError, TypeError):  # the script must meet its own errors
            path = os.path.abspath(os.fsdecode(path))
            if (path + os.sep).startswith(self.others):
                return
            if "__pycache__" in path:
                self.read(importlib.util.source_from_cache(path))
            elif writes:
                self.wrote(path)
            else:
                self.read(path)

    def wrote(self, path: str) -> None:
        if path not in self.named and self.stamps.get(path) != "written":
            self.stamps[path] = "written"
            self.add(path, "written")

    def read(self, path: str) -> None:
        status = os.stat(path) if os.path.isfile(path) else None
        stamp = status and (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if self.stamps.get(path, "unseen") in (stamp, "written"):
            return
        # A file that is younger than the run comes from the run, by way of C or another program.
        young = status and self.start < status.st_mtime < time.time() + 1
        if young and path not in self.stamps and path not in self.named and path[-3:] != ".py":
            return self.wrote(path)
        self.stamps[path] = stamp
        if not status:
            return self.add(path, "")
        with open(path, "rb") as file:
            self.add(path, hashlib.file_digest(file, "sha256").hexdigest())

    def add(self, path: str, digest: str) -> None:
        line = json.dumps([path.removeprefix(self.home), digest])
        os.write(self.record, f"\n{line}".encode())

    def look_at_named(self) -> None:
        """The named files may be read from outside Python, where no audit sees it."""
        for path in self.named:
            with suppress(OSError):
                self.read(path)

    def keep_looking(self) -> None:
        while True:
            self.look_at_named()
            time.sleep(1)


def stop_with_harness(reads: Reads) -> None:
    """Raise SIGTERM once the standard input closes, so that no run outlives its harness."""
    # On Windows, a read that waits on the standard input itself hangs the import of numpy.
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait() -> None:
        os.read(lifeline, 1)
        reads.look_at_named()
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=wait, daemon=True).start()


def run(request: dict[str, Any]) -> None:
    """Become the script, as if it had been started alone."""
    folder = Path(request["folder"])
    with open(folder / "output.txt", "wb") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    os.chdir(request["cwd"])
    if sys.platform != "win32":
        with suppress(OSError):  # the lock tells other commands that this run still lives
            os.lockf(1, os.F_TLOCK, 0)
        # A library may hide a file-size limit behind an error of its own. The status shows it.
        signal.signal(signal.SIGXFSZ, lambda number, _: atexit.register(os._exit, 128 + number))

    reads = Reads(folder / "reads.jsonl", request["named"], request["results"])
    sys.addaudithook(reads.audit)
    atexit.register(reads.look_at_named)
    threading.Thread(target=reads.keep_looking, daemon=True).start()
    stop_with_harness(reads)

    sys.path[:0] = [request["imports"], os.getcwd()]
    sys.argv[1:] = request["words"]
    runpy.run_path(str(folder / "script.py"), run_name="__main__")


def import_ahead(source: bytes) -> None:
    for name, sign in SLOW_IMPORTS.items():
        if re.search(sign, source, re.MULTILINE):
            with suppress(ImportError):  # the run will meet it too, and show it
                importlib.import_module(name)
    gc.freeze()  # or each run would walk all of these objects as it exits


def stand_alone() -> None:
    """Make a new fork look like a process that was started for this run."""
    os.setsid()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOPS)
    # Runs that do not seed these would otherwise all draw the same numbers.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()


def next_request(forks: bool) -> dict[str, Any]:
    """The request that this process is to run. A server returns only in its forks."""
    with open(os.dup(1), "wb", buffering=0) as answers:
        os.dup2(2, 1)  # what an import prints is no answer
        if forks:
            signal.pthread_sigmask(signal.SIG_BLOCK, STOPS)  # it must outlive a run that saves
        while line := sys.stdin.buffer.readline():
            request = json.loads(line)
            if not forks:
                answers.write(b"%d\n" % os.getpid())
                return request
            import_ahead(Path(request["folder"], "script.py").read_bytes())
            sys.stdout.flush()
            pid = os.fork()
            if pid == 0:
                stand_alone()
                return request
            answers.write(b"%d\n" % pid)
            answers.write(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


if __name__ == "__main__":
    run(next_request(forks="--fork" in sys.argv))
