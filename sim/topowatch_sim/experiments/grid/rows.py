"""The grid experiment's rows: what each plays, how it is judged, and its figures with their targets."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import NamedTuple

from topowatch_sim.experiments.grid import scenes
from topowatch_sim.experiments.grid.counts import Counts, count, later, named_after_s, run_scene
from topowatch_sim.experiments.grid.scenes import Draw, Scene, with_pmus, with_rtus
from topowatch_sim.experiments.grid.state import state_counts

_SAME_TIME_S = 0.2


class Figure(NamedTuple):
    name: str  # a key of the counts
    title: str
    higher: bool  # is better
    must: float | None = None
    aim: float | None = None
    form: str = ".1%"
    counted: bool = True  # it counts mistakes, so that a seed can be said to have one


def _judge(scene: Scene) -> Counts:
    return count(run_scene(scene))


class Row(NamedTuple):
    draw: Draw
    figures: Sequence[Figure]
    judge: Callable[[Scene], Counts] = _judge
    cases: Sequence[str] = ()  # if it has grids of its own


def _against_either_alone(scene: Scene) -> Counts:
    both, *alone = (run_scene(one) for one in (scene, scenes.only(scene, "pmu"), scenes.only(scene, "rtu")))
    counts, others, trip = count(both), [count(one) for one in alone], later(both)[0]
    worse = any(counts[name][0] < other[name][0] for other in others for name in ("found", "out_found"))
    slower = named_after_s(both, trip) > min(named_after_s(one, trip) for one in alone) + _SAME_TIME_S
    return counts | {"worse": (worse, 1), "slower": (slower, 1)}


def _against_random(scene: Scene) -> Counts:
    chosen, random = _judge(scene), _judge(replace(scene, options={"strategy": "random"}))
    missed = [counts["found"][1] - counts["found"][0] for counts in (chosen, random)]
    return chosen | {"against_random": (missed[0], missed[1])}


def _with_state(scene: Scene) -> Counts:
    return count(run := run_scene(scene)) | state_counts(run)


def _with_peer(scene: Scene) -> Counts:
    peer = import_module("topowatch_sim.experiments.grid.bad_data")  # it needs the benchmark extra
    return _with_state(scene) | peer.counts(scene.telemetry)


def _found(title: str, must: float | None = None, aim: float | None = None, name: str = "found") -> Figure:
    return Figure(name, title, True, must, aim)


def _mean(name: str, title: str, must: float | None = None, aim: float | None = None) -> Figure:
    return Figure(name, title, False, must, aim, ".2f")


def _size(name: str, title: str, must: float | None = None) -> Figure:
    return Figure(name, title, False, must, None, ".2f", counted=False)


_WRONG = Figure("wrong", "runs with a wrong change above 0.9", False, 0.02, 0.002)
_NEVER_WRONG = _WRONG._replace(must=0.0, aim=0.0)
_BLAMED = _mean("blamed", "sound channels and devices blamed, a run", 0.2, 0.02)
_SEEN_CLOSED = Figure("seen_closed", "open lines called observed and closed", False, 0.01, 0.0)
_HONEST = Figure("honest_blamed", "runs that blame an honest substation", False, 0.15, 0.02)
_TRUE_DISPUTED = Figure("true_disputed", "true status disputed", False, 0.001, 0.0, ".2%")
_HIDDEN_SEEN = Figure("hidden_seen_closed", "hidden lines called observed and closed", False, 0.1, 0.01)
_FLOW_ERROR = _size("flow_error_mw", "mean error in a flow, MW (the target is for IEEE-118)", 1.0)
_OUT = "lines out at the start, found"
_FEEDER = {"pmus": 13, "lines_out": 0}
_SIMBENCH = [f"simbench:1-{name}--0-sw" for name in ("HV-mixed", "HV-urban", "MV-urban", "MV-rural")]


def _hidden(draw: Draw, must: float, aim: float) -> Row:
    liars = _found("liars named", name="liars_named")
    return Row(draw, [_found("hidden lines found", must, aim), _HIDDEN_SEEN, liars, _HONEST, _WRONG])


def _faked(draw: Draw) -> Row:
    return Row(draw, [_found("faked trips rejected", 0.9, 0.99, "fake_rejected"), _HONEST, _WRONG])


def _timing(fault: str) -> Row:
    figures = [
        _found("one change, and none cleared", 1.0, 1.0, "one_change"),
        _mean("false_suspects", "suspects"),
    ]
    return Row(with_pmus(partial(scenes.timing, fault), lines_out=0), figures)


_DAY = [_mean("false_changes", "false changes", 0, 0), _mean("false_suspects", "false suspects", 2, 0)]
_CLEARED = _found("cleared when the coupler closes", name="split_cleared")
_PMUS = {
    "start": Row(
        with_pmus(scenes.start),
        [
            _NEVER_WRONG,
            _BLAMED,
            _found(_OUT, 0.55, 0.75, "out_found"),
            _found("the same, where a PMU meters them", 0.9, 0.99, "metered_found"),
            _SEEN_CLOSED,
            _size("cpu_s", "CPU s"),
        ],
    ),
    "trip": Row(with_pmus(scenes.trip), [_found("a later trip, found", 0.95, 0.99), _SEEN_CLOSED, _WRONG]),
    "restoration": Row(
        with_pmus(scenes.restoration),
        [Figure("hazard", "runs with a live bus cut off or a closed tie open", False, 0.0, 0.0), _WRONG],
    ),
    "transfer": Row(
        with_pmus(scenes.load_transfer, **_FEEDER),
        [_found("load transfers found whole", 0.9, 0.98, "all_found"), _WRONG],
        cases=["feeder33"],
    ),
    "infeeds": Row(
        with_pmus(scenes.parted_infeeds, **_FEEDER),
        [_found("open ties between infeeds, found", 0.9, 1.0, "all_found"), _WRONG],
        cases=["feeder33-2"],
    ),
    "simbench": Row(
        with_pmus(scenes.start, lines_out=0, tap_steps=5),
        [Figure("any_wrong", "quiet runs with a false change", False, 0.0, 0.0), _BLAMED],
        cases=_SIMBENCH,
    ),
}
_SCADA = {
    "rtus": Row(
        with_rtus(scenes.trip, status=False),
        [
            _found(_OUT, 0.95, 0.995, "out_found"),
            _found("a later trip, found", 0.95, 0.995),
            _found("of those, named within three scans", 1.0, None, "in_3_scans"),
            _found("within two", name="in_2_scans"),
            _BLAMED,
            _WRONG,
            _size("cpu_s", "CPU s"),
        ],
    ),
    "both": Row(
        partial(scenes.trip, status=False),
        [
            Figure("worse", "runs that find less than PMUs or RTUs alone", False, 0.0, 0.0),
            Figure("slower", "runs that name the trip later than either", False, 0.0, 0.0),
            _BLAMED,
            _WRONG,
        ],
        _against_either_alone,
    ),
    "status": Row(
        with_rtus(scenes.false_status),
        [_found("false status disputed", 0.95, 0.995, "disputed"), _TRUE_DISPUTED, _WRONG],
    ),
    "open_end": Row(
        with_rtus(scenes.open_end),
        [
            _found("lines open at one end, found"),
            _found("with that end", name="open_at"),
            _TRUE_DISPUTED,
            _WRONG,
        ],
    ),
    "day": Row(with_rtus(scenes.normal_day, rate=1.0, seconds=86_400), _DAY),
    "short_day": Row(partial(scenes.normal_day, seconds=360), _DAY),
    **{fault: _timing(fault) for fault in ("repeat", "buffer", "flush", "delay", "stalls")},
    "pandapower": Row(
        with_rtus(scenes.false_status),
        [
            _found("false status disputed", name="disputed"),
            _found("pandapower: a reading of that circuit is removed", name="peer_flagged"),
            _BLAMED._replace(must=None, aim=None),
            _mean("peer_blamed", "pandapower: sound readings removed, a run"),
            _FLOW_ERROR,
            _size("peer_flow_error_mw", "pandapower: mean error in a flow, MW"),
            _found("pandapower: runs that end with its test passed", name="peer_passed"),
        ],
        _with_peer,
    ),
}
_ATTACKS = {
    "hidden_pmus": _hidden(with_pmus(scenes.hidden), 0.8, 0.97),
    "hidden_rtus": _hidden(with_rtus(scenes.hidden), 0.8, 0.97),
    "hidden_before": _hidden(with_rtus(scenes.hidden, late=True), 0.7, 0.9),
    "hidden_three": _hidden(with_rtus(scenes.hidden, lines=3), 0.7, 0.95),
    "hidden_both": _hidden(scenes.hidden, 0.8, 0.97),
    "faked_rtus": _faked(with_rtus(scenes.faked)),
    "faked_pmus": _faked(with_pmus(scenes.faked)),
    "dark": Row(
        with_rtus(scenes.dark_zone, budget=3),
        [_found("found after three are asked", 0.9, 0.99), _HIDDEN_SEEN._replace(must=0.0, aim=0.0), _WRONG],
    ),
    "dark_random": Row(
        with_rtus(scenes.dark_zone, budget=2),
        [Figure("against_random", "missed after two, against asking at random", False, 2 / 3, 1 / 3)],
        _against_random,
    ),
    "split_rtus": Row(
        with_rtus(scenes.split),
        [
            _found("a split's bus named", 0.9, 0.99, "split_named"),
            _found("its sections right", 0.8, 0.95, "sections_right"),
            _CLEARED,
            _WRONG,
        ],
    ),
    "split_pmus": Row(
        with_pmus(scenes.split), [_found("a split's bus named", 0.7, 0.9, "split_named"), _CLEARED, _WRONG]
    ),
}
_STATE = Row(
    with_rtus(scenes.trip),
    [
        _FLOW_ERROR,
        Figure("covered", "flows within their 90% interval (85 to 95% is right)", True, counted=False),
        _size("case_error_mw", "the corrected case in PYPOWER: mean error in a flow, MW", 2.0),
        _found("corrected cases that PYPOWER solves", 1.0, 1.0, "case_solved"),
    ],
    _with_state,
)
ROWS = {**_PMUS, **_SCADA, **_ATTACKS, "state": _STATE}
EXTRAS = (
    "simbench",
    "pandapower",
    "day",
)  # run only when named: two need the benchmark extra, and a day is long
GROUPS = {
    name: [row for row in rows if row not in EXTRAS]
    for name, rows in {"pmus": _PMUS, "scada": _SCADA, "attacks": _ATTACKS}.items()
}
