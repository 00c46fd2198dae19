"""Opens the policies and checkpoints of any release, and upgrades them on disk."""

import filecmp
import json
import os
import shutil
import sys
import tempfile
import threading
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import filelock
import torch

from .cli import Stopped, UsageError, require
from .conversions import POLICY_FORMAT, checkpoint_of, is_checkpoint, policy_of
from .files import Json, replacing, write_text
from .folders import is_number, saved_flags
from .old_splits import with_split

RUN_FILES = ("policy.pt", "best.pt", "checkpoint.pt")
LOADING = threading.Lock()  # torch has one list of allowed names for all threads


# --- Reading --------------------------------------------------------------------------------------


def opened(path: Path) -> Json:
    """The content of a policy or checkpoint as it was saved. No code from the file is run."""
    require(path.is_file(), f"{path}: no such file or folder")
    saved: Any = None
    try:
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        # Version 0.3.0 saved some of a DQN's numbers as a subclass of int from the script's module.
        numbers: Any = [(int, name) for name in names if name.endswith("._Auto")]
        with LOADING, torch.serialization.safe_globals(numbers):
            saved = torch.load(path, "cpu", weights_only=True, mmap=True)
    except (PermissionError, Stopped):
        raise
    except Exception:  # a foreign file can raise almost any type
        pass
    keys = {"format_version", "algorithm", "args", "spaces", "weights"}
    ours = isinstance(saved, dict) and keys <= saved.keys() and is_number(saved["format_version"])
    require(ours, f"{path} is damaged, or is no policy or checkpoint of the complete scripts")
    return saved


def is_old(path: Path) -> bool:
    version = opened(path)["format_version"]
    require(version <= POLICY_FORMAT, f"{path} has the newer format_version {version}: update")
    return version < POLICY_FORMAT


def read_log(path: Path) -> list[Json]:
    """Every whole row of a log, in whatever encoding and layout an editor has saved it."""
    content = path.read_bytes() if path.exists() else b""
    text = content.decode(json.detect_encoding(content), errors="replace")
    rows, decoder, end = [], json.JSONDecoder(), 0
    while (start := text.find("{", end)) >= 0:
        end = start + 1
        with suppress(ValueError):  # a row that a crash has torn
            row, end = decoder.raw_decode(text, start)
            rows.append(row)
    return [row for row in rows if is_number(row.get("step"))]


def convert(path: Path, target: Path, whole: bool, demos: Sequence[Path] = ()) -> Json:
    """Write an old file's content to the target in today's format: all of it, or the policy."""
    old = opened(path)
    with zipfile.ZipFile(path) as archive:  # torch would hide a flipped bit under a new checksum
        require(not archive.testzip(), f"{path} is damaged: a checksum is wrong")
    try:
        if whole and is_checkpoint(old):
            new = checkpoint_of(old, read_log(path.with_name("metrics.jsonl")))
            new = with_split(new, path.parent, demos) if "checksum" in old else new
        else:
            new = policy_of(old)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise UsageError(f"{path} is not laid out as any release wrote it: {error!r}") from error
    try:
        with target.open("wb") as file:
            torch.save(new, file)
            file.flush()
            os.fsync(file.fileno())
    except RuntimeError as error:  # torch hides a full disk behind an error of its own
        raise OSError(f"cannot write the upgrade of {path}: {error.__context__}") from error
    return new


@contextmanager
def current_policy(path: Path) -> Iterator[Path]:
    """A path that today's load_policy takes: this one, or for an old file a temporary copy's."""
    if not is_old(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        convert(path, Path(folder, "policy.pt"), whole=False)
        yield Path(folder, "policy.pt")


# --- Upgrading in place ---------------------------------------------------------------------------


def keep_original(path: Path) -> None:
    """Copy it to NAME.v1, or if that holds something else to NAME.v1.2, and so on."""
    for number in count(1):
        kept = path.with_name(f"{path.name}.v1" + (f".{number}" if number > 1 else ""))
        if not kept.exists():
            with replacing(kept) as draft:
                shutil.copy2(path, draft)
            return
        if filecmp.cmp(path, kept, shallow=False):
            return


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Keep the runs of any release out of a run's folder, or refuse if one is in it."""
    log = folder / "metrics.jsonl"
    with ExitStack() as held:
        try:
            if log.exists() and sys.platform != "win32":  # the earlier releases locked their log
                import fcntl

                fcntl.flock(held.enter_context(log.open("rb")), fcntl.LOCK_SH | fcntl.LOCK_NB)
            if log.exists():
                held.enter_context(filelock.FileLock(folder / ".lock", blocking=False))
        except (BlockingIOError, filelock.Timeout):
            raise UsageError(f"{folder} is in use by a run that is still going") from None
        yield


def upgrade_flags(run: Path, flags: Json) -> None:
    """Give an old args.json the flags of its run's upgraded file."""
    record = saved_flags(run)
    if record.get("format_version") == 1:
        record.pop("own_streams", None)
        record |= flags | {"format_version": POLICY_FORMAT}
        keep_original(run / "args.json")
        write_text(run / "args.json", json.dumps(record, indent=2, skipkeys=True))


def upgrade_file(path: Path, demos: Sequence[Path] = ()) -> bool:
    """Upgrade a policy or checkpoint if it is old, and say whether it was."""
    if not is_old(path):
        return False
    with holding(path.parent):
        if not is_old(path):  # another process was quicker
            return False
        with replacing(path) as draft:
            new = convert(path, draft, whole=True, demos=demos)
            shutil.copymode(path, draft)
            keep_original(path)
            has_checkpoint = path.with_name("checkpoint.pt").exists()
            if path.name == ("checkpoint.pt" if has_checkpoint else "policy.pt"):
                upgrade_flags(path.parent, new["args"])  # first, so that a stop cannot skip it
    return True


def upgrade_run(run: Path, demos: Sequence[Path] = ()) -> list[Path]:
    """Upgrade what a resume reads in a stopped run's folder. Gives the files that were old."""
    paths = [run / name for name in RUN_FILES]
    return [path for path in paths if path.exists() and upgrade_file(path, demos)]
