"""A table's columns as numbers and ids."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from topowatch.arrays import Bools, Floats, Ints
from topowatch.formats.tables.layout import MISSING, Table
from topowatch.formats.tables.spreadsheet import unguarded

NUMBER = r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?"
_MAYBE_THOUSANDS = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
# Marks between thousands, each with the decimal marks that can go with it.
_GROUPINGS = {",": r"\.", r"\.": ",", "[ \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}']": "[.,]"}


class Labels(NamedTuple):
    codes: Ints  # per row, an index into names
    names: list[str]  # in natural order; an empty cell is ""

    @classmethod
    def of(cls, codes: Ints, texts: list[str]) -> "Labels":
        names = sorted(set(texts), key=natural_order)
        return cls(pd.Index(names, dtype=object).get_indexer(pd.Index(texts, dtype=object))[codes], names)

    def rows_of(self, name: str) -> Bools:
        return self.codes == (self.names.index(name) if name in self.names else -1)


def natural_order(name: str) -> tuple[list[Any], str]:
    """A sorting key under which "bus9" comes before "bus10"."""
    parts = re.split(r"([0-9]{1,30})", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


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
    return Labels.of(codes, [text_of(table, cell) for cell in distinct.tolist()])


def optional_labels(table: Table, column: str) -> Labels:
    """A column of ids with gaps, which R fills with NA, and which make pandas write 37 as 37.0."""
    codes, names = labels(table, column)
    return Labels.of(codes, ["" if n in MISSING else re.sub(r"^([0-9]+)[.,]0$", r"\1", n) for n in names])


def ids(table: Table, column: str) -> list[str]:
    """Each row's id, in a short table. Saved from a matrix of floats, or with gaps, 37 reads 37.0."""
    codes, names = labels(table, column)
    if all(re.fullmatch(r"[0-9]+[.,]0+|", name) for name in names):
        names = [re.split("[.,]", name)[0] for name in names]
    return [names[code] for code in codes.tolist()]


def text_of(table: Table, cell: Any) -> str:
    if isinstance(cell, str):
        return cell if table.verbatim else unguarded(cell.strip()) if table.delimiter else cell.strip()
    # A DataFrame's whole numbers turn to floats as soon as one cell is missing.
    return "" if pd.isna(cell) else str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def distinct_text(cells: "pd.Series[Any]") -> tuple[Ints, "pd.Series[str]"]:
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    return codes, pd.Series(distinct).astype("string").fillna("").str.strip()


def numbers_or(table: Table, column: str, default: float) -> Floats:
    """An optional column of finite numbers."""
    values = numbers(table, column) if column in table.cells else np.full(len(table.cells), np.nan)
    table.refuse(np.isinf(values), f"{column} is infinite; give a finite number")
    return np.where(np.isnan(values), default, values)


def numbers(table: Table, column: str) -> Floats:
    """A column of numbers with decimal points or decimal commas; NaN where missing."""
    return numbers_among_text(table, column, {}, "")[0]


def numbers_among_text(
    table: Table, column: str, words: Mapping[str, str], skipped: str
) -> tuple[Floats, Ints]:
    """Also takes `words` for numbers. Gives the rows whose text matches the pattern `skipped`, too."""
    cells = table.cells[column]
    if cells.dtype.kind in "fiu":
        return np.asarray(cells.to_numpy(float, na_value=np.nan)), np.empty(0, np.intp)
    codes, text = distinct_text(cells)
    text = text.mask(text.isin(MISSING), "").str.replace("\N{MINUS SIGN}", "-")
    if words:
        text = text.str.lower().map(words).fillna(text).astype("string")

    def refuse(bad: "pd.Series[bool]", advice: str) -> None:
        table.refuse(bad.to_numpy(bool)[codes], advice, column)

    odd = (text != "") & ~text.str.fullmatch(NUMBER)
    passed = text[odd].str.fullmatch(skipped, case=False).reindex(text.index, fill_value=False)
    text = text.mask(passed, "")
    if (odd & ~passed).any():
        text = _ungrouped(text)
        wrong = (text != "") & ~text.str.fullmatch(NUMBER)
        otherwise = "remove the column" if (wrong | (text == "")).all() else "leave the cell empty"
        refuse(wrong, f"give a plain finite number, or {otherwise}")
    comma, point = text.str.contains(",", regex=False), text.str.contains(".", regex=False)
    if comma.any():
        settled = table.delimiter == ";" or column in table.comma_columns
        if point.any() or (not settled and text[comma].str.fullmatch(_MAYBE_THOUSANDS).all()):
            refuse(comma, "the comma may mark thousands, so write the column with decimal points")
        table.comma_columns.add(column)
    elif (
        table.delimiter == ";"
        and text[point].str.fullmatch(_MAYBE_THOUSANDS).all()
        and re.search("[0-9],[0-9]", table.text)
    ):
        refuse(point, "the point may mark thousands, so give the whole file one decimal mark")
    values = text.mask(text == "", "nan").str.replace(",", ".").to_numpy(object).astype(float)
    return values[codes], np.flatnonzero(passed.to_numpy(bool)[codes])


def _ungrouped(text: "pd.Series[str]") -> "pd.Series[str]":
    """Without its thousands separators, if some cell leaves no doubt that this is what they are."""
    for mark, decimal in _GROUPINGS.items():
        grouped = text.str.fullmatch(rf"[+-]?[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+(?:{decimal}[0-9]*)?")
        if (grouped & ~text.str.fullmatch(_MAYBE_THOUSANDS)).any():
            return text.mask(grouped, text.str.replace(mark, "", regex=True))
    return text
