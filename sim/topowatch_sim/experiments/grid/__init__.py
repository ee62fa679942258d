"""AC grids in a control room's conditions, against the project's targets.

`measure("hidden_rtus", range(20), "ieee39")` runs one row, and `scene("hidden_rtus", "ieee39", seed=7)`
gives what one of its seeds played. The rows of `exact_case` are functions, like `one_line`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from topowatch.errors import InputError
from topowatch_sim.experiments.grid import exact_case
from topowatch_sim.experiments.grid.counts import Counts
from topowatch_sim.experiments.grid.exact_case import (
    five_lines,
    interrogation,
    islanding,
    load_step,
    normal_operation,
    one_line,
    redispatch,
    sensor_fault,
)
from topowatch_sim.experiments.grid.rows import EXTRAS, GROUPS, ROWS, Figure
from topowatch_sim.experiments.grid.scenes import Scene, redrawn
from topowatch_sim.experiments.grid.trials import verdict
from topowatch_sim.experiments.markdown import figure, table
from topowatch_sim.experiments.plan import Plan

__all__ = [
    "ROWS",
    "five_lines",
    "interrogation",
    "islanding",
    "load_step",
    "measure",
    "normal_operation",
    "one_line",
    "redispatch",
    "run",
    "scene",
    "sensor_fault",
]

GRIDS = ("ieee118", "ieee39", "ieee300")
_EXACT = "exact_case"
_HEADER = ("row", "grid", "figure", "measured", "must", "aim", "met", "seeds with a mistake")
_LISTED_SEEDS = 12


@dataclass(frozen=True, repr=False)
class Result:
    row: str
    case: str
    counts: dict[int, Counts]  # by seed

    def __getitem__(self, name: str) -> float:
        part, whole = self._totals(name)
        return part / whole if whole else math.nan

    def failed(self, name: str) -> list[int]:
        """The seeds that count against this figure."""
        higher = next(one.higher for one in ROWS[self.row].figures if one.name == name)
        pairs = {seed: counts[name] for seed, counts in self.counts.items()}
        return [seed for seed, (part, whole) in pairs.items() if (part < whole if higher else part > 0)]

    def lines(self) -> list[list[str]]:
        return [[f"`{self.row}`", Path(self.case).name, *self._cells(one)] for one in ROWS[self.row].figures]

    def __repr__(self) -> str:
        return table(_HEADER, self.lines())

    def _totals(self, name: str) -> tuple[float, float]:
        parts, wholes = zip(*(counts[name] for counts in self.counts.values()), strict=True)
        return sum(parts), sum(wholes)

    def _cells(self, one: Figure) -> list[str]:
        value, (part, whole) = self[one.name], self._totals(one.name)
        measured = figure(value, one.form) + f" ({part:g} of {whole:g})" * one.form.endswith("%")
        targets = ["" if target is None else format(target, one.form) for target in (one.must, one.aim)]
        met = "" if one.must is None or not whole else verdict(value, one.must, one.aim, higher=one.higher)
        failed = self.failed(one.name) if one.counted else []
        seeds = " ".join(map(str, failed[:_LISTED_SEEDS])) + " ..." * (len(failed) > _LISTED_SEEDS)
        return [one.title, measured, *targets, met, seeds]


def scene(row: str, case: str | None = None, seed: int = 0, **conditions: Any) -> Scene:
    """What a row plays. `conditions` are changes to its own."""
    return redrawn(ROWS[row].draw, case or _cases(row, ())[0], seed, **conditions)


def measure(row: str, seeds: Sequence[int], case: str | None = None, **conditions: Any) -> Result:
    case = case or _cases(row, ())[0]
    return Result(row, case, {seed: ROWS[row].judge(scene(row, case, seed, **conditions)) for seed in seeds})


def run(plan: Plan, rows: str | None = None, grids: Sequence[str] = ()) -> str:
    names, reports = _chosen(rows), []
    if keys := [(row, case) for row in names if row != _EXACT for case in _cases(row, grids)]:
        results = [
            Result(*key, dict(zip(plan.seeds, counts, strict=True)))
            for key, counts in plan.repeat("grid", _attempt, keys).items()
        ]
        reports += [
            f"Simulated, in a control room's conditions; seeds {plan.seeds[0]} to {plan.seeds[-1]}.",
            table(_HEADER, [line for result in results for line in result.lines()]),
        ]
    return "\n\n".join(reports + [exact_case.run(plan) for _ in range(_EXACT in names)])


def _chosen(rows: str | None) -> list[str]:
    if rows is None:
        return [row for row in ROWS if row not in EXTRAS]
    groups = {**GROUPS, "all": [*ROWS, _EXACT]} | {row: [row] for row in (*ROWS, _EXACT)}
    for unknown in (name for name in rows.replace(" ", "").split(",") if name not in groups):
        raise InputError(f"there is no row {unknown!r}; give some of {','.join(groups)}")
    return list(dict.fromkeys(row for name in rows.replace(" ", "").split(",") for row in groups[name]))


def _cases(row: str, grids: Sequence[str]) -> Sequence[str]:
    return ROWS[row].cases or grids or GRIDS


def _attempt(key: tuple[str, str], seed: int) -> Counts:
    try:
        return measure(key[0], [seed], key[1]).counts[seed]
    except Exception as error:
        error.add_note(f"in grid.scene({key[0]!r}, {key[1]!r}, seed={seed})")
        raise
