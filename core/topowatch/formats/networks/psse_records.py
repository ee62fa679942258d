"""The sections and records of a PSS/E RAW file."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from topowatch.errors import InputError

VERSIONS = range(30, 36)
_FIELD = re.compile(r"""\s*+(?:'([^']*)'|"([^"]*)"|([^\s,/'"]+)|(?=,))\s*+,?""")
_LARGEST = 1e30
_WINDING_LINES = 4  # after a three-winding transformer's first; one fewer for two windings


@dataclass(frozen=True)
class Record:
    path: Path
    line: int
    fields: list[str]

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

    def code(self, at: int, codes: range, default: int = 1) -> int:
        if (value := self.number(at, default)) not in codes:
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


def read_sections(path: Path) -> tuple[Record, int, dict[str, list[Record]]]:
    """The first line, the version, and each section's lines as far as the last that bears on the network."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    records = (
        Record(path, number, _fields(line))
        for number, line in enumerate(lines, 1)
        if not line.lstrip().startswith("@!")
    )
    head = next(records, Record(path, 1, []))
    if head.text(0) != "0" or not head.text(2).isdecimal() or head.number(2) not in VERSIONS:
        raise head.error(
            f"this does not begin a whole PSS/E case of version {VERSIONS[0]} to {VERSIONS[-1]}, "
            "like '0, 100.0, 33'; export it again as one of those"
        )
    version = int(head.number(2))
    for _title in range(2):
        next(records, None)
    filled = (record for record in records if record.fields)
    sections: dict[str, list[Record]] = {name: [] for name in _order(35)}
    for name in _order(version):
        for record in filled:
            if record.text(0).upper() == "Q":
                return head, version, sections
            if record.text(0) == "0":
                break
            sections[name].append(record)
            if name == "transformer":
                sections[name] += _take(filled, _WINDING_LINES - (record.bus(2) == "0"))
        else:
            raise InputError(
                f"{path}: the file ends within its {name} data; it is cut short, so copy it again"
            )
    return head, version, sections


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


def _fields(line: str) -> list[str]:
    """Commas or blanks part the fields, and a slash begins a comment."""
    fields, at = [], 0
    while found := _FIELD.match(line, at):
        fields.append((found[1] or found[2] or found[3] or "").strip())
        at = found.end()
    return fields
