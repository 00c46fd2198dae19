"""Runs jobs side by side, on this machine or on a cluster, until they end or a signal comes."""

import queue
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, contextmanager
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
    lock = filelock.FileLock(out / ".lock", blocking=False)
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        remedy = "wait for that command, or name another"
        raise UsageError(f"--out {out} is in use: {remedy}") from error
    except OSError as error:
        raise UsageError(f"--out {out} cannot be written: {error}") from error
    try:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while busy := next(filter(is_running, out.glob("runs/*/*/*")), None):
            problem = f"--out {out} is in use: the run in {busy} has yet to stop"
            require(time.monotonic() < deadline, problem)
            time.sleep(0.1)
        yield
    finally:
        lock.release()


class Runner:
    """Within its block, SIGINT and SIGTERM stop every run at a checkpoint, and raise Stopped."""

    def __init__(self, workers: int, time_limit: float | None = None, scheduler: str | None = None):
        require(workers > 0, "--workers must be above 0")
        require(time_limit is None or time_limit > 0, "--time-limit must be above 0")
        self.workers = workers
        self.time_limit = time_limit
        self.scheduler = scheduler
        self.cluster: Cluster | None = None
        self.signals: list[int] = []
        self.stopping = False
        self.idle: queue.LifoQueue[Launcher] = queue.LifoQueue()  # the warmest comes first
        self.pool = futures.ThreadPoolExecutor(MOST_REMOTE_JOBS if scheduler else workers)
        self.cleanup = ExitStack()

    def __enter__(self) -> "Runner":
        if self.scheduler:
            self.cluster = Cluster(self.scheduler)
            self.cleanup.callback(self.cluster.close)
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self.cleanup.callback(signal.signal, number, signal.signal(number, self.receive))
        return self

    def __exit__(self, *error: object) -> None:
        self.stopping = True
        with self.cleanup:
            self.pool.shutdown(cancel_futures=True)
        self.heed_signals()

    def receive(self, number: int, frame: object) -> None:
        self.signals.append(number)
        self.stopping = True

    def heed_signals(self) -> None:
        if self.signals:
            raise Stopped(self.signals[0])

    @property
    def capacity(self) -> int:
        """How many jobs can run at a time."""
        return max(1, self.cluster.threads) if self.cluster else self.workers

    @contextmanager
    def launcher(self) -> Iterator[Launcher]:
        try:
            launcher = self.idle.get_nowait()
        except queue.Empty:
            launcher = Launcher(LAUNCH, CAN_FORK)
            self.cleanup.callback(launcher.close)
        try:
            yield launcher
        finally:
            self.idle.put(launcher)

    def submit(self, job: Job) -> futures.Future[None]:
        job.prepare()
        return self.pool.submit(self.run, job)

    def run(self, job: Job) -> None:
        def stop() -> bool:
            return self.stopping or job.dropped

        if job.is_finished or job.changed_input:
            return
        if self.cluster:
            return self.cluster.execute(job, self.time_limit, stop)
        with self.launcher() as launcher:
            execute(launcher, job.request, self.time_limit, stop)

    def wait(self, running: Iterable[futures.Future[None]]) -> set[futures.Future[None]]:
        """Wait a moment for one of these to end, and give those that have."""
        # In short waits, since a signal that lands on another thread does not wake this one.
        done = futures.wait(running, 0.2, futures.FIRST_COMPLETED).done
        self.heed_signals()
        for future in done:
            future.result()
        return done

    def run_all(self, jobs: Sequence[Job]) -> None:
        running = {self.submit(job) for job in jobs}
        with tqdm(total=len(jobs), unit="run", disable=None if jobs else True) as bar:
            while running:
                done = self.wait(running)
                running -= done
                bar.update(len(done))
