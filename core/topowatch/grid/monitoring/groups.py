"""Changes of topology, each as a group of the options that the data cannot tell apart."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from topowatch.grid.estimation.grid_model import Grid
from topowatch.grid.estimation.topology import Coupler, Element, State, normal_state
from topowatch.grid.hypotheses.branches import SAME_ADMITTANCE

WORTH_KEEPING, BELIEVED, LIKELY, SURE = 0.1, 0.5, 0.9, 0.99
_LEAST_OPTION, _LEAST_SHARE = 0.015, 0.025
_USEFUL_OPTIONS, _MOST_OPTIONS = 3, 6  # a longer list of long shots names nothing
_MOST_OF_GROUP = 0.8  # if the useful options have this much, the group is only they
_EXCLUSIVE = 0.2  # an alternative holds together with the rest of its group less often than this

Changes = Mapping[Element, State]


class Option(NamedTuple):
    element: Element
    state: State
    probability: float


class Group(NamedTuple):
    options: tuple[Option, ...]  # likeliest first
    probability: float
    since: float
    evidence: Mapping[str, Any] = {}
    seen: bool = True  # the analogs show it, and not only a status

    @property
    def lead(self) -> Option:
        return self.options[0]

    def scaled(self, factor: float) -> "Group":
        options = tuple(option._replace(probability=option.probability * factor) for option in self.options)
        return self._replace(options=options, probability=self.probability * factor)

    def tempered(self) -> "Group":
        """With the square root of its odds. A fit takes the model's errors for Gaussian, and the rivals that
        were tried for all there are, so by itself it is too sure of what no reading shows directly.
        """
        if not BELIEVED < self.probability < 1:
            return self
        return self.scaled(1 / (1 + math.sqrt(1 / self.probability - 1)) / self.probability)


def claim(element: Element, state: State) -> Hashable:
    """What two explanations must share to be making the same claim."""
    if isinstance(element, int):
        return element, state.share == 0
    place = element.bus if isinstance(element, Coupler) else (element.source, element.target, element.branch)
    return type(element).__name__, place, state.share == 0


def grouped(explanations: Sequence[tuple[float, Changes]], since: float) -> list[Group]:
    """From the probability of each explanation and the changes in it, the likeliest first."""
    holds: defaultdict[Hashable, set[int]] = defaultdict(set)
    likeliest: dict[Hashable, tuple[Element, State]] = {}
    for index, (_, changes) in enumerate(explanations):
        for change in changes.items():
            holds[claim(*change)].add(index)
            likeliest.setdefault(claim(*change), change)

    def mass(indices: set[int]) -> float:
        return min(sum(explanations[index][0] for index in sorted(indices)), 1.0)

    alone = {key: mass(indices) for key, indices in holds.items()}
    left = sorted((key for key in holds if alone[key] >= _LEAST_OPTION), key=lambda key: -alone[key])
    groups = []
    while left:
        members = [left.pop(0)]
        covered = set(holds[members[0]])
        for key in list(left):
            # Two unrelated long shots also exclude each other, but only as often as chance has it.
            exclusive = mass(holds[key] & covered) <= _EXCLUSIVE * alone[key] * mass(covered)
            if exclusive and alone[key] >= _LEAST_SHARE * mass(covered) and len(members) < _MOST_OPTIONS:
                members.append(key)
                left.remove(key)
                covered |= holds[key]
        leading = set[int]().union(*(holds[key] for key in members[:_USEFUL_OPTIONS]))
        if mass(leading) >= _MOST_OF_GROUP * mass(covered):
            members, covered = members[:_USEFUL_OPTIONS], leading
        if mass(covered) >= WORTH_KEEPING:
            groups.append(
                Group(tuple(Option(*likeliest[key], alone[key]) for key in members), mass(covered), since)
            )
    return groups


def folded(grid: Grid, earlier: Sequence[Group], later: Sequence[Group]) -> list[Group]:
    """The differences from the model, once `later` changes have followed `earlier` ones."""
    groups, fresh = list(earlier), []
    for group in later:
        lead = group.lead
        again = [
            old for old in groups if claim(*old.lead[:2]) == claim(*lead[:2]) and old.probability >= BELIEVED
        ]
        if again and differs(grid, lead):  # the same change, at another size
            old = groups.pop(groups.index(again[0]))
            state = (lead if group.probability >= BELIEVED else old.lead).state
            groups.append(old._replace(options=(old.lead._replace(state=state), *old.options[1:])))
            continue
        groups = _overtaken(groups, group)
        if differing := tuple(option for option in group.options if differs(grid, option)):
            undoing = sum(option.probability for option in group.options if option not in differing)
            fresh.append(group._replace(options=differing, probability=max(group.probability - undoing, 0.0)))
    return [group for group in groups + fresh if group.probability >= WORTH_KEEPING]


def differs(grid: Grid, option: Option) -> bool:
    normal = normal_state(grid, option.element).share
    return bool(abs(option.state.share - normal) > SAME_ADMITTANCE * abs(normal))


def _overtaken(groups: list[Group], later: Group) -> list[Group]:
    """What is left of `groups` after a change to some of the same branches."""
    chances = [
        sum(o.probability for o in later.options if o.element == group.lead.element) for group in groups
    ]
    touched = sorted(
        (place for place, chance in enumerate(chances) if chance), key=lambda place: -chances[place]
    )
    left = list(groups)
    if touched:
        # One of them is gone. If it may as well have been another, that one is now in the same doubt.
        gone = groups[touched[0]]
        left[touched[0]] = gone.scaled(max(1 - sum(chances), 0.0))
        for place in touched[1:]:
            other = gone.lead._replace(probability=chances[place] * gone.probability)
            left[place] = groups[place]._replace(
                options=(*groups[place].scaled(1 - chances[place]).options, other)
            )
    for place, group in enumerate(left):
        # What changes now cannot have been the alternative before.
        lead, *others = group.options
        ruled_out = [o for o in others if o[:2] == later.lead[:2] and later.probability >= BELIEVED]
        lead = lead._replace(probability=lead.probability + sum(option.probability for option in ruled_out))
        left[place] = group._replace(
            options=(lead, *(option for option in others if option not in ruled_out))
        )
    return left
