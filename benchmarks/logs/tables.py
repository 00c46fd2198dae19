"""Reads a table's file, finds its header, and numbers its rows as a spreadsheet does."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from ..base.cli import UsageError, require
from .cells import TEXT, Table
from .sources import reading

TOP = 100  # the rows among which the header is looked for
CHUNK = 10_000  # the rows that are held as Python strings at once

Rows = Iterable[tuple[int, Sequence[Any]]]  # each with its number
Wanted = Callable[[str], bool]


def likeness(row: Sequence[str], wanted: Wanted) -> tuple[int, int]:
    """How much a row looks like the header: by the names that are wanted, and then by any words."""
    return sum(map(wanted, set(row))), sum(cell.strip()[:1].isalpha() for cell in row)


def find_header(place: str, top: Rows, wanted: Wanted) -> tuple[int, list[str]]:
    """The header's number and its names."""
    rows = {number: [str(cell).strip() for cell in row] for number, row in top}
    require(rows, f"{place} is empty")
    header = max(rows, key=lambda number: likeness(rows[number], wanted))
    remedy = f"name them with --observations and --actions. Row {header} has {rows[header][:40]}"
    is_found = any(map(wanted, rows[header]))
    require(is_found, f"{place} has no header with the columns looked for: {remedy}")
    for number, row in rows.items():
        figures = sum(bool(re.fullmatch(r"-?[0-9][-+0-9.,eE]*", cell)) for cell in row)
        is_data = number < header and figures > len(rows[header]) / 2
        problem = f"it holds numbers, but the header is below it, in row {header}"
        require(not is_data, f"{place}, row {number}: {problem}")
    return header, rows[header]


def table_of(place: str, rows: Rows, wanted: Wanted, dtype: Any) -> Table:
    """The rows below the header that hold anything."""
    rows = ((number, row) for number, row in rows if any(str(cell).strip() for cell in row))
    top = list(islice(rows, TOP))
    header, names = find_header(place, top, wanted)
    below = chain([(number, row) for number, row in top if number > header], rows)
    chunks = []
    while chunk := dict(islice(below, CHUNK)):
        for number, row in chunk.items():
            problem = f"the header has {len(names)} cells and this row has {len(row)}"
            require(len(row) == len(names), f"{place}, row {number}: {problem}")
        chunks.append(pd.DataFrame(list(chunk.values()), list(chunk), dtype=dtype))
    require(chunks, f"{place} has no rows below its header")
    cells = pd.concat(chunks)
    return Table(place, names, cells, cells.index)


def text_rows(path: Path, wanted: Wanted) -> Rows:
    """Not by pandas.read_csv, which pads a short row and so leaves values in the wrong columns."""

    def fit(separator: str) -> tuple[int, int]:
        rows = csv.reader(top, delimiter=separator, skipinitialspace=True)
        return max((likeness(row, wanted) for row in rows), default=(0, 0))

    with path.open("rb") as raw:
        encoding = json.detect_encoding(raw.read(4))  # UTF-8, or what a byte order mark says
    # A byte of another encoding, such as cp1252, reads as \xe9 and so is never part of a number.
    with path.open(encoding=encoding, errors="backslashreplace", newline="") as file:
        top = list(islice(file, TOP))
        require("\0" not in "".join(top), f"{path} is not text: save it as CSV in UTF-8")
        if top and top[0].startswith("sep="):  # a line that a spreadsheet hides
            del top[0]
        number = 0
        try:
            separator, lines = max(",;\t|", key=fit), chain(top, file)
            rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
            for number, row in enumerate(rows, 1):
                yield number, row
        except csv.Error as error:
            problem = f"a quote is out of place: {error}"
            raise UsageError(f"{path}, row {number + 1}: {problem}") from error


def read_workbook(path: Path, wanted: Wanted, sheets: Sequence[str]) -> Iterator[Table]:
    with reading(path), pd.ExcelFile(path, engine="openpyxl") as file:
        book = pd.read_excel(file, None, header=None, dtype=object, na_filter=False)
    logs = [x for x in book if any(wanted(str(cell)) for cell in book[x].head(TOP).values.flat)]
    chosen = list(dict.fromkeys(sheets)) or logs or list(book)
    is_clear = set(sheets) <= set(book) if sheets else len(chosen) == 1
    require(is_clear, f"{path} has the sheets {list(book)}: name those to read with --sheets")
    if others := [name for name in book if name not in chosen and len(book[name])]:
        print(f"{path}: sheets not read: {', '.join(others)}")
    for name in chosen:
        rows = enumerate(book[name].values.tolist(), 1)
        yield table_of(f"{path}, sheet {name!r}", rows, wanted, object)


def read_parquet(path: Path) -> Table:
    with reading(path):
        cells = pd.read_parquet(path)
    require(len(cells), f"{path} has no rows")
    cells = cells.reset_index(drop=not any(cells.index.names), allow_duplicates=True)
    names = [str(name).strip() for name in cells.columns]
    cells.columns = range(len(names))
    return Table(str(path), names, cells, range(1, len(cells) + 1))


def read_tables(path: Path, wanted: Wanted, sheets: Sequence[str]) -> Iterable[Table]:
    if path.suffix.lower() == ".xlsx":
        return read_workbook(path, wanted, sheets)
    if path.suffix.lower() == ".parquet":
        return [read_parquet(path)]
    return [table_of(str(path), text_rows(path, wanted), wanted, TEXT)]
