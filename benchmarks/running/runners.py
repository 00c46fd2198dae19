"""Two ways to run jobs: on this machine's cores, or on a dask.distributed cluster."""

import os
import queue
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path
from typing import Any

from ..base import script as _contract
from ..base.cli import UsageError
from ..base.files import write_json
from . import execute
from . import inputs as _inputs
from .jobs import Job, _script_modules, files_named
from .warm import Starter

CAN_FORK = sys.platform == "linux"  # Windows cannot, and macOS's system libraries may crash


class Cores:
    """Runs jobs on this machine, one per worker, in the order given."""

    def __init__(self, time_limit: float | None, stop: threading.Event, workers: int) -> None:
        self.time_limit = time_limit
        self.stop = stop
        self.workers = workers
        self.waiting: dict[Any, Job] = {}
        self.pool = ThreadPoolExecutor(workers)
        self.starters: queue.LifoQueue[Starter] = queue.LifoQueue()  # the warmest first
        for _ in range(workers):
            self.starters.put(Starter(execute.LAUNCHER))

    def has_room(self) -> bool:
        return len(self.waiting) < self.workers

    def submit(self, job: Job) -> None:
        self.waiting[self.pool.submit(self.run, job)] = job

    def run(self, job: Job) -> None:
        starter = self.starters.get()
        try:
            execute.execute(
                job.folder,
                job.flags,
                self.time_limit,
                lambda: self.stop.is_set() or job.dropped,
                Path(),
                job.entry.path.parent,
                starter.start if CAN_FORK else execute.start_process,
                digests=job._digests,
                more_imports=[Path()] if job.files else [],  # ahead of any installed namesake
            )
        finally:
            self.starters.put(starter)

    def ended(self) -> Iterator[Job]:
        """Wait a moment, and yield the jobs that have ended."""
        # In short waits: a signal that lands on another thread does not wake this one.
        for future in wait(self.waiting, 0.2, FIRST_COMPLETED).done:
            future.result()
            yield self.waiting.pop(future)

    def close(self) -> None:
        if self.waiting:
            self.stop.set()
        self.pool.shutdown()
        while not self.starters.empty():
            self.starters.get().close()


def _script_home(job: Job) -> Path:
    """Where the script's neighbours lie on another machine, below the run's current folder."""
    home = job.entry.path.parent
    return home.relative_to(Path.cwd()) if home.is_relative_to(Path.cwd()) else Path("script-files")


def luggage(job: Job) -> tuple[dict[str, bytes], list[str]]:
    """The files that a job needs on another machine, and its flags as they read there."""
    inputs, flags = {path.as_posix(): path.read_bytes() for path in job.files}, list(job.flags)
    for path in _script_modules(job.entry, job.env_id):
        there = _script_home(job) / path.relative_to(job.entry.path.parent)
        inputs[there.as_posix()] = path.read_bytes()
    for i, word in enumerate(job.flags):
        flag = job.flags[i - 1].replace("_", "-")
        if flag in ("--demos", "--init-from") and os.path.exists(word):
            flags[i] = f"flag-files/{i}/{Path(word).name}"
            for path in files_named(flag, word):
                inputs[(flags[i] / path.relative_to(word)).as_posix()] = path.read_bytes()
    return inputs, flags


class Cluster:
    """Sends jobs out with their files, and brings their folders back."""

    def __init__(self, time_limit: float | None, stop: threading.Event, scheduler: str) -> None:
        try:
            import cloudpickle
            import distributed
        except ImportError as error:
            message = '--scheduler needs a package: pip install "dask[distributed]"'
            raise UsageError(message) from error
        for module in (execute, _contract, _inputs):  # workers need not have the harness
            cloudpickle.register_pickle_by_value(module)
        try:
            self.client = distributed.Client(scheduler, timeout=10)
        except (OSError, ValueError) as error:
            raise UsageError(f"--scheduler {scheduler} does not answer: {error}") from error
        self.time_limit = time_limit
        self.stop = stop
        self.waiting: dict[Any, Job] = {}
        self.event = distributed.Event(f"stop-{uuid.uuid4()}")
        # A copy made by value, which dask cannot send as a mere reference to this package.
        self.remote = cloudpickle.loads(cloudpickle.dumps(execute.execute_remotely))

    def connected(self) -> bool:
        return self.client.status == "running"

    def has_room(self) -> bool:
        threads = sum(self.client.nthreads().values()) if self.connected() else 0
        return len(self.waiting) < max(1, threads)

    def submit(self, job: Job) -> None:
        if not self.connected():
            raise UsageError("the scheduler was lost; the same command goes on from here")
        arguments = (execute.pack(job.folder), *luggage(job), self.time_limit, self.event.name)
        if name := _inputs.edited(job._digests):
            raise UsageError(f"{name} changed after the command began: run it again")
        imports = _script_home(job).as_posix()
        # Equal calls would share one task unless they are marked as impure.
        self.waiting[self.client.submit(self.remote, *arguments, imports, pure=False)] = job

    def ended(self) -> Iterator[Job]:
        """Wait a moment, and yield the jobs whose folders are back or will never be."""
        time.sleep(0.1)
        if self.stop.is_set() and self.connected():
            self.event.set()
            if not self.client.nthreads():
                self.waiting.clear()  # no worker will ever answer
        for future in [future for future in self.waiting if future.done()]:
            job = self.waiting.pop(future)
            self.bring_back(future, job.folder)
            yield job

    def bring_back(self, future: Any, folder: Path) -> None:
        """Whatever the cluster lost, the other jobs go on."""
        from distributed import KilledWorker

        try:
            files = future.result()
        except KilledWorker:  # dask gave up, after several workers died under it
            execute._write_outcome(folder, "unfinished", _contract.KILLED)
        except (CancelledError, OSError) as error:  # no fault of the run, which may go on later
            cause = f"cluster: {error!r}" if self.connected() else "the scheduler was lost"
            write_json(folder / "outcome.json", {"status": "unfinished", "reason": cause})
        except Exception as error:
            outcome = {"status": "failed", "reason": f"cluster: {error!r}"}
            write_json(folder / "outcome.json", outcome)
        else:
            execute.unpack(files, folder)

    def close(self) -> None:
        self.client.close()


def run_all(runner: Cores | Cluster, jobs: list[Job]) -> Iterator[Job]:
    with closing(runner):
        for job in jobs:
            runner.submit(job)
        while runner.waiting:
            yield from runner.ended()


def run_locally(
    jobs: list[Job], time_limit: float | None, stop: threading.Event, workers: int
) -> Iterator[Job]:
    """Run the jobs, and yield each as it ends."""
    yield from run_all(Cores(time_limit, stop, min(workers, len(jobs) or 1)), jobs)


def run_on_cluster(
    jobs: list[Job], time_limit: float | None, stop: threading.Event, scheduler: str
) -> Iterator[Job]:
    """Send the jobs out with their files, and yield each once its folder is back."""
    yield from run_all(Cluster(time_limit, stop, scheduler), jobs)
