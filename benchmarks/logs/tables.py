"""Reads a table's file, finds its header, and numbers its rows as a spreadsheet does."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pandas as pd

from ..base.cli import UsageError, require
from .cells import TEXT, Table

TOP = 100  # the rows among which the header is looked for
CHUNK = 10_000  # the rows that are held as Python strings at once
SEPARATORS = ",;\t|"

Row = list[str]
Wanted = Callable[[str], bool]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """A damaged file raises many kinds of error in the libraries."""
    try:
        yield
    except Exception as error:
        cause = " ".join(str(error).split())
        raise UsageError(f"{path} cannot be read as {path.suffix}: {cause}") from error


def likeness(row: Row, wanted: Wanted) -> tuple[int, int]:
    """How much a row looks like the header: by the names that are wanted, and then by any words."""
    return sum(map(wanted, set(row))), sum(cell.strip()[:1].isalpha() for cell in row)


def find_header(place: str, top: Sequence[Row], wanted: Wanted, first: int = 1) -> int:
    """The header's position among the top rows, which are numbered from first."""
    require(any(cell.strip() for row in top for cell in row), f"{place} is empty")
    header = max(range(len(top)), key=lambda i: likeness(top[i], wanted))
    if not any(map(wanted, top[header])):
        found = f"The likeliest header is row {header + first}: {top[header][:40]}"
        remedy = "name them with --observations and --actions"
        raise UsageError(f"{place} has no header with the columns looked for: {remedy}. {found}")
    for number, row in enumerate(top[:header], first):
        figures = sum(bool(re.fullmatch(r"\s*-?[0-9][-+0-9.,eE]*\s*", cell)) for cell in row)
        problem = f"it holds numbers, but the header is below it, in row {header + first}"
        require(figures <= len(top[header]) / 2, f"{place}, row {number}: {problem}")
    return header


def read_text(path: Path, wanted: Wanted, decimal: str | None) -> Table:
    with path.open("rb") as raw:
        encoding = json.detect_encoding(raw.read(4))  # UTF-8, or what a byte order mark says
    # A byte of another encoding, such as cp1252, reads as \xe9 and so is never part of a number.
    with path.open(encoding=encoding, errors="backslashreplace", newline="") as file:
        lines = list(islice(file, TOP))
        require("\0" not in "".join(lines), f"{path} is not text: save it as CSV in UTF-8")
        first = 0 if lines and lines[0].startswith("sep=") else 1  # a spreadsheet hides that line
        with reading(path):
            tops = {
                x: list(csv.reader(lines, delimiter=x, skipinitialspace=True)) for x in SEPARATORS
            }
        best = {x: max((likeness(row, wanted) for row in tops[x]), default=(0, 0)) for x in tops}
        separator = max(best, key=best.__getitem__)
        header = find_header(str(path), tops[separator], wanted, first)
        names = tops[separator][header]
        file.seek(0)
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
        rows = rows_below(path, reader, first, header + first, len(names))
        chunks = []
        while chunk := dict(islice(rows, CHUNK)):
            chunks.append(pd.DataFrame(list(chunk.values()), list(chunk), dtype=TEXT))
    return Table(str(path), names, pd.concat(chunks) if chunks else pd.DataFrame(), decimal)


def rows_below(
    path: Path, reader: Iterator[Row], first: int, header: int, width: int
) -> Iterator[tuple[int, Row]]:
    """The rows that hold anything, with their numbers.

    pandas.read_csv would pad a short row, and its values would stand in the wrong columns.
    """
    number = first - 1
    try:
        for number, row in enumerate(reader, first):
            if number <= header or not any(map(str.strip, row)):
                continue
            if len(row) != width:
                problem = f"the header has {width} cells and this row has {len(row)}"
                raise UsageError(f"{path}, row {number}: {problem}")
            yield number, row
    except csv.Error as error:
        raise UsageError(f"{path}, row {number + 1}: a quote is out of place: {error}") from error


def read_workbook(
    path: Path, wanted: Wanted, sheets: Sequence[str], decimal: str | None
) -> Iterator[Table]:
    with reading(path):
        book = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    tops = {name: cells.head(TOP).map(str).to_numpy().tolist() for name, cells in book.items()}
    logs = [name for name in book if any(any(map(wanted, row)) for row in tops[name])]
    chosen = list(dict.fromkeys(sheets)) or logs or list(book)
    is_clear = set(sheets) <= set(book) if sheets else len(chosen) == 1
    require(is_clear, f"{path} has the sheets {list(book)}: name those to read with --sheets")
    if others := [name for name in book if name not in chosen and tops[name]]:
        print(f"{path}: sheets not read: {', '.join(others)}")
    for name in chosen:
        place, cells, top = f"{path}, sheet {name!r}", book[name], tops[name]
        cells.index += 1
        header = find_header(place, top, wanted)
        cells = cells.iloc[header + 1 :]
        blank = cells.map(lambda cell: isinstance(cell, str) and not cell.strip()).all(axis=1)
        yield Table(place, top[header], cells[~blank], decimal)


def read_parquet(path: Path, decimal: str | None) -> Table:
    with reading(path):
        cells = pd.read_parquet(path)
    cells = cells.reset_index(drop=not any(cells.index.names), allow_duplicates=True)
    cells.index += 1
    return Table(str(path), [str(name) for name in cells.columns], cells, decimal)
