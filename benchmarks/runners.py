"""Two ways to run jobs: on this machine's cores, or on a dask.distributed cluster."""

import os
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from . import execute
from .common import UsageError, write_json
from .jobs import Job


def run_locally(
    jobs: list[Job], time_limit: float | None, stop: threading.Event, workers: int
) -> Iterator[Job]:
    """Run the jobs, and yield each as it ends."""

    def run(job: Job) -> Job:
        execute.execute(
            job.folder, job.flags, time_limit, stop.is_set, Path(), job.entry.path.parent
        )
        return job

    with ThreadPoolExecutor(workers) as pool:
        try:
            waiting = {pool.submit(run, job) for job in jobs}
            while waiting:
                # In short waits: a signal that lands on another thread does not wake this one.
                ended, waiting = wait(waiting, timeout=0.2)
                yield from (future.result() for future in ended)
        except BaseException:
            stop.set()
            raise


def luggage(job: Job) -> tuple[dict[str, bytes], list[str]]:
    """The files that a job needs on another machine, and its flags as they read there."""
    inputs, flags = {path.as_posix(): path.read_bytes() for path in job.files}, list(job.flags)
    for i, word in enumerate(job.flags):
        if os.path.isfile(word) and job.flags[i - 1] in ("--demos", "--init-from"):
            flags[i] = f"flag-files/{i}/{Path(word).name}"
            inputs[flags[i]] = Path(word).read_bytes()
    return inputs, flags


def run_on_cluster(
    jobs: list[Job], time_limit: float | None, stop: threading.Event, scheduler: str
) -> Iterator[Job]:
    """Send the jobs out with their files, and yield each once its folder is back."""
    try:
        import cloudpickle
        import distributed
    except ImportError as error:
        raise UsageError('--scheduler needs a package: pip install "dask[distributed]"') from error
    cloudpickle.register_pickle_by_value(execute)  # workers need not have the harness
    try:
        client = distributed.Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise UsageError(f"--scheduler {scheduler} does not answer: {error}") from error
    with client:
        event = distributed.Event(f"stop-{uuid.uuid4()}")
        # A copy made by value, which dask cannot send as a mere reference to this package.
        remote = cloudpickle.loads(cloudpickle.dumps(execute.execute_remotely))
        waiting = {}
        for job in jobs:
            arguments = (execute.pack(job.folder), *luggage(job), time_limit, event.name)
            # Equal calls would share one task unless they are marked as impure.
            waiting[client.submit(remote, *arguments, pure=False)] = job
        while waiting:
            if stop.is_set():
                event.set()
                if not client.nthreads():
                    return  # no worker will ever answer
            for future in [future for future in waiting if future.done()]:
                job = waiting.pop(future)
                try:
                    execute.unpack(future.result(), job.folder)
                except Exception as error:  # whatever the cluster lost, the other jobs go on
                    outcome = {"status": "failed", "reason": f"cluster: {error!r}"}
                    write_json(job.folder / "outcome.json", outcome)
                yield job
            time.sleep(0.1)
