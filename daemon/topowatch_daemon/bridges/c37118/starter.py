"""A first channel map for a device, for its user to finish."""

import csv
import io
import math
import re
from collections import defaultdict

from topowatch_daemon.bridges.c37118.configuration import Configuration, Phasor

_LETTERINGS = (("A", "B", "C"), ("R", "S", "T"), ("L1", "L2", "L3"))
_KV_PER_VOLT = math.sqrt(3) / 1000  # a PMU gives line to neutral, and the field is line to line


def starter_map(configuration: Configuration) -> str:
    """Stations stand for buses, and the names of currents for branches."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["column", "node", "field", "branch", "scale", "phase"])
    stations = defaultdict(list)
    for phasor in configuration.phasors:
        stations[phasor.station, phasor.is_current].append(phasor)
    for (station, is_current), phasors in stations.items():
        for number, (name, group) in enumerate(_groups(phasors).items()):
            # A bus has one voltage. A station's others may be another busbar's, or another sequence.
            node = station if is_current or not number else f"{station}.{name}"
            for phasor, phase in zip(group, "abc" if len(group) == 3 else [""], strict=True):
                if is_current:
                    writer.writerow([phasor.magnitude, node, "i_mag_a", name, "", phase])
                    writer.writerow([phasor.angle, node, "i_ang_rad", name, "", phase])
                else:
                    writer.writerow([phasor.magnitude, node, "v_mag_kv", "", f"{_KV_PER_VOLT:.9g}", phase])
                    writer.writerow([phasor.angle, node, "v_ang_rad", "", "", phase])
    return text.getvalue()


def _groups(phasors: list[Phasor]) -> dict[str, list[Phasor]]:
    """Sets of three whose names differ only in the phase's letter, and then the rest, singly."""
    left = {phasor.name.upper(): phasor for phasor in phasors}
    groups: dict[str, list[Phasor]] = {}
    for name in list(left):
        for letters in _LETTERINGS:
            for found in re.finditer(letters[0], name):
                head, tail = name[: found.start()], name[found.end() :]
                if all(head + letter + tail in left for letter in letters):
                    stem = " ".join((head + tail).split()).strip("_-. ")
                    stem = stem if stem[:1].isalnum() and stem not in {*left, *groups} else left[name].name
                    groups[stem] = [left.pop(head + letter + tail) for letter in letters]
    return groups | {phasor.name: [phasor] for phasor in left.values()}
