"""The sections and records of a PSS/E RAW file."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from topowatch.errors import InputError

VERSIONS = range(30, 36)
# Writers leave apostrophes in names as they are, or double them. So a quote ends a text only if what follows
# can follow a field: a comma, a comment, the line's end, or blanks and then a number or another text.
_AFTER = r"""(?=\s*+(?:,|$|/(?![^',]*+'\s*+,))|\s++(?:['"]|[-+.\d][-+.\deE]*+(?![^\s,/])))"""
_FIELD = re.compile(
    rf"""\s*+(?:'((?:[^',]|'')*+)'{_AFTER}|'(.*?)'{_AFTER}|"([^"]*+)"|([^\s,/'"][^\s,/]*+)|(?=,))\s*+,?"""
)
_END = re.compile(r"\s*(0|[Qq])(?![^\s,/])")
# Up to version 30 only the comment has it, like "PSS/E-30.3" or "PSS(R)E 33 RAW created by rawd33".
_NAMED_VERSIONS = (
    r"rawd?[ _-]?(\d\d)\b",
    r"(?:PSS\W{0,3}(?:R|tm)?\W{0,3}E|\bversion|\brev|\bv)\W{0,3}(\d\d)(?!\d)",
)
_LARGEST = 1e30
_WINDING_LINES = 4  # after a three-winding transformer's first; one fewer for two windings


@dataclass(frozen=True)
class Record:
    path: Path
    line: int
    content: str

    @cached_property
    def fields(self) -> list[str]:
        """Commas or blanks part the fields, and a slash begins a comment."""
        fields, at = [], 0
        while found := _FIELD.match(self.content, at):
            text = (found[1] or "").replace("''", "'") or found[2] or found[3] or found[4] or ""
            fields.append(text.strip())
            at = found.end()
        if (rest := self.content[at:].strip()) and not rest.startswith("/"):
            raise self.error(f"the text that begins {rest[:20]} is never closed; add its closing quote")
        return fields

    @property
    def end(self) -> str | None:
        """0 for the line that ends a section, and Q for the one that ends the file."""
        return found[1].upper() if (found := _END.match(self.content)) else None

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {cause}")

    def text(self, at: int, default: str = "") -> str:
        return (self.fields[at] if at < len(self.fields) else "") or default

    def number(self, at: int, default: float | None = 0.0) -> float:
        """A field that is left out takes its default, if it has one."""
        if not (text := self.text(at)) and default is not None:
            return default
        with suppress(ValueError):
            if abs(value := float(text)) < _LARGEST:
                return value
        raise self.error(
            f"field {at + 1} is {text[:20]!r}, where a number belongs; "
            "correct it, or the version on the first line"
        )

    def pair(self, at: int) -> complex:
        return complex(self.number(at), self.number(at + 1))

    def code(self, at: int, codes: range) -> int:
        """Where 0 is no code, some writers give it for the default, which is 1."""
        if (value := self.number(at, 1) or (0 if 0 in codes else 1)) not in codes:
            raise self.error(
                f"field {at + 1} is {value:g}, where a code from {codes[0]} to {codes[-1]} belongs; "
                "correct it, or the version on the first line"
            )
        return int(value)

    def bus(self, at: int) -> str:
        """A minus sign only marks the metered end."""
        if not (digits := self.text(at, "0").removeprefix("-")).isdecimal():
            raise self.error(f"{digits[:20]!r} is not a bus number; save the case with numbers, not names")
        return digits.lstrip("0") or "0"


class Substation(NamedTuple):
    head: Record
    nodes: list[Record]
    switches: list[Record]
    terminals: list[Record]


class Raw(NamedTuple):
    head: Record
    version: int
    sections: dict[str, list[Record]]  # as far as the last that bears on the network
    substations: list[Substation]


def read_records(path: Path) -> Raw:
    lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    records = (
        Record(path, number, line)
        for number, line in enumerate(lines, 1)
        if not line.lstrip().startswith("@!")
    )
    head = next((record for record in records if record.content.strip()), Record(path, 1, ""))
    raw = Raw(head, _version(head), {name: [] for name in _order(35)}, [])
    _titles = _take(records, 2)
    filled = (record for record in records if record.content.strip()[:1] not in ("", "/"))
    for name in _order(raw.version):
        for record in filled:
            if record.end == "Q":
                return raw
            if record.end:
                break
            raw.sections[name].append(record)
            if name == "transformer":
                raw.sections[name] += _take(filled, _WINDING_LINES - (record.bus(2) == "0"))
        else:
            raise _cut_short(path, name)
    if raw.version >= 34:
        raw.substations.extend(_substations(filled))
    return raw


def _version(head: Record) -> int:
    comment = head.content.partition("/")[2]
    named = (found[1] for pattern in _NAMED_VERSIONS if (found := re.search(pattern, comment, re.IGNORECASE)))
    version = head.text(2).lstrip("0") or next(named, "")
    if head.text(0) != "0" or version not in map(str, VERSIONS):
        raise head.error(
            f"this does not begin a whole PSS/E case of version {VERSIONS[0]} to {VERSIONS[-1]}, "
            "like '0, 100.0, 33'; write the version as its third field, or export the case again"
        )
    return int(version)


def _substations(records: Iterator[Record]) -> Iterator[Substation]:
    def section() -> Iterator[Record]:
        return takewhile(lambda record: not record.end, records)

    def part(head: Record) -> Iterator[Record]:
        for record in records:
            if record.end == "0":
                return
            yield record
        raise _cut_short(head.path, "substation")

    for device in section():  # a GNE device's further lines may begin with 0
        counts = (device.number(3 + int(device.number(2, 1)) + at) for at in range(3))
        _take(records, 1 + sum(math.ceil(max(count, 0) / 10) for count in counts))
    _induction_machines = list(section())
    for head in section():
        yield Substation(head, list(part(head)), list(part(head)), list(part(head)))


def _cut_short(path: Path, section: str) -> InputError:
    return InputError(f"{path}: the file ends within its {section} data; it is cut short, so copy it again")


def _order(version: int) -> list[str]:
    first = ["bus", "load", "fixed shunt", "generator", "branch", "switching device", "transformer"]
    links = ["area", "two-terminal DC", "VSC DC"]
    if version == 30:
        first = [name for name in first if name not in ("fixed shunt", "switching device")]
        return [*first, *links, "switched shunt", "impedance correction"]
    first = (
        ["system-wide", *first] if version >= 34 else [name for name in first if name != "switching device"]
    )
    others = ["multi-terminal DC", "multi-section line", "zone", "transfer", "owner", "FACTS"]
    return [*first, *links, "impedance correction", *others, "switched shunt"]


def _take(records: Iterator[Record], count: int) -> list[Record]:
    return [record for _, record in zip(range(count), records, strict=False)]
