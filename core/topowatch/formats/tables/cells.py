"""A table's columns as numbers and ids."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from topowatch.arrays import Bools, Floats, Ints
from topowatch.formats.tables.layout import MISSING, Table
from topowatch.formats.tables.spreadsheet import unguarded
from topowatch.frames import Column

NUMBER = r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?"
_MAYBE_THOUSANDS = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_GOOD = re.compile(r"(0x)?0+([.,]0*)?|good|ok|false", re.IGNORECASE)
_BAD = re.compile(rf"{NUMBER}|0x[0-9a-f]+|bad|true|invalid|suspect|questionable|uncertain", re.IGNORECASE)


class Labels(NamedTuple):
    codes: Ints  # per row, an index into names
    names: list[str]  # in natural order; an empty cell is ""

    def rows_of(self, name: str) -> Bools:
        rows: Bools = self.codes == (self.names.index(name) if name in self.names else -1)
        return rows


def natural_order(name: str) -> tuple[list[Any], str]:
    """A sorting key under which "bus9" comes before "bus10"."""
    parts = re.split(r"([0-9]{1,30})", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def column_order(column: Column) -> tuple[Any, ...]:
    return natural_order(column.node), natural_order(column.branch or ""), column.device or ""


def alike(nodes: Iterable[str]) -> Iterator[tuple[str, str]]:
    seen: dict[str, str] = {}
    for node in nodes:
        if (other := seen.setdefault(unicodedata.normalize("NFKC", node).casefold(), node)) != node:
            yield other, node


def labels(table: Table, column: str) -> Labels:
    """A column of ids, as text. One that the table lacks is empty throughout."""
    if column not in table.cells:
        return Labels(np.zeros(len(table.cells), np.intp), [""])
    codes, distinct = pd.factorize(table.cells[column], use_na_sentinel=False)
    return _labels(codes, [text_of(table, cell) for cell in distinct.tolist()])


def branch_labels(table: Table) -> Labels:
    """The column `branch`. Where it has gaps, R fills them with NA and pandas writes 37 as 37.0."""
    codes, names = labels(table, "branch")
    return _labels(
        codes, ["" if name in MISSING else re.sub(r"^([0-9]+)[.,]0$", r"\1", name) for name in names]
    )


def ids(table: Table, column: str) -> list[str]:
    """Each row's id, in a short table. Saved from a matrix of floats, or with gaps, 37 reads 37.0."""
    codes, names = labels(table, column)
    if all(re.fullmatch(r"[0-9]+[.,]0+|", name) for name in names):
        names = [re.split("[.,]", name)[0] for name in names]
    return [names[code] for code in codes.tolist()]


def numbers_or(table: Table, column: str, default: float) -> Floats:
    """An optional column of finite numbers."""
    values = numbers(table, column) if column in table.cells else np.full(len(table.cells), np.nan)
    for row in np.flatnonzero(np.isinf(values)).tolist():
        raise table.error(row, f"{column} is infinite; give a finite number")
    return np.where(np.isnan(values), default, values)


def text_of(table: Table, cell: Any) -> str:
    if not isinstance(cell, str):
        # A DataFrame's whole numbers turn to floats as soon as one cell is missing.
        return (
            "" if pd.isna(cell) else str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
        )
    return cell if table.verbatim else unguarded(cell.strip()) if table.delimiter else cell.strip()


def flags(table: Table, column: str) -> Bools:
    """A column of status words, as whether each row's value is bad."""
    codes, distinct = pd.factorize(table.cells[column], use_na_sentinel=False)
    words = [text_of(table, cell).strip() for cell in distinct.tolist()]
    good = [word in MISSING or bool(_GOOD.fullmatch(word)) for word in words]
    for code, word in enumerate(words):
        if not good[code] and not _BAD.fullmatch(word):
            cause = f"{column} is {word[:40]!r}; give 0 for a good value, and another number for a bad one"
            raise table.error(int((codes == code).argmax()), cause)
    bad: Bools = ~np.array(good, bool)[codes]
    return bad


def numbers(table: Table, column: str) -> Floats:
    """A column of numbers with decimal points or decimal commas; NaN where missing."""
    cells = table.cells[column]
    if cells.dtype.kind in "fiu":
        return np.asarray(cells.to_numpy(float, na_value=np.nan))
    codes, text = distinct_text(cells)
    text = _ungrouped(text.str.replace("\N{MINUS SIGN}", "-"))
    missing = text.isin(MISSING)

    def refuse(bad: "pd.Series[bool]", advice: str) -> None:
        refuse_text(table, column, codes, text, bad, advice)

    wrong = ~missing & ~text.str.fullmatch(NUMBER)
    otherwise = "remove the column" if (wrong | missing).all() else "leave the cell empty"
    refuse(wrong, f"give a plain finite number, or {otherwise}")
    comma = text.str.contains(",", regex=False)
    point = text.str.contains(".", regex=False)
    if comma.any():
        settled = table.delimiter == ";" or column in table.comma_columns
        if point.any() or (not settled and text[comma].str.fullmatch(_MAYBE_THOUSANDS).all()):
            refuse(comma, "the comma may mark thousands, so write the column with decimal points")
        table.comma_columns.add(column)
    elif (
        table.delimiter == ";"
        and point.any()
        and text[point].str.fullmatch(_MAYBE_THOUSANDS).all()
        and re.search("[0-9],[0-9]", table.text)
    ):
        refuse(point, "the point may mark thousands, so give the whole file one decimal mark")
    values: Floats = text.mask(missing, "nan").str.replace(",", ".").to_numpy(object).astype(float)
    return values[codes]


def _ungrouped(text: "pd.Series[str]") -> "pd.Series[str]":
    """Without its thousands separators, if some cell leaves no doubt that this is what they are."""
    for mark, decimal in (
        (",", r"\."),
        (r"\.", ","),
        ("[ \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}']", "[.,]"),
    ):
        grouped = text.str.fullmatch(rf"[+-]?[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+(?:{decimal}[0-9]*)?")
        if grouped.any() and (grouped & ~text.str.fullmatch(_MAYBE_THOUSANDS)).any():
            return text.mask(grouped, text.str.replace(mark, "", regex=True))
    return text


def _labels(codes: Ints, texts: list[str]) -> Labels:
    names = sorted(set(texts), key=natural_order)
    place = {name: index for index, name in enumerate(names)}
    return Labels(np.array([place[text] for text in texts], np.intp)[codes], names)


def distinct_text(cells: "pd.Series[Any]") -> tuple[Ints, "pd.Series[str]"]:
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    return codes, pd.Series(distinct).astype("string").fillna("").str.strip()


def refuse_text(
    table: Table, column: str, codes: Ints, text: "pd.Series[str]", bad: "pd.Series[bool]", advice: str
) -> None:
    if bad.any():
        row = int(bad.to_numpy(bool)[codes].argmax())
        raise table.error(row, f"{column} is {text[codes[row]][:40]!r}; {advice}")
