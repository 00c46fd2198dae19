"""A table as a log: its cells become numbers, in whichever way the file writes them."""

import re
from collections.abc import Sequence
from numbers import Number

import numpy as np
import pandas as pd

from .sources import Log

TEXT = pd.StringDtype("pyarrow")  # a few bytes for each cell, where a Python string takes about 60
TRUE = "true yes wahr ja vrai oui verdadero verdadeiro vero waar sant sann sand tosi prawda истина"
FALSE = "false no falsch nein faux non falso onwaar falskt falsk usann epätosi fałsz ложь"
TRUTH = dict.fromkeys(TRUE.split(), 1.0) | dict.fromkeys(FALSE.split(), 0.0)
TOTAL = r"(?i)(\S+ )?((sub)?total[es]?|sum|summe|somme|suma|gesamt\w*|average|mean|mittelwert):?"
EMPTY = "the cell is empty, or has no value"
PIECE = 1_000_000  # the cells that are parsed at once


def number_pattern(decimal: str) -> str:
    """Numbers with this decimal mark. The other mark or a space may stand between thousands."""
    between = ".,' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}".replace(decimal, "")
    plain = rf"([0-9]+[{decimal}]?[0-9]*|[{decimal}][0-9]+)([eE][+-]?[0-9]+)?"
    grouped = rf"[1-9][0-9]{{0,2}}([{between}][0-9]{{3}})+([{decimal}][0-9]*)?"
    return f"(?:[-+\N{MINUS SIGN}]?(?:{plain}|{grouped}))"


def as_text(cells: pd.Series) -> pd.Series:
    return cells.astype(TEXT).fillna("").str.strip()


def stored_numbers(cells: pd.Series) -> np.ndarray:
    """The numbers that a Parquet file or a workbook stores as such, and NaN for other cells."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells.to_numpy(float, na_value=np.nan)
    if cells.dtype == object:  # each cell has its own type
        return np.array([cell if isinstance(cell, Number) else np.nan for cell in cells], float)
    return np.full(len(cells), np.nan)


def parse(text: pd.Series, decimal: str) -> np.ndarray:
    """The number that each cell stands for, or NaN."""
    is_number = text.str.fullmatch(number_pattern(decimal)).to_numpy(bool)
    digits = text[is_number].str.replace("\N{MINUS SIGN}", "-")
    digits = digits.str.replace(f"[^-+0-9eE{decimal}]", "", regex=True).str.replace(",", ".")
    values = np.empty(len(text))
    values[is_number] = digits.astype("float64[pyarrow]").to_numpy(float)
    values[~is_number] = text[~is_number].str.lower().map(TRUTH).to_numpy(float)
    return values


def find_decimal_mark(text: pd.Series) -> tuple[str, int | None]:
    """The mark that makes more cells into numbers, and if neither does, a cell left in doubt.

    One 0,5 in a file tells that its 1,500 is one and a half.
    """
    marked = text[text.str.contains("[.,]")]
    point, comma = (marked.str.fullmatch(number_pattern(mark)) for mark in ".,")
    if point.sum() == comma.sum() and (point & comma).any():
        return ".", (point & comma).idxmax()
    return "," if comma.sum() > point.sum() else ".", None


class Table(Log):
    """A log whose content is a DataFrame, with the columns' positions as its labels."""

    def labels(self, column: int) -> np.ndarray:
        text = as_text(self.content[column]).str.normalize("NFKC")  # a full-width 7 is a 7
        if (text == "").any():
            raise self.refusal((text == "").argmax(), column, EMPTY)
        return pd.factorize(text)[0]

    def numbers(self, columns: Sequence[int], decimal: str | None) -> dict[int, np.ndarray]:
        def refusal(cell: int, problem: str) -> Exception:
            entry, row = np.argwhere(is_text)[cell]
            problem = f"{text[cell][:40]!r} {problem}" if text[cell] else EMPTY
            return self.refusal(row, columns[entry], problem)

        self.refuse_a_named_total()
        values = np.array([stored_numbers(self.content[column]) for column in columns])
        is_text = ~np.isfinite(values)
        cells = (self.content[column][rows] for column, rows in zip(columns, is_text, strict=True))
        text = pd.concat(map(as_text, cells), ignore_index=True)
        decimal, doubtful = (decimal, None) if decimal else find_decimal_mark(text)
        if doubtful is not None:
            remedy = 'give --decimal "." or --decimal ","'
            raise refusal(doubtful, f"may have decimals or thousands: {remedy}")
        pieces = (parse(text[at : at + PIECE], decimal) for at in range(0, len(text), PIECE))
        values[is_text] = np.concatenate([[], *pieces])
        if not np.isfinite(values).all():
            cell = int(np.isfinite(values[is_text]).argmin())
            mark = f" with the decimal mark {decimal!r}" if re.search("[.,]", text[cell]) else ""
            raise refusal(cell, f"is not a finite number{mark}")
        numbers = dict(zip(columns, values, strict=True))
        self.refuse_a_row_of_sums(numbers)
        return numbers

    def refuse_a_named_total(self) -> None:
        for column, last in enumerate(self.content.iloc[-1]):
            if isinstance(last, str) and re.fullmatch(TOTAL, last.strip()):
                same = (as_text(self.content[column]) == last.strip()).to_numpy(bool)
                is_category = (same[1:] & same[:-1]).any()  # totals do not follow one another
                if not is_category:
                    raise self.refusal(-1, column, f"{last!r} marks a row of totals: delete it")

    def refuse_a_row_of_sums(self, numbers: dict[int, np.ndarray]) -> None:
        """Sums have been taken if the last row holds one in most columns, and not by chance."""
        long = {column: x for column, x in numbers.items() if np.count_nonzero(x[:-1]) >= 5}
        sums = [column for column, x in long.items() if np.isclose(x[:-1].sum(), x[-1], 1e-3)]
        if len(sums) > len(numbers) / 2:
            raise self.refusal(-1, sums[0], "the row holds the sums of those above: delete it")
