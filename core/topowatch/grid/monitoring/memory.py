"""What the monitor keeps across a restart with the same model."""

from typing import Any

import msgspec

from topowatch.frames import Column
from topowatch.grid.estimation.grid_model import Grid
from topowatch.grid.estimation.topology import Coupler, Element, NewCircuit, State
from topowatch.grid.monitoring.belief import Belief, Contradiction, Status
from topowatch.grid.monitoring.faults import Fault
from topowatch.grid.monitoring.groups import Group, Option
from topowatch.grid.monitoring.timeline import Step

Pair = tuple[float, float]  # MessagePack has no complex numbers


class SavedOption(msgspec.Struct, frozen=True):
    element: int | Coupler | tuple[int, int, str | None, Pair, Pair]
    share: Pair
    open_at: int
    probability: float


class SavedGroup(msgspec.Struct, frozen=True):
    options: list[SavedOption]
    probability: float
    since: float
    evidence: dict[str, Any]
    seen: bool


class Memory(msgspec.Struct, frozen=True):
    """The belief as of `settled_at`. Any later step is examined again, from the window."""

    columns: list[Column]
    steps: list[Step]
    settled_at: float
    taken: float  # the position of the last frame
    groups: list[SavedGroup]
    faults: list[Fault]
    unexplained: list[tuple[int, float]]
    status: list[tuple[int, bool, float]]
    contradicted: list[tuple[int, float, float, dict[str, Any]]]
    quiet: int
    dead: list[int]
    blacked_out: list[int]
    unwell: list[tuple[int, str, float]]
    surely_dead: list[int]
    doubted: list[int]
    checked_at: float
    disturbed: list[tuple[int, float]]

    @classmethod
    def of(cls, belief: Belief, **rest: Any) -> "Memory":
        return cls(
            groups=[
                SavedGroup(
                    list(map(_saved, g.options)), g.probability, g.since, dict(g.evidence), bool(g.seen)
                )
                for g in belief.groups
            ],
            faults=list(belief.faults),
            unexplained=sorted(belief.unexplained.items()),
            status=[(row, *status) for row, status in belief.status.items()],
            contradicted=[
                (branch, one.probability, one.since, dict(one.evidence))
                for branch, one in belief.contradicted.items()
            ],
            quiet=belief.quiet,
            dead=sorted(belief.dead),
            blacked_out=sorted(belief.blacked_out),
            surely_dead=sorted(belief.surely_dead),
            disturbed=sorted(belief.disturbed.items()),
            checked_at=belief.checked_at,
            doubted=sorted(belief.doubted),
            **rest,
        )

    def belief(self, grid: Grid) -> Belief:
        return Belief(
            grid,
            [
                Group(tuple(map(_option, g.options)), g.probability, g.since, g.evidence, g.seen)
                for g in self.groups
            ],
            self.faults,
            dict(self.unexplained),
            {row: Status(closed, t) for row, closed, t in self.status},
            {
                branch: Contradiction(probability, since, evidence)
                for branch, probability, since, evidence in self.contradicted
            },
            quiet=self.quiet,
            dead=frozenset(self.dead),
            blacked_out=frozenset(self.blacked_out),
            surely_dead=frozenset(self.surely_dead),
            disturbed=dict(self.disturbed),
            checked_at=self.checked_at,
            doubted=frozenset(self.doubted),
        )


def _pair(number: complex) -> Pair:
    return float(number.real), float(number.imag)


def _saved(option: Option) -> SavedOption:
    one = option.element
    element = (
        (one.source, one.target, one.branch, _pair(one.series), _pair(one.leg))
        if isinstance(one, NewCircuit)
        else one
    )
    return SavedOption(element, _pair(option.state.share), option.state.open_at, option.probability)


def _option(saved: SavedOption) -> Option:
    one = saved.element
    element: Element = (
        NewCircuit(*one[:3], complex(*one[3]), complex(*one[4])) if isinstance(one, tuple) else one
    )
    return Option(element, State(complex(*saved.share), saved.open_at), saved.probability)
