"""A log is named columns of equal length. The columns of an .npz file are its arrays."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from ..base.cli import UsageError, require
from ..base.files import FORMAT_VERSION


class Log(ABC):
    place: str  # the file, and in a workbook the sheet
    names: list[str]  # of the columns, which everything else knows by their positions

    @abstractmethod
    def numbers(self, columns: Sequence[int]) -> dict[int, np.ndarray]:
        """The finite numbers in each of these columns."""

    @abstractmethod
    def labels(self, column: int) -> np.ndarray:
        """A code for each row, which is the same where the column's value is."""

    @abstractmethod
    def cell(self, row: int, column: int) -> str:
        """Where the user finds this cell."""

    def refusal(self, row: int, column: int, problem: str) -> UsageError:
        return UsageError(f"{self.place}, {self.cell(row, column)}: {problem}")


class Archive(Log):
    """The arrays of an open .npz file. Only those that are asked for are read."""

    def __init__(self, place: str, file: Mapping[str, np.ndarray]) -> None:
        self.place, self.file = place, file
        self.names = list(file)
        if "format_version" in file:
            version = self.array(self.names.index("format_version"))
            known = version.dtype.kind not in "iu" or (version <= FORMAT_VERSION).all()
            require(known, f"{place} has the newer format_version {version[0]}: update")
            self.names.remove("format_version")

    def array(self, column: int) -> np.ndarray:
        try:
            return np.atleast_1d(self.file[self.names[column]])
        except Exception as error:  # numpy, zipfile and zlib each have their own
            problem = f"'{self.names[column]}' is damaged, or holds Python objects"
            raise UsageError(f"{self.place}: {problem}: {error}") from error

    def numbers(self, columns: Sequence[int]) -> dict[int, np.ndarray]:
        arrays = {column: self.array(column) for column in columns}
        for column, array in arrays.items():
            name = f"{self.place}: '{self.names[column]}'"
            require(array.dtype.kind in "biuf", f"{name} holds {array.dtype}, and not numbers")
            require(array.size, f"{name} is empty")
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                row = np.argwhere(~np.isfinite(array))[0, 0]
                raise self.refusal(row, column, "a number is NaN or infinite")
        return arrays

    def labels(self, column: int) -> np.ndarray:
        return np.unique(self.array(column).ravel(), return_inverse=True)[1]

    def cell(self, row: int, column: int) -> str:
        return f"row {row} of '{self.names[column]}'"
