"""One trial on an AC grid, and how its answer is scored."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import topowatch
from topowatch_sim import ac
from topowatch_sim.ac import AcScenario, Settings
from topowatch_sim.ac.control_room.claims import is_wrong, named

BEFORE, AFTER = 60, 12  # frames
CONFIDENT = 0.9
_REDRAWS = 50


@dataclass(frozen=True)
class Trial:
    """`event` is "trip", "islanding", "nothing", "sensor", or one of `ac.DISTURBANCES` or `ac.FAILURES`."""

    event: str = "trip"
    lines: int = 1
    metered: float = 1.0
    case: str = "ieee118"
    late: bool = False  # it starts after the event
    budget: int | None = None
    strategy: str = "ei"
    settings: Settings = Settings()  # noqa: RUF009 (it is frozen)

    def draw(self, seed: int) -> AcScenario:
        """A draw that the grid cannot bear is made again."""
        for redraw in range(seed, seed + (_REDRAWS << 32), 1 << 32):
            with suppress(ac.Collapse):
                return ac.simulate(
                    self.case,
                    seed=redraw,
                    frames=BEFORE + AFTER,
                    events=self._events(redraw),
                    metered=self.metered,
                    **vars(self.settings),
                )
        raise ac.Collapse(f"{self} collapses in {_REDRAWS} draws from seed {seed}")

    def _events(self, seed: int) -> Sequence[ac.Event]:
        if self.event in ("trip", "islanding"):
            splits = self.event == "islanding"
            return ac.random_trips(self.case, self.lines, seed=seed, frame=BEFORE, islanding=splits)
        if self.event == "sensor" or self.event in ac.FAILURES:
            metered = ac.random_metered(self.case, self.metered, seed=seed)
            kind = self.event if self.event in ac.FAILURES else None
            return [ac.random_failure(metered, kind, seed=seed, frame=BEFORE)]
        if self.event == "nothing":
            return []
        return [ac.random_disturbance(self.case, self.event, seed=seed, frame=BEFORE)]


class Score(NamedTuple):
    seed: int
    lines: int  # that truly changed
    hits: int
    published: int
    confidently_wrong: bool
    alarmed: bool  # a change was published at some time, even if it then cleared
    cpu_s: float


def score(seed: int, truth: list[dict[str, Any]], claims: list[dict[str, Any]], cpu_s: float = 0.0) -> Score:
    """A published change counts for one line at most."""
    wrong = any(claim["probability"] > CONFIDENT and is_wrong(claim, truth) for claim in claims)
    return Score(seed, len(truth), len(named(truth, claims)), len(claims), wrong, bool(claims), cpu_s)


def estimate(trial: Trial, scenario: AcScenario) -> topowatch.Estimate:
    start = float(scenario.t[BEFORE]) if trial.late else None
    return topowatch.infer(
        scenario.fields, **scenario.keywords, start=start, budget=trial.budget, strategy=trial.strategy
    )


def attempt(trial: Trial, seed: int) -> Score:
    scenario, began = trial.draw(seed), time.process_time()
    found = estimate(trial, scenario)
    scored = score(seed, scenario.changes, found.changes, time.process_time() - began)
    return scored._replace(alarmed=any(event["type"] == "change" for event in found.events))


@dataclass(frozen=True, repr=False)
class Tally:
    scores: Sequence[Score]

    @property
    def recall(self) -> float:
        """With one line, the share of hits."""
        return self._share("hits", "lines")

    @property
    def precision(self) -> float:
        return self._share("hits", "published")

    @property
    def missed(self) -> int:
        return sum(score.lines - score.hits for score in self.scores)

    @property
    def confidently_wrong(self) -> float:
        return self._share("confidently_wrong")

    @property
    def alarmed(self) -> float:
        return self._share("alarmed")

    @property
    def cpu_s(self) -> float:
        return self._share("cpu_s")

    @property
    def failed(self) -> list[int]:
        """The seeds with any mistake."""
        return [
            one.seed
            for one in self.scores
            if not one.lines == one.hits == one.published or (one.alarmed and not one.lines)
        ]

    def __repr__(self) -> str:
        figures = ("recall", "precision", "confidently_wrong", "alarmed", "cpu_s")
        shown = ", ".join(f"{name}={getattr(self, name):.3f}" for name in figures)
        return f"Tally({shown}, missed={self.missed}, failed={self.failed})"

    def _share(self, part: str, whole: str | None = None) -> float:
        total = sum(getattr(score, whole) if whole else 1 for score in self.scores)
        return sum(getattr(score, part) for score in self.scores) / total if total else math.nan


def verdict(value: float, must: float, aim: float | None, *, higher: bool) -> str:
    """Which target is met, where a `higher` figure is the better one or the worse."""
    sign = 1 if higher else -1
    if aim is not None and sign * value >= sign * aim:
        return "aim"
    return "must" if sign * value >= sign * must else "neither"


def measure(trial: Trial, seeds: range, **changes: Any) -> Tally:
    """`changes` are to the trial's fields, or to its settings."""
    own = {name: changes.pop(name) for name in vars(trial) if name in changes}
    trial = replace(trial, **own)
    trial = replace(trial, settings=replace(trial.settings, **changes))
    return Tally([attempt(trial, seed) for seed in seeds])
