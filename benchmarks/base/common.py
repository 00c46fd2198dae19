"""What the harness's commands share: finding scripts, reading flags and reporting bad input."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from ..running.execute import is_running
from .cli import UsageError, require


@contextmanager
def claim(out: Path) -> Iterator[None]:
    """Make a results folder, and keep other commands out of it until this one ends or is killed."""
    lock = filelock.FileLock(out / ".lock", blocking=False)
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise UsageError(
            f"--out {out} is in use: wait for that command, or name another"
        ) from error
    except OSError as error:
        raise UsageError(f"--out {out} cannot be written: {error}") from error
    try:
        busy = next(filter(is_running, out.glob("runs/*/*/*")), None)
        require(not busy, f"--out {out} is in use: the run in {busy} has yet to stop")
        yield
    finally:
        lock.release()
