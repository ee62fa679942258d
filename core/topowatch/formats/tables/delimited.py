"""CSV, with commas, semicolons, tabs or bars."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from itertools import islice, zip_longest
from typing import IO, Any

import pandas as pd

from topowatch.errors import InputError
from topowatch.formats.tables.layout import CUT_SHORT, MISSING, OtherColumns, Selection, Selector, Table
from topowatch.formats.tables.units_row import is_units_row

_DELIMITERS = ",;\t|"
_TITLE_LINES = 50  # how far down the header is looked for
_LONGEST_LINE = 1 << 24
_LONGEST_CELL_LINES = 1000
_QUOTED = re.compile(r'"[^"]*"')
_END = "\udfff"  # a record that no text has


def read_delimited(
    path: str, file: IO[str], layout: Selector, size: int, delimiter: str | None
) -> Iterator[Table]:
    lines = list(islice(iter(partial(file.readline, _LONGEST_LINE), ""), _TITLE_LINES))
    as_utf8(path, 1, "".join(lines))
    if not "".join(lines).strip():
        raise OtherColumns(f"{path}: the file is empty; give a header, and rows below it")
    title_lines, delimiter, header = _find_header(lines, layout, delimiter or _DELIMITERS)
    selection = layout.select(f"{path}, line {title_lines + 1}", header)
    above = title_lines + 1
    for row in lines[above:]:
        blank = not row.replace(delimiter, "").strip()
        if not blank and not is_units_row(f"{path}, line {above + 1}", _cells(row, delimiter), selection):
            break
        above += 1
    line, text, comma_columns = above + 1, "".join(lines[above:]), set[str]()
    text += _next_rows(file, size, text.count('"'))
    while True:
        text = _without(lines[title_lines], text)
        cells = _parse_regular(as_utf8(path, line, text), delimiter, len(header), selection)
        if cells is None:
            cells = _parse_ragged(path, line, text, delimiter, len(header), selection)
        place_of = partial(_place_of, line, text, delimiter)
        table = Table(path, cells, header, selection.places, place_of, delimiter, text, False, comma_columns)
        if table.open_ended and _ends_inside_cell(text, delimiter):
            raise table.error(-1, CUT_SHORT)
        yield table
        line += text.count("\n") or text.count("\r")
        if not (text := _next_rows(file, size)):
            return


def as_utf8(path: str, line: int, text: str) -> bytes:
    """`text` begins at `line`, and was decoded with surrogates for the bytes that are not UTF-8."""
    try:
        data = text.encode()
        if "\0" not in text or (bad := _QUOTED.sub(lambda cell: " " * len(cell[0]), text).find("\0")) < 0:
            return data
    except UnicodeEncodeError as error:
        bad = error.start
    line += text.count("\n", 0, bad)
    raise InputError(f"{path}, line {line}: this is not UTF-8 text; save it as CSV in UTF-8")


def _next_rows(file: IO[str], size: int, quotes: int = 0) -> str:
    """About `size` characters, up to the end of a line that is not inside quotes."""
    parts = [file.read(size), file.readline()]
    quotes += sum(part.count('"') for part in parts)
    while quotes % 2 and parts[-1] and len(parts) < _LONGEST_CELL_LINES:
        parts.append(file.readline())
        quotes += parts[-1].count('"')
    return "".join(parts)


def _find_header(lines: Sequence[str], layout: Selector, delimiters: str) -> tuple[int, str, list[str]]:
    candidates: list[tuple[int, str, list[str]]] = []
    for number, line in enumerate(lines):
        if candidates and line[0].isdigit() and number > 3:  # rows of a wide file are slow to score
            continue
        for delimiter in delimiters:
            if cells := _cells(line.removeprefix("# "), delimiter):
                candidates.append((number, delimiter, cells))
    return max(candidates, key=lambda found: layout.score(found[2]), default=(0, ",", [lines[0]]))


def _cells(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error):  # the whole line as one cell may be too long
        return next(_records(line, delimiter), [])
    return []


def _without(header: str, text: str) -> str:
    """Files that were put end to end repeat their header. Its lines are left empty, to be counted."""
    if header not in text:
        return text
    return re.sub("(?m)^\ufeff?" + re.escape(header.rstrip("\r\n")) + "(?=\r?$)", "", text)


def _parse_regular(data: bytes, delimiter: str, width: int, selection: Selection) -> pd.DataFrame | None:
    """Quickly, if every row has the header's width and every quote is in its place."""
    if find_spec("pyarrow") is None:  # the daemon's image lacks it, and reads only short tables
        return None
    import pyarrow.csv

    if delimiter == " " or not delimiter.isascii():  # pyarrow takes neither a run of spaces nor two bytes
        return None
    if (quoted := b'"' in data) and (data.count(b'"') % 2 or f'{delimiter} "'.encode() in data):
        return None
    (places, numeric, _), names = selection, [str(at) for at in range(width)]
    text = pyarrow.dictionary(pyarrow.int32(), pyarrow.string())
    textual = {at for name, at in places.items() if name not in numeric}
    for number, mark in [(pyarrow.float64(), mark) for mark in (".," if delimiter == ";" else ".")] + [
        (text, ".")
    ]:
        types = {str(at): text if at in textual else number for at in places.values()}
        with suppress(pyarrow.ArrowInvalid):
            found = pyarrow.csv.read_csv(
                pyarrow.py_buffer(data),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=min(len(data) + 1, 1 << 26), column_names=names
                ),
                pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=quoted),
                pyarrow.csv.ConvertOptions(
                    column_types=types, include_columns=list(types), null_values=MISSING, decimal_point=mark
                ),
            )
            found = found.select([str(at) for at in places.values()]).rename_columns(list(places))
            return found.to_pandas(use_threads=False)
    return None


