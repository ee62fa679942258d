"""The 33-bus feeder of Baran and Wu (1989), with breakers in its ties and in some of its lines."""

from typing import Any

import numpy as np

FEEDERS = {"feeder33": 1, "feeder33-2": 2, "feeder33-3": 3}  # by name: the number of infeeds
_KV = 12.66
_INFEEDS = (1, 33, 18)
_SECTIONALISED = (7, 9, 14, 20, 24, 28)  # the lines with a breaker at their source
# fmt: off
# From bus 2 on: the bus that feeds it, that line's resistance and reactance in ohms, and its kW and kvar.
_BUSES = (
    (1, 0.0922, 0.0470, 100, 60), (2, 0.4930, 0.2511, 90, 40), (3, 0.3660, 0.1864, 120, 80),
    (4, 0.3811, 0.1941, 60, 30), (5, 0.8190, 0.7070, 60, 20), (6, 0.1872, 0.6188, 200, 100),
    (7, 0.7114, 0.2351, 200, 100), (8, 1.0300, 0.7400, 60, 20), (9, 1.0440, 0.7400, 60, 20),
    (10, 0.1966, 0.0650, 45, 30), (11, 0.3744, 0.1238, 60, 35), (12, 1.4680, 1.1550, 60, 35),
    (13, 0.5416, 0.7129, 120, 80), (14, 0.5910, 0.5260, 60, 10), (15, 0.7463, 0.5450, 60, 20),
    (16, 1.2890, 1.7210, 60, 20), (17, 0.7320, 0.5740, 90, 40), (2, 0.1640, 0.1565, 90, 40),
    (19, 1.5042, 1.3554, 90, 40), (20, 0.4095, 0.4784, 90, 40), (21, 0.7089, 0.9373, 90, 40),
    (3, 0.4512, 0.3083, 90, 50), (23, 0.8980, 0.7091, 420, 200), (24, 0.8960, 0.7011, 420, 200),
    (6, 0.2030, 0.1034, 60, 25), (26, 0.2842, 0.1447, 60, 25), (27, 1.0590, 0.9337, 60, 20),
    (28, 0.8042, 0.7006, 120, 70), (29, 0.5075, 0.2585, 200, 600), (30, 0.9744, 0.9630, 150, 70),
    (31, 0.3105, 0.3619, 210, 100), (32, 0.3410, 0.5302, 60, 40),
)
_TIES = ((21, 8, 2.0, 2.0), (9, 15, 2.0, 2.0), (12, 22, 2.0, 2.0), (18, 33, 0.5, 0.5), (25, 29, 0.5, 0.5))
# fmt: on


def feeder(infeeds: int = 1, *, breaker_pu: float = 1e-5, base_mva: float = 10.0) -> dict[str, Any]:
    """A PYPOWER case. Branches 38 to 43 are closed breakers, and 44 to 48 the open ones of the ties."""
    lines = [[source, bus, r, x] for bus, (source, r, x, _, _) in enumerate(_BUSES, 2)] + [*map(list, _TIES)]
    switched = [*(line - 1 for line in _SECTIONALISED), *range(len(_BUSES), len(lines))]
    branch = np.zeros((len(lines) + len(switched), 13))
    branch[: len(lines), :4] = np.array(lines) * [1, 1, base_mva / _KV**2, base_mva / _KV**2]
    branch[:, 10:] = 1, -360, 360
    for number, line in enumerate(switched):
        breaker, node = branch[len(lines) + number], len(_BUSES) + 2 + number
        breaker[[0, 1, 3, 10]] = branch[line, 0], node, breaker_pu, line < len(_BUSES)
        branch[line, 0] = node
    bus = np.tile([0, 1, 0, 0, 0, 0, 1, 1, 0, _KV, 1, 1.1, 0.9], (1 + len(_BUSES) + len(switched), 1))
    bus[:, 0] = np.arange(1, len(bus) + 1)
    bus[1 : 1 + len(_BUSES), 2:4] = np.array(_BUSES)[:, 3:] / 1000
    gen = np.zeros((infeeds, 21))
    for row, at in zip(gen, _INFEEDS[:infeeds], strict=True):
        row[:9] = at, bus[:, 2].sum() / infeeds, 0, 10, -10, 1, base_mva, 1, 10
        bus[at - 1, 1] = 3
    return {"version": "2", "baseMVA": base_mva, "bus": bus, "gen": gen, "branch": branch}
