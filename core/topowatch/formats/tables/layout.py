"""Which columns of a table are wanted, and the table that holds them."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import pandas as pd

from topowatch.arrays import Bools, Ints
from topowatch.errors import InputError
from topowatch.text import first_few

_ABSENT = ("NA", "N/A", "#N/A", "<NA>", "NaN", "-NaN", "Null", "None")
MISSING = (
    "",
    *sorted({form for word in _ABSENT for form in (word, word.lower(), word.upper(), word.title())}),
)
CUT_SHORT = "the last line is cut short; copy the file again, or, if it is whole, end it with a line break"
# What a DataFrame's index is called in its header, if it has no name.
TIME_INDEX, ROW_INDEX = "(time index)", "(index)"


class OtherColumns(InputError):
    """A table lacks the columns that are wanted. In a workbook, another sheet may have them."""


class Selection(NamedTuple):
    places: Mapping[str, int]  # in the header, by the names that the cells will have
    numeric: Collection[str]  # the others stay text
    fields: Mapping[str, str] | None = None  # in a recording: of the columns that are read unscaled


class Selector(Protocol):
    def score(self, header: Sequence[str]) -> tuple[int, ...]:
        """Of the first lines of a file, the highest is its header."""

    def select(self, where: str, header: Sequence[str]) -> Selection: ...


@dataclass(frozen=True)
class Layout:
    """The columns to read, by their own names."""

    headers: Mapping[str, str]  # what each is called in the source
    required: Collection[str]
    numeric: Collection[str]  # the others stay text
    advice: str = ""  # for a column that is not there

    def locate(self, header: Sequence[str]) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for index, cell in enumerate(header):
            places.setdefault(folded(cell), []).append(index)
        return {
            name: places[folded(called)] for name, called in self.headers.items() if folded(called) in places
        }

    def score(self, header: Sequence[str]) -> tuple[int, ...]:
        return len(self.locate(header)), len(header) > 1

    def select(self, where: str, header: Sequence[str]) -> Selection:
        found = self.locate(header)
        for name in self.required:
            if name not in found:
                raise OtherColumns(
                    f"{where}: there is no column {self.headers[name]!r} among {listed(header)}; "
                    + (self.advice or f"correct the name, or say which it is with columns {name}=NAME")
                )
        for name, places in found.items():
            if len(places) > 1:
                raise InputError(
                    f"{where}: {len(places)} columns are called {self.headers[name]!r}; keep one"
                )
        return Selection({name: places[0] for name, places in found.items()}, self.numeric)


@dataclass(frozen=True, eq=False)
class Table:
    """A source's rows, or a run of them."""

    name: str
    cells: pd.DataFrame
    header: Sequence[str]
    places: Mapping[str, int]  # of the cells' columns in the header
    place_of: Callable[[int], str]  # from the cells' index to "line 7"
    delimiter: str = ""  # of a delimited file
    text: str = ""  # these rows, as that file has them
    verbatim: bool = False  # whether spaces around text are part of it
    comma_columns: set[str] = field(default_factory=set)  # known to have decimal commas; one set for a file

    @property
    def open_ended(self) -> bool:
        """Whether the file ends here with no line break, as one that is cut short does."""
        return bool(self.text) and not self.text.endswith(("\n", "\r"))

    def error(self, row: int, cause: str) -> InputError:
        """`row` is a position in `cells`."""
        return InputError(f"{self.name}, {self.place_of(int(self.cells.index[row]))}: {cause}")

    def refuse(self, bad: Bools, cause: str, column: str | None = None) -> None:
        """Raise for the first row that is `bad`, if any. With a `column`, its cell is quoted first."""
        if bad.any():
            row = int(bad.argmax())
            if column is not None:
                cause = f"{column} is {self.quoted(column, row)}; {cause}"
            raise self.error(row, cause)

    def quoted(self, column: str, row: int) -> str:
        return repr(str(self.cells[column].iloc[row]).strip()[:40])

    def taken(self, rows: Ints | None) -> "Table":
        """Some of the rows, which keep their places in messages; all for None."""
        return self if rows is None else replace(self, cells=self.cells.iloc[rows])

    def called(self, column: str) -> str:
        """A column's own header."""
        return self.header[self.places[column]].strip()


@contextmanager
def blamed_on(place: str) -> Iterator[None]:
    """Put the place before the message of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def listed(header: Sequence[str]) -> str:
    return first_few((name.strip()[:40] for name in header if name not in (TIME_INDEX, ROW_INDEX)), 12)