def _parse_ragged(
    path: str, line: int, text: str, delimiter: str, width: int, selection: Selection
) -> pd.DataFrame:
    """Forgives a row that lacks its last cells, or has empty ones to spare."""
    rows: list[list[str]] = []

    def error(row: int, cause: str) -> InputError:
        return InputError(f"{path}, {_place_of(line, text, delimiter, row)}: {cause}")

    with suppress(csv.Error):  # a cell that swallows the rest is too long
        rows.extend(filter(None, _records(f"{text}\n{_END}", delimiter)))
    if not rows or rows[-1] != [_END]:
        swallowed = bool(rows) and rows[-1][-1].endswith(_END)
        raise error(len(rows) - swallowed, "a quote is never closed; close or remove it")
    rows.pop()
    for number, row in enumerate(rows):
        if len(row) > width and "".join(row[width:]).strip():
            cause = (
                f"the row has more cells than the header's {width}; quote any cell that holds {delimiter!r}"
            )
            raise error(number, cause)
    if rows and not text.endswith(("\n", "\r")) and "".join(rows[-1]).strip():
        narrowest = min((len(row) for row in rows[:-1] if "".join(row).strip()), default=width)
        if len(rows[-1]) < min(narrowest, width):
            raise error(len(rows) - 1, CUT_SHORT)
    columns = list(islice(zip_longest(*rows, fillvalue=""), width))
    columns += [("",) * len(rows)] * (width - len(columns))
    return pd.DataFrame({name: columns[at] for name, at in selection.places.items()}, dtype=object)


def _ends_inside_cell(text: str, delimiter: str) -> bool:
    """Whether the very last cell is too short to be like those above it."""
    *above, last = (
        len(line.rstrip("\r").rpartition(delimiter)[2]) for line in text.rsplit("\n", 200)[1:] or [""]
    )
    if len(above) < 20 or not text[text.rfind("\n") :].replace(delimiter, "").strip():
        return False
    return last < min(above) and (last < min(above) / 2 or min(above) == max(above))


def _records(text: str, delimiter: str) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def _place_of(line: int, text: str, delimiter: str, row: int) -> str:
    """Empty lines are no rows, and a quoted cell may span lines."""
    records, before = _records(text, delimiter), 0
    with suppress(csv.Error):
        for record in records:
            if record and (row := row - 1) < 0:
                break
            before = records.line_num
    return f"line {line + before}"
