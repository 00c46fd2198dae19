"""Runs jobs side by side, on this machine or on a cluster, until they end or a signal comes."""

import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import filelock
from tqdm import tqdm

from ..base.cli import Stopped, UsageError, require
from .cluster import Cluster
from .jobs import Job
from .process import LAUNCH, Launcher, execute, is_running

CAN_FORK = sys.platform == "linux"  # Windows cannot, and macOS's system libraries may crash
PATIENCE_SECONDS = 3  # for the runs of a command that was just killed to save
MOST_REMOTE_JOBS = 1000  # that are handed to a cluster at a time


@contextmanager
def claim(out: Path) -> Iterator[None]:
    """Make a results folder, and keep other commands out of it until this one ends or is killed."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(out / ".lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise UsageError(f"--out {out} is in use: wait, or name another") from error
    except OSError as error:
        raise UsageError(f"--out {out} cannot be written: {error}") from error
    with lock:
        deadline = time.monotonic() + PATIENCE_SECONDS
        for folder in out.glob("runs/*/*/*"):
            while is_running(folder):
                problem = f"--out {out} is in use: the run in {folder} has yet to stop"
                require(time.monotonic() < deadline, problem)
                time.sleep(0.1)
        yield


class Runner:
    """Within its block it has the results folder to itself, and SIGINT and SIGTERM raise Stopped.

    The block ends only once every run has stopped, at a checkpoint if it can.
    """

    def __init__(
        self, out: Path, workers: int, time_limit: float | None = None, scheduler: str | None = None
    ) -> None:
        require(workers > 0, "--workers must be above 0")
        require(time_limit is None or time_limit > 0, "--time-limit must be above 0")
        self.out, self.workers = out, workers
        self.time_limit, self.scheduler = time_limit, scheduler
        self.pool = futures.ThreadPoolExecutor(MOST_REMOTE_JOBS if scheduler else workers)
        self.idle: queue.LifoQueue[Launcher] = queue.LifoQueue()  # the warmest comes first
        self.cluster: Cluster | None = None
        self.running: dict[Path, futures.Future[None]] = {}  # by the job's folder
        self.dropped: set[Path] = set()  # the folders of the jobs that are to stop
        self.signal = 0

    def __enter__(self) -> "Runner":
        with ExitStack() as stack:
            stack.enter_context(claim(self.out))
            if self.scheduler:
                self.cluster = stack.enter_context(closing(Cluster(self.scheduler)))
            for _ in range(self.workers):
                self.idle.put(stack.enter_context(closing(Launcher(LAUNCH, CAN_FORK))))
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    stack.callback(signal.signal, number, signal.signal(number, self.receive))
            self.cleanup = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self.dropped.update(self.running)
        with self.cleanup:
            self.pool.shutdown(cancel_futures=True)
        self.heed_signal()

    def receive(self, number: int, frame: object) -> None:
        self.signal = self.signal or number

    def heed_signal(self) -> None:
        if self.signal:
            raise Stopped(self.signal)

    @property
    def has_room(self) -> bool:
        return len(self.running) < (self.cluster.threads if self.cluster else self.workers)

    def run(self, job: Job, place: Callable[..., None], time_limit: float | None) -> None:
        def stop() -> bool:
            return bool(self.signal) or job.folder in self.dropped

        if not (stop() or job.is_finished or job.changed_input):
            place(job, time_limit, stop)

    def locally(self, job: Job, time_limit: float | None, stop: Callable[[], bool]) -> None:
        launcher = self.idle.get()
        try:
            execute(launcher, job.request, time_limit, stop)
        finally:
            self.idle.put(launcher)

    def submit(self, jobs: Iterable[Job]) -> None:
        place = self.cluster.execute if self.cluster else self.locally
        for job in jobs:
            if job.folder not in self.running:
                job.prepare()
                self.running[job.folder] = self.pool.submit(self.run, job, place, self.time_limit)

    def wait(self) -> int:
        """Wait a moment for a job to end, and count those that have."""
        # In short waits, since a signal that lands on another thread does not wake this one.
        futures.wait(self.running.values(), 0.2, futures.FIRST_COMPLETED)
        self.heed_signal()
        ended = [folder for folder, future in self.running.items() if future.done()]
        for folder in ended:
            self.running.pop(folder).result()
        return len(ended)

    def run_all(self, jobs: Sequence[Job]) -> None:
        self.submit(jobs)
        with tqdm(total=len(jobs), unit="run", disable=None if jobs else True) as bar:
            while self.running:
                bar.update(self.wait())

    def run_here(self, job: Job, time_limit: float | None) -> None:
        """On this machine, for a job that needs the harness itself."""
        job.prepare()
        self.run(job, self.locally, time_limit)
        self.heed_signal()
