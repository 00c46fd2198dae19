"""Finds the files that the user means, and opens each as one or more logs."""

import importlib.util
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ..base.cli import require
from .log import Archive, Log

SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".npz")


def natural_order(path: Path) -> list[str | int]:
    """A key that puts day2.csv before day10.csv."""
    pieces = re.split("([0-9]+)", path.name.casefold())
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)]


def logs_in(folder: Path) -> list[Path]:
    # Spreadsheets keep lock files beside an open table: ~$log.xlsx, or .~lock.log.csv#
    entries = [path for path in sorted(folder.iterdir()) if not path.name.startswith((".", "~$"))]
    files = [path for path in entries if path.suffix.lower() in SUFFIXES and path.is_file()]
    require(files, f"{folder} holds no file that ends in {', '.join(SUFFIXES)}")
    # A second kind is often the same table again, or the result of an earlier conversion.
    kinds = " and ".join(sorted({path.suffix.lower() for path in files}))
    require(" " not in kinds, f"{folder} holds {kinds} files: name the files that are to be read")
    if others := sorted(path.name for path in {*entries} - {*files}):
        print(f"{folder}: not read: {', '.join(others)}")
    return sorted(files, key=natural_order)


def find_files(paths: Sequence[Path], out: Path) -> list[Path]:
    """The files to read, in order. None of them is there twice, and none is the one to write."""
    files: dict[Path, Path] = {}
    for path in paths:
        require(path.exists(), f"{path}: no such file or folder")
        for file in logs_in(path) if path.is_dir() else [path]:
            known = file.suffix.lower() in (*SUFFIXES, ".txt")
            require(known, f"{file}: save it as one of {', '.join(SUFFIXES)}")
            require(file.resolve() not in files, f"{file} is named twice")
            is_out = out.exists() and out.samefile(file)
            require(not is_out, f"--out {out} is one of the files to read: name another")
            files[file.resolve()] = file
    return list(files.values())


def open_logs(
    path: Path, wanted: Callable[[str], bool], sheets: Sequence[str], decimal: str | None
) -> Iterator[Log]:
    """The logs in a file. A table's header is the row with the most names that are wanted."""
    if path.suffix.lower() == ".npz":
        require(zipfile.is_zipfile(path), f"{path} is not an .npz file, or is cut short")
        with np.load(path, allow_pickle=False) as file:
            yield Archive(str(path), file)
        return
    installed = all(map(importlib.util.find_spec, ("pandas", "openpyxl", "pyarrow")))
    require(
        installed, "reading tables needs the extra `tables`: pip install pandas openpyxl pyarrow"
    )
    from . import tables

    if path.suffix.lower() == ".xlsx":
        yield from tables.read_workbook(path, wanted, sheets, decimal)
    elif path.suffix.lower() == ".parquet":
        yield tables.read_parquet(path, decimal)
    else:
        yield tables.read_text(path, wanted, decimal)
