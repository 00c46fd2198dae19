"""Writes rows of text and numbers as CSV that a spreadsheet reads as they were meant."""

import csv
import re
from pathlib import Path
from typing import Any

# A spreadsheet would run the first as a formula, and turn the others into a number, date or bool.
NOT_PLAIN = re.compile(
    r"\s*[=+\-@].*|[.\s]*\d[\d\s.,:/%e+\-]*|true|false", re.IGNORECASE | re.DOTALL
)


def cell(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and NOT_PLAIN.fullmatch(value) else value


def write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    """A column for each key of any row. The old file stays until the new one is whole."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    draft = path.with_name(path.name + ".tmp")
    with draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(cell, columns))
        writer.writerows([cell(row.get(key)) for key in columns] for row in rows)
    draft.replace(path)
