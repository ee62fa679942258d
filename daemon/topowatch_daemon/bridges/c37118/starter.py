"""A first channel map for a device, for its user to finish."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from topowatch_daemon.bridges.c37118.configuration import Configuration, Phasor

_KV_PER_VOLT = f"{math.sqrt(3) / 1000:.9g}"  # a PMU gives line to neutral, and the field is line to line
_LETTERINGS = (("A", "B", "C"), ("R", "S", "T"), ("L1", "L2", "L3"))
_QUANTITY = r"(?<![A-Z])[VUI][ _]?"  # how the name of a voltage or a current begins
_ENDS = r"(?![A-Z0-9])|(?=[A-Z]?PM$)"  # relays end a name with its terminal's letter and PM
# What stands before a phase's letter: the quantity, the word phase, or a circuit's number and a space.
_BEFORE_PHASE = re.compile(rf"(?:{_QUANTITY}|PH(?:ASE)?[ _]?|\d[ _.-])$")
_LONE_PHASE = re.compile(rf"(?:{_QUANTITY}|PH(?:ASE)?[ _]?)([ABC])(?:N?(?:{_ENDS}))")
_NUMBERED = re.compile(rf"{_QUANTITY}([123])(?!\d)")
_DOUBTS = (
    (rf"{_QUANTITY}(?:[02](?!\d)|[NG](?:{_ENDS})|-$)|ZERO|NEG|NEUT|RESID", "not the positive sequence?"),
    (rf"(?:{_QUANTITY}|(?<![A-Z]))(?:AB|BC|CA|AC|LL|L1-?L?2|L2-?L?3|L3-?L?1)(?:{_ENDS})", "line to line?"),
    (rf"{_QUANTITY}(?:RS|ST|TR|12|23|31)(?![A-Z0-9])", "line to line?"),
    (rf"(?:(?<![A-Z])[BC]|{_QUANTITY}(?:[RST]|L[123]))$|^[BC][ _]", "one phase?"),
)


class _Group(NamedTuple):
    name: str
    phasors: list[Phasor]
    phases: str = ""  # a letter for each; none for the positive sequence
    doubt: str = ""


def starter_map(configuration: Configuration) -> str:
    """Stations stand for buses, and the names of currents for branches. A row in doubt has no field."""
    text = io.StringIO()
    header = ["column", "node", "field", "branch", "scale", "phase", "device", "note"]
    writer = csv.DictWriter(text, header, lineterminator="\n")
    writer.writeheader()
    stations = defaultdict(list)
    for phasor in configuration.phasors:
        stations[phasor.station, phasor.is_current].append(phasor)
    for (station, is_current), phasors in stations.items():
        device, voltages = _undotted(station), 0
        for group in _groups(phasors):
            if group.doubt:
                columns = [column for one in group.phasors for column in (one.magnitude, one.angle)]
                writer.writerows({"column": column, "note": group.doubt} for column in columns)
                continue
            row = {"node": device, "device": device}
            if is_current:
                row["branch"] = _undotted(group.name)
                magnitude, angle = {"field": "i_mag_a"}, {"field": "i_ang_rad"}
            else:
                if voltages:  # a bus has one, and this may be another busbar's
                    row["node"] = _undotted(f"{station} {group.name}")
                voltages += 1
                magnitude, angle = {"field": "v_mag_kv", "scale": _KV_PER_VOLT}, {"field": "v_ang_rad"}
            for phasor, phase in zip(group.phasors, group.phases or [""], strict=True):
                writer.writerow(row | magnitude | {"column": phasor.magnitude, "phase": phase})
                writer.writerow(row | angle | {"column": phasor.angle, "phase": phase})
    note = "if this is a breaker: give its node and branch with the field closed"
    writer.writerows({"column": column, "note": note} for column in configuration.digitals)
    return text.getvalue()


def _groups(phasors: list[Phasor]) -> Iterator[_Group]:
    """Sets of three whose names differ only in the phase's letter, and then the rest, singly."""
    left = {phasor.name.upper(): phasor for phasor in phasors}
    names, stems = set(left), set[str]()
    for name in list(left):
        for letters in _LETTERINGS:
            for found in re.finditer(letters[0], name):
                head, tail = name[: found.start()], name[found.end() :]
                trio = [head + letter + tail for letter in letters]
                if not all(one in left for one in trio):
                    continue
                stated = [left[one].component for one in trio]
                certain = stated == [*"abc"] or (not any(stated) and _BEFORE_PHASE.search(head))
                if not certain and (any(stated) or _NUMBERED.search(name)):
                    continue  # I1RPM and I1SPM are the positive sequences of two terminals
                stem = " ".join((head + tail).split()).strip("_-. ")
                stem = stem if stem[:1].isalnum() and stem not in names | stems else left[name].name
                stems.add(stem)
                doubt = "" if certain else "three phases or three circuits?"
                yield _Group(stem, [left.pop(one) for one in trio], "abc", doubt)
    for name, phasor in left.items():
        yield _single(phasor, name, names)


def _single(phasor: Phasor, name: str, names: set[str]) -> _Group:
    """What the device states outweighs what the name suggests."""
    if phasor.component == "positive":
        return _Group(phasor.name, [phasor])
    if phasor.component in ("zero", "negative"):
        return _Group(phasor.name, [phasor], doubt="not the positive sequence")
    if lone := _LONE_PHASE.search(name):
        others = {name[: lone.start(1)] + letter + name[lone.end(1) :] for letter in "ABC"} & names
        doubt = "one of two phases?" if len(others) > 1 else ""
        return _Group(phasor.name, [phasor], phasor.component or lone[1].lower(), doubt)
    doubts = [doubt for pattern, doubt in _DOUBTS if re.search(pattern, name)]
    if (number := _NUMBERED.search(name)) and f"{name[: number.start(1)]}3{name[number.end(1) :]}" in names:
        doubts.insert(0, "numbered phases or circuits?")
    return _Group(phasor.name, [phasor], phasor.component, doubts[0] if doubts else "")


def _undotted(name: str) -> str:
    """RabbitMQ reads a dot in a topic as a slash."""
    return name.replace(".", "_")
