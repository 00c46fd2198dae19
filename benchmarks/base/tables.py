"""Shows rows of text and numbers, as a Markdown table or as CSV. Text always stays text."""

import csv
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .files import replacing

# A spreadsheet would run the first as a formula, and turn the others into a number, date or bool.
NOT_PLAIN = re.compile(
    r"\s*[=+\-@].*|[.\s]*\d[\d\s.,:/%e+\-]*|true|false", re.IGNORECASE | re.DOTALL
)


def cell(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and NOT_PLAIN.fullmatch(value) else value


def write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    """A column for each key of any row. The old file stays until the new one is whole."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(cell, columns))
        writer.writerows([cell(row.get(key)) for key in columns] for row in rows)


def return_format(value: float) -> str:
    """The format that shows a return of this size with its digits, whatever the env's units."""
    if 0 < abs(value) < 0.1:
        return "#.3g"
    return ".2f" if abs(value) < 20 else ".1f"


def shown(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def shown_interval(ends: list[float] | None, form: str) -> str:
    return f"[{ends[0]:{form}}, {ends[1]:{form}}]" if ends else "-"


def one_cell(text: str) -> str:
    """The text on one line, with no bar that would end its cell."""
    return " ".join(text.splitlines()).replace("\t", " ").replace("|", "\\|")


def table(rows: list[list[str]], clean: Callable[[str], str] = one_cell) -> str:
    """A Markdown table with aligned columns. The first row is its header."""
    rows = [list(map(clean, row)) for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
