"""A table as a log: its cells become numbers, in whichever way the file writes them."""

import re
from collections.abc import Sequence
from numbers import Number

import numpy as np
import pandas as pd

from ..base.cli import UsageError, require
from .log import Log

TEXT = "string[pyarrow]"  # a few bytes for each cell, where a Python string takes about 60
TRUE = "true yes wahr ja vrai oui verdadero verdadeiro vero waar sant sann sand tosi prawda истина"
FALSE = "false no falsch nein faux non falso onwaar falskt falsk usann epätosi fałsz ложь"
TRUTH = dict.fromkeys(TRUE.split(), 1.0) | dict.fromkeys(FALSE.split(), 0.0)
TOTAL = r"(?i)(\S+ )?((sub)?total[es]?|sum|summe|somme|suma|gesamt\w*|average|mean|mittelwert):?"
PIECE = 1_000_000  # the cells that are parsed at once
MARKS = {".": "point", ",": "comma"}


def number_pattern(decimal: str) -> str:
    """Numbers with this decimal mark. The other mark or a space may stand between thousands."""
    between = ".,' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}".replace(decimal, "")
    plain = rf"([0-9]+[{decimal}]?[0-9]*|[{decimal}][0-9]+)([eE][+-]?[0-9]+)?"
    grouped = rf"[1-9][0-9]{{0,2}}([{between}][0-9]{{3}})+([{decimal}][0-9]*)?"
    return f"(?:[-+\N{MINUS SIGN}]?(?:{plain}|{grouped}))"


def as_text(cells: pd.Series) -> pd.Series:
    return cells.astype(TEXT).fillna("").str.strip()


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


def split(columns: Sequence[pd.Series]) -> tuple[np.ndarray, np.ndarray, pd.Series]:
    """The numbers [columns, rows] stored as such, where there are none, and the text there."""
    stored = np.full((len(columns), len(columns[0])), np.nan)
    for values, cells in zip(stored, columns, strict=True):
        if pd.api.types.is_numeric_dtype(cells):
            values[:] = cells.to_numpy(float, na_value=np.nan)
        elif cells.dtype == object:  # as in a workbook, where each cell has its own type
            values[:] = [cell if isinstance(cell, Number) else np.nan for cell in cells]
    is_text = np.isnan(stored)
    text = [cells[gaps].astype(TEXT) for cells, gaps in zip(columns, is_text, strict=True)]
    return stored, is_text, as_text(pd.concat(text, ignore_index=True))


class Table(Log):
    def __init__(
        self, place: str, names: Sequence[str], cells: pd.DataFrame, decimal: str | None
    ) -> None:
        """The cells' index holds the rows' numbers, as a spreadsheet shows them."""
        require(len(cells), f"{place} has no rows below its header")
        self.place, self.cells, self.decimal = place, cells, decimal
        self.names = [name.strip() for name in names]

    def cell(self, row: int, column: int) -> str:
        return f"row {self.cells.index[row]}, column {self.names[column]!r}"

    def labels(self, column: int) -> np.ndarray:
        text = as_text(self.cells.iloc[:, column])
        if (text == "").any():
            raise self.refusal((text == "").argmax(), column, "the cell is empty")
        return pd.factorize(text)[0]

    def numbers(self, columns: Sequence[int]) -> dict[int, np.ndarray]:
        self.refuse_a_named_total()
        values, is_text, text = split([self.cells.iloc[:, column] for column in columns])
        decimal, doubtful = (self.decimal, None) if self.decimal else find_decimal_mark(text)
        if doubtful is not None:
            entry, row = np.argwhere(is_text)[doubtful]
            doubt = f"{text[doubtful]!r} may have decimals or thousands"
            remedy = 'give --decimal "." or --decimal ","'
            raise self.refusal(row, columns[entry], f"{doubt}: {remedy}")
        pieces = [parse(text[at : at + PIECE], decimal) for at in range(0, len(text), PIECE)]
        values[is_text] = np.concatenate([[], *pieces])
        is_finite = np.isfinite(values)
        if not is_finite.all():
            row, entry = divmod(int(is_finite.T.argmin()), len(columns))
            raise self.not_a_number(row, columns[entry], decimal)
        numbers = dict(zip(columns, values, strict=True))
        self.refuse_a_row_of_sums(numbers)
        return numbers

    def not_a_number(self, row: int, column: int, decimal: str) -> UsageError:
        found = as_text(self.cells.iloc[:, column]).iloc[row]
        problem = f"{found[:40]!r} is not a finite number"
        if found == "":
            problem = "the cell is empty, or has no value"
        elif "." in found or "," in found:
            problem += f" with a decimal {MARKS[decimal]}"
        return self.refusal(row, column, problem)

    def refuse_a_named_total(self) -> None:
        for column, last in enumerate(self.cells.iloc[-1]):
            if isinstance(last, str) and re.fullmatch(TOTAL, last.strip()):
                same = (as_text(self.cells.iloc[:, column]) == last.strip()).to_numpy(bool)
                is_category = (same[1:] & same[:-1]).any()  # totals do not follow one another
                if not is_category:
                    raise self.refusal(-1, column, f"{last!r} marks a row of totals: delete it")

    def refuse_a_row_of_sums(self, numbers: dict[int, np.ndarray]) -> None:
        """Sums have been taken if the last row holds one in most columns, and not by chance."""
        sums = [
            column
            for column, values in numbers.items()
            if np.count_nonzero(values[:-1]) >= 5
            and np.isclose(values[:-1].sum(), values[-1], 1e-3)
        ]
        if len(sums) > len(numbers) / 2:
            raise self.refusal(-1, sums[0], "the row holds the sums of those above: delete it")
