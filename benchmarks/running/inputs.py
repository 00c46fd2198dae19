"""Makes sure that a run reads the very files after which its folder is named.

It uses only the standard library, as it travels to clusters with execute.py.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

STAMPS = "inputs.json"  # in a job's folder from its start until its inputs are found untouched


def digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def edited(digests: Mapping[Path, bytes]) -> str:
    """The first of these files that no longer has its digest, if any."""
    changed = (path for path, old in digests.items() if not path.is_file() or digest(path) != old)
    return str(next(changed, ""))


def stamp(path: Path) -> list[int]:
    """It changes with every write, so it also shows an edit that was undone."""
    if not path.exists():
        return []
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def watch(folder: Path, paths: Iterable[Path]) -> None:
    """Note the files' stamps on disk, where they outlive a harness that is killed."""
    (folder / STAMPS).write_text(json.dumps({str(path): stamp(path) for path in paths}))


def touched(folder: Path) -> str:
    """The first file that was written to since watch, if any."""
    try:
        stamps = json.loads((folder / STAMPS).read_text())
    except (OSError, ValueError):  # no run was started since the last look
        return ""
    return next((name for name, old in stamps.items() if stamp(Path(name)) != old), "")


def unwatch(folder: Path) -> None:
    (folder / STAMPS).unlink(missing_ok=True)
