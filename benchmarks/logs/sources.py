"""Finds the files that the user means, and reads an .npz file's arrays as a log's columns."""

import re
import sys
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..base.cli import UsageError, require
from ..base.files import FORMAT_VERSION

SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".npz")


def natural_order(path: Path) -> list[str | int]:
    """A key that puts day2.csv before day10.csv."""
    pieces = re.split("([0-9]+)", path.name.casefold())
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)]


def files_in(folder: Path) -> list[Path]:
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
    for file in (x for path in paths for x in (files_in(path) if path.is_dir() else [path])):
        require(file.exists(), f"{file}: no such file or folder")
        is_known = file.suffix.lower() in (*SUFFIXES, ".txt")
        require(is_known, f"{file}: save it as one of {', '.join(SUFFIXES)}")
        require(file.resolve() not in files, f"{file} is named twice")
        is_out = out.exists() and out.samefile(file)
        require(not is_out, f"--out {out} is one of the files to read: name another")
        files[file.resolve()] = file
    return list(files.values())


@contextmanager
def reading(what: object) -> Iterator[None]:
    """A damaged file raises many kinds of error in the libraries."""
    try:
        yield
    except Exception as error:
        raise UsageError(f"{what} cannot be read: {' '.join(str(error).split())}") from error


@dataclass
class Log:
    """Named columns of equal length, which all else knows by their positions.

    Here they are the arrays of an open .npz file, and only those that are asked for are read.
    """

    place: str  # the file, and in a workbook the sheet
    names: list[str]
    content: Any
    rows: Sequence[int] = range(sys.maxsize)  # the numbers by which the user finds them

    def refusal(self, row: int, column: int, problem: str) -> UsageError:
        cell = f"row {self.rows[row]}, column {self.names[column]!r}"
        return UsageError(f"{self.place}, {cell}: {problem}")

    def labels(self, column: int) -> np.ndarray:
        """A code for each row, which is the same where the column's value is."""
        with reading(f"{self.place}: {self.names[column]!r}"):
            return np.unique(self.content[self.names[column]].ravel(), return_inverse=True)[1]

    def numbers(self, columns: Sequence[int], decimal: str | None) -> dict[int, np.ndarray]:
        arrays = {}
        for column in columns:
            with reading(f"{self.place}: {self.names[column]!r}"):
                arrays[column] = array = np.atleast_1d(self.content[self.names[column]])
                require(array.dtype.kind in "biuf", f"it holds {array.dtype}, and not numbers")
                require(array.size, "it is empty")
        return arrays


def read_archive(path: Path) -> Iterator[Log]:
    require(zipfile.is_zipfile(path), f"{path} is not an .npz file, or is cut short")
    with np.load(path, allow_pickle=False) as file:
        with reading(path):
            version = np.ravel(file.get("format_version", 0))
            is_known = version.dtype.kind not in "iu" or (version <= FORMAT_VERSION).all()
        require(is_known, f"{path} has the newer format_version {version[0]}: update")
        yield Log(str(path), [name for name in file if name != "format_version"], file)
