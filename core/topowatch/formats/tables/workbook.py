"""Excel and OpenDocument workbooks."""

import csv
import io
from collections.abc import Iterator
from typing import IO, Any

from topowatch.errors import InputError
from topowatch.formats.tables.delimited import read_delimited
from topowatch.formats.tables.layout import OtherColumns, Selector, Table


def read_workbook(path: str, file: IO[bytes], layout: Selector) -> Iterator[Table]:
    """A table for each sheet that has the columns wanted. A sheet of notes has no number, and gives way."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(file)
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in book.sheet_names
        }
    except CalamineError:
        raise InputError(
            f"{path}: this is a zip archive, or a workbook that is damaged or locked; "
            "unpack it, or save it again with no password"
        ) from None
    found: dict[bool, list[Table]] = {True: [], False: []}
    errors: list[tuple[bool, bool, int, OtherColumns]] = []  # the likeliest sheet sorts first
    for name, rows in sheets.items():
        text = io.StringIO(newline="")
        csv.writer(text).writerows(map(_as_text, row) for row in rows)
        text.seek(0)
        numeric = any(not isinstance(cell, str) for row in rows for cell in row)
        try:
            found[numeric] += read_delimited(f"{path}, sheet {name!r}", text, layout, -1, ",")
        except OtherColumns as error:
            errors.append((not numeric, not rows, len(errors), error))
    if not (tables := found[True] or found[False]):
        raise min(errors)[-1]
    yield from tables


def _as_text(cell: Any) -> Any:
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
