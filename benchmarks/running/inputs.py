"""The files that a job depends on: those that it names, and those that it was seen to read."""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from ..base import files
from ..base.modules import files_of, imported_names, reachable

RECORD = "reads.jsonl"  # in a job's folder; launch.py adds to it
Reads = list[list[str]]  # pairs of a path and the digest that its file had


def digest(path: Path) -> str:
    """Empty for a file that is not there."""
    with suppress(OSError):
        if path.is_file():
            status = path.stat()
            return digest_at(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return ""


@cache
def digest_at(path: Path, *stamp: int) -> str:
    """A large file is hashed once, and again only when its size or times change."""
    return files.digest(path)


def fingerprint(text: bytes, paths: Iterable[Path]) -> str:
    digests = b"".join(bytes.fromhex(digest(path)) for path in paths)
    return hashlib.sha256(text + digests).hexdigest()[:12]


def as_they_are(paths: Iterable[Path]) -> Reads:
    return [[str(path), digest(path)] for path in paths]


def reads_of(folder: Path) -> Reads:
    """What the job in this folder has read, apart from the files that it wrote itself."""
    pairs = set()
    with suppress(FileNotFoundError):
        for line in (folder / RECORD).read_text().splitlines():
            with suppress(ValueError):  # a kill or a full disk may have torn it
                pairs.add(tuple(json.loads(line)))
    return [[path, seen] for path, seen in sorted(pairs) if (path, "written") not in pairs]


def add_reads(folder: Path, reads: Reads) -> None:
    known = reads_of(folder)
    with (folder / RECORD).open("a") as file:
        file.writelines(f"\n{json.dumps(pair)}" for pair in reads if pair not in known)


def first_changed(reads: Reads) -> str:
    """The first of these files that is no longer as it was read, if any."""
    return next((path for path, seen in reads if digest(Path(path)) != seen), "")


def files_named(flag: str, word: str) -> list[Path]:
    """The files behind a flag's value: itself, a run folder's policy, or a Minari dataset's."""
    flag, path = flag.replace("_", "-"), Path(word)
    if flag == "--init-from" and os.path.isdir(path):
        path /= "policy.pt"
    if flag == "--demos" and not os.path.exists(path):
        datasets = os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")
        path = Path(datasets).expanduser() / word
    found = sorted(path.rglob("*")) if flag == "--demos" and os.path.isdir(path) else [path]
    return list(filter(os.path.isfile, found))


# A cluster needs a job's modules before it has run, so these are found from their imports.


def env_package(env_id: str) -> list[Path]:
    """The source of the env's module or package, if it lies in the current folder."""
    return files_of(top_module(env_id), Path()) if ":" in env_id else []


def top_module(env_id: str) -> str:
    return env_id.partition(":")[0].partition(".")[0]


def env_modules(env_id: str) -> list[Path]:
    """Those, and then the other modules in the current folder that they import."""
    own = env_package(env_id)
    imported = reachable([top_module(env_id)], Path()) if own else []
    return list(dict.fromkeys([*own, *imported]))


def script_modules(script: Path, source: bytes, env_id: str) -> list[Path]:
    """The modules beside the script that it imports, or that would shadow those of a local env."""
    names = set(imported_names(source))
    if script.parent != Path.cwd():
        names |= {Path(path.parts[0]).stem for path in env_modules(env_id)}
    return reachable(names, script.parent)
