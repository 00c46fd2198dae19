"""Sends a job to a dask.distributed cluster with its files, and brings its folder back."""

import os
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from ..base.cli import UsageError
from ..base.files import Json, replacing
from ..base.script import KILLED
from . import inputs
from .inputs import RECORD, reads_of
from .jobs import Job
from .process import LAUNCH, Launcher, execute, write_outcome

Files = dict[str, bytes]  # by their paths below some folder
LOST = "the scheduler was lost"


def pack(folder: Path) -> Files:
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != RECORD)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def unpack(files: Files, folder: Path) -> None:
    for name in sorted(files, key=lambda name: name.endswith(("result.json", "outcome.json"))):
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise ValueError(f"{name} lies outside the job's folder")
        with replacing(folder / name) as draft:  # the files that say that it has ended come last
            draft.write_bytes(files[name])


def luggage(job: Job) -> tuple[dict[str, Path], Json]:
    """The files that a job needs, by their paths on another machine, and its request there."""
    places = {path.as_posix(): path for path in [*inputs.env_modules(job.env_id), *job.files]}
    here = job.entry.path.parent
    there = here.relative_to(Path.cwd()) if here.is_relative_to(Path.cwd()) else Path("beside")
    for path in inputs.script_modules(job.entry.path, job.entry.source, job.env_id):
        places[(there / path.relative_to(here)).as_posix()] = path
    words = list(job.flags)
    for i, word in enumerate(job.flags):
        flag = job.flags[i - 1].replace("_", "-")
        if flag in ("--demos", "--init-from") and os.path.exists(word):
            words[i] = f"flag-files/{i}/{Path(word).name}"
            for path in inputs.files_named(flag, word):
                places[(words[i] / path.relative_to(word)).as_posix()] = path
    return places, {"words": words, "imports": there.as_posix(), "named": []}


def execute_remotely(
    program: bytes, job: Files, files: Files, request: Json, time_limit: float | None, event: str
) -> tuple[Files, inputs.Reads]:
    """On a worker: run the job, and give its folder and the files that it read."""
    from distributed import Event, get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def stop() -> bool:
        # dask cancels the tasks of a client that is gone, but cannot end their threads.
        return task.state == "cancelled" or Event(event).is_set()

    with tempfile.TemporaryDirectory(dir=worker.local_directory) as scratch:
        folder, cwd, launch = (Path(scratch, name) for name in ("job", "inputs", "launch.py"))
        cwd.mkdir()
        launch.write_bytes(program)
        unpack(job, folder)
        unpack(files, cwd)
        request = request | {"folder": str(folder), "results": str(folder), "cwd": str(cwd)}
        request["imports"] = str(cwd / request["imports"])
        with closing(Launcher(launch, forks=False)) as launcher:
            execute(launcher, request, time_limit, stop)
        return pack(folder), reads_of(folder)


class Cluster:
    def __init__(self, scheduler: str) -> None:
        try:
            import cloudpickle
            import distributed
        except ImportError as error:
            message = '--scheduler needs a package: pip install "dask[distributed]"'
            raise UsageError(message) from error
        try:
            self.client = distributed.Client(scheduler, timeout=10)
        except (OSError, ValueError) as error:
            raise UsageError(f"--scheduler {scheduler} does not answer: {error}") from error
        # Workers need not have the harness, so its code travels with each job.
        cloudpickle.register_pickle_by_value(sys.modules[__name__.rsplit(".", 2)[0]])

    @property
    def is_connected(self) -> bool:
        return self.client.status == "running"

    @property
    def threads(self) -> int:
        return sum(self.client.nthreads().values()) if self.is_connected else 0

    def call(self, remote: Callable[[str], Any], stop: Callable[[], bool]) -> Any:
        """What it gives on a worker. It gets the name of an event, which is set on a stop."""
        from distributed import Event

        name = f"stop-{uuid.uuid4()}"
        # dask would send a mere reference to a named function, and share a task among equal calls.
        future = self.client.submit(lambda: remote(name), pure=False)
        while not future.done():
            time.sleep(0.1)
            if stop() and self.is_connected:
                Event(name, self.client).set()
                if not self.threads:  # no worker will ever answer
                    future.cancel()
        return future.result()

    def execute(self, job: Job, time_limit: float | None, stop: Callable[[], bool]) -> None:
        """Whatever the cluster loses, the job can go on later, and the others go on now."""
        from distributed import KilledWorker

        places, request = luggage(job)
        sent = {place: [str(path), inputs.digest(path)] for place, path in places.items()}
        files = {place: path.read_bytes() for place, path in places.items()}
        arguments = (LAUNCH.read_bytes(), pack(job.folder), files, request, time_limit)
        try:
            folder, reads = self.call(lambda event: execute_remotely(*arguments, event), stop)
        except KilledWorker:  # dask gave up, after several workers died under it
            write_outcome(job.folder, "unfinished", KILLED)
        except Exception as error:
            reason = f"cluster: {error!r}" if self.is_connected else LOST
            write_outcome(job.folder, "unfinished", reason)
        else:
            # Of the workers' own files, this machine can follow only those that it shares.
            shared = [pair for pair in reads if not inputs.first_changed([pair])]
            travelled = [sent[path] for path, _ in reads if path in sent]
            own = [pair for pair in travelled if not pair[0].startswith(str(job.folder.parents[2]))]
            inputs.add_reads(job.folder, [*shared, *own])
            unpack(folder, job.folder)

    def close(self) -> None:
        self.client.close()
