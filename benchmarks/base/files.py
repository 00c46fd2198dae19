"""Writes a file whole or not at all, and never over one of the user's."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .cli import require

Json = dict[str, Any]
FORMAT_VERSION = 1
LEDGER = ".written"  # in a folder, the digest and name of each output that was written there


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a draft to write, which takes the path's place once the block has ended well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.stem}.{os.getpid()}.tmp{path.suffix}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1) + "\n")


def read_json(path: Path) -> Any:
    """A JSON file's content, also if an editor has saved it with a byte order mark."""
    return json.loads(path.read_bytes())


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def enter(path: Path, content: Path) -> None:
    """Note in the ledger that this path is the harness's own while it has that file's content."""
    with path.with_name(LEDGER).open("a", encoding="utf-8") as ledger:
        ledger.write(f"{digest(content)} {path.name}\n")


def adopt(folder: Path, names: Iterable[str]) -> None:
    """Enter the outputs of an earlier release, which kept no ledger."""
    if not (folder / LEDGER).exists():
        for name in names:
            if (folder / name).is_file():
                enter(folder / name, folder / name)


def is_ours(path: Path) -> bool:
    ledger = path.with_name(LEDGER)
    if not (path.is_file() and ledger.is_file()):
        return False
    return f"{digest(path)} {path.name}" in ledger.read_text(encoding="utf-8").splitlines()


def require_free(paths: Iterable[Path]) -> None:
    """Refuse to go on if one of these outputs would take the place of a file of the user's."""
    for path in paths:
        problem = f"{path} is in the way: this command did not write it, or it was edited since"
        require(is_ours(path) or not path.exists(), f"{problem}. Move it, or name another --out")


@contextmanager
def output(path: Path, named: bool = False) -> Iterator[Path]:
    """Like replacing, for a file that may only replace the harness's own, unless it was named."""
    if not named:
        require_free([path])
    with replacing(path) as draft:
        yield draft
        enter(path, draft)
