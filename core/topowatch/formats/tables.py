"""A delimited file or a DataFrame as named columns, with each row's place kept for messages."""

import csv
import io
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from topowatch.errors import InputError

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "null", "NULL", "None", "<NA>")
_DELIMITERS = ",;\t|"
_TITLE_LINES = 50  # how far down the header is looked for


@dataclass(frozen=True)
class Layout:
    """The columns to read, by their own names."""

    headers: Mapping[str, str]  # what each is called in the source
    required: Collection[str]
    numeric: Collection[str]  # the others stay text
    advice: str = ""  # for a column that is not there

    def locate(self, header: list[str]) -> dict[str, list[int]]:
        cells = [folded(cell) for cell in header]
        return {
            name: [index for index, cell in enumerate(cells) if cell == folded(called)]
            for name, called in self.headers.items()
            if folded(called) in cells
        }


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    cells: pd.DataFrame  # the index counts rows from the one after the header
    text: str = ""  # a file's, from its header on
    header_line: int = 0
    delimiter: str = ""

    def error(self, row: int, cause: str) -> InputError:
        """`row` is a position in `cells`."""
        number = int(self.cells.index[row])
        if not self.text:
            return InputError(f"{self.name}, row {number}: {cause}")
        # A quoted cell may span lines, so rows and lines need not keep step.
        records = csv.reader(io.StringIO(self.text), delimiter=self.delimiter, skipinitialspace=True)
        try:
            lines = max(records.line_num for _ in islice(records, number + 1))
        except csv.Error:
            lines = number + 1
        return InputError(f"{self.name}, line {self.header_line + lines}: {cause}")


def read_table(source: Source, layout: Layout) -> Table:
    if isinstance(source, pd.DataFrame):
        levels = [level for level in source.index.names if level is not None and level not in source.columns]
        cells = (source.reset_index(levels) if levels else source).reset_index(drop=True)
        places = _places("the DataFrame", [str(name) for name in cells.columns], layout)
        return Table("the DataFrame", pd.DataFrame({name: cells.iloc[:, at] for name, at in places.items()}))
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a recording cannot be a {type(source).__name__}; give a path or a DataFrame")
    return _read_file(os.fspath(source), layout)


def _read_file(path: str, layout: Layout) -> Table:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; give the path of a CSV file") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text; save it as CSV in UTF-8") from None
    if not text or text.isspace():
        raise InputError(f"{path}: the file is empty; give a header and a row for each node and time")

    title_lines, delimiter, header = _find_header(text, layout)
    text = text.split("\n", title_lines)[-1]
    places = _places(f"{path}, line {title_lines + 1}", header, layout)
    numeric = {at for name, at in places.items() if name in layout.numeric}
    spare = len(header)  # catches a row that is too long, and forgives a trailing delimiter
    too_long = f"the row has more cells than the header's {spare}; quote any cell that holds {delimiter!r}"
    try:
        cells = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=delimiter,
            skiprows=1,
            names=range(spare + 1),
            dtype={at: "category" for at in (*places.values(), spare) if at not in numeric},
            na_values=dict.fromkeys(numeric, MISSING),
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        if found := re.search(r"fields in line (\d+)", str(error)):
            raise InputError(f"{path}, line {int(found[1]) + title_lines}: {too_long}") from None
        if found := re.search(r"inside string starting at row (\d+)", str(error)):
            line = int(found[1]) + title_lines + 1
            raise InputError(f"{path}, line {line}: a quote is never closed; close or remove it") from None
        raise InputError(f"{path}: {str(error).strip()}; give every row the header's columns") from None
    if not isinstance(cells.index, pd.RangeIndex):  # pandas takes a long first row's surplus for an index
        raise InputError(f"{path}, line {title_lines + 2}: {too_long}")
    table = Table(
        path, pd.DataFrame({name: cells[at] for name, at in places.items()}), text, title_lines + 1, delimiter
    )
    surplus = (cells[spare].notna() & (cells[spare] != "")).to_numpy()
    if surplus.any():
        raise table.error(int(surplus.argmax()), too_long)
    return table


def _find_header(text: str, layout: Layout) -> tuple[int, str, list[str]]:
    """The line and the delimiter that show the most of the wanted columns, or else the most columns."""
    lines = text[: csv.field_size_limit()].split("\n", _TITLE_LINES)[:_TITLE_LINES]
    candidates = [
        (number, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
        for number, line in enumerate(lines)
        for delimiter in _DELIMITERS
    ]
    return max(candidates, key=lambda found: (len(layout.locate(found[2])), len(found[2]) > 1))


def _places(where: str, header: list[str], layout: Layout) -> dict[str, int]:
    found = layout.locate(header)
    for name in layout.required:
        if name not in found:
            shown = ", ".join(repr(cell.strip()[:40]) for cell in header[:12]) + ", ..." * (len(header) > 12)
            raise InputError(
                f"{where}: there is no column {layout.headers[name]!r} among {shown}; "
                + (layout.advice or f"correct the name, or say which it is with columns {name}=NAME")
            )
    for name, places in found.items():
        if len(places) > 1:
            raise InputError(f"{where}: {len(places)} columns are called {layout.headers[name]!r}; keep one")
    return {name: places[0] for name, places in found.items()}


def folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
