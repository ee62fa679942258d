"""Changes to branches, each as a group of the options that the data cannot tell apart."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from topowatch.arrays import Complexes
from topowatch.grid.circuits import Grid

BELIEVED = 0.5
WORTH_KEEPING = 0.1
SAME_ADMITTANCE = 0.1  # a smaller change is within the errors of a model
_LEAST_OPTION, _LEAST_SHARE = 0.02, 0.06
_EXCLUSIVE = 0.2  # an alternative holds together with the rest of its group less often than this


class Option(NamedTuple):
    branch: int
    share: complex  # of the model's series admittance; 0 is open
    probability: float


class Group(NamedTuple):
    options: tuple[Option, ...]  # likeliest first
    probability: float
    since: float

    def scaled(self, factor: float) -> "Group":
        options = tuple(option._replace(probability=option.probability * factor) for option in self.options)
        return Group(options, self.probability * factor, self.since)


def grouped(explanations: Sequence[tuple[float, Mapping[int, complex]]], since: float) -> list[Group]:
    """From the probability of each explanation and the new shares in it, likeliest first."""
    holds: defaultdict[tuple[int, bool], set[int]] = defaultdict(set)
    shares: dict[tuple[int, bool], complex] = {}
    for index, (_, changed) in enumerate(explanations):
        for branch, share in changed.items():
            holds[branch, share == 0].add(index)
            shares.setdefault((branch, share == 0), share)

    def mass(indices: set[int]) -> float:
        return min(sum(explanations[index][0] for index in sorted(indices)), 1.0)

    alone = {key: mass(indices) for key, indices in holds.items()}
    left = sorted((key for key in holds if alone[key] >= _LEAST_OPTION), key=lambda key: -alone[key])
    groups = []
    while left:
        members = [left.pop(0)]
        covered = set(holds[members[0]])
        for key in list(left):
            together = mass(holds[key] & covered)
            # Two unrelated long shots also exclude each other, but only as often as chance has it.
            if together <= _EXCLUSIVE * alone[key] * mass(covered) and alone[key] >= _LEAST_SHARE * mass(
                covered
            ):
                members.append(key)
                left.remove(key)
                covered |= holds[key]
        if mass(covered) >= WORTH_KEEPING:
            options = tuple(Option(key[0], shares[key], alone[key]) for key in members)
            groups.append(Group(options, mass(covered), since))
    return groups


def folded(grid: Grid, earlier: Sequence[Group], later: Sequence[Group]) -> list[Group]:
    """The differences from the model, once `later` changes have followed `earlier` ones."""
    groups, fresh = list(earlier), []
    for group in later:
        lead = group.options[0]
        again = [old for old in groups if old.options[0].branch == lead.branch and old.options[0].share]
        if again and lead.share and differs(grid, lead):  # the same change, at another size
            old = groups.pop(groups.index(again[0]))
            share = (lead if group.probability >= BELIEVED else old.options[0]).share
            groups.append(old._replace(options=(old.options[0]._replace(share=share), *old.options[1:])))
            continue
        groups = _overtaken(groups, group)
        if differing := tuple(option for option in group.options if differs(grid, option)):
            undoing = sum(option.probability for option in group.options if option not in differing)
            fresh.append(Group(differing, max(group.probability - undoing, 0.0), group.since))
    return [group for group in groups + fresh if group.probability >= WORTH_KEEPING]


def _overtaken(groups: list[Group], later: Group) -> list[Group]:
    """What is left of `groups` after a change to some of the same branches."""
    chances = [
        sum(o.probability for o in later.options if o.branch == group.options[0].branch) for group in groups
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
            other = gone.options[0]._replace(probability=chances[place] * gone.probability)
            left[place] = groups[place]._replace(
                options=(*groups[place].scaled(1 - chances[place]).options, other)
            )
    for place, group in enumerate(left):
        # What changes now cannot have been the alternative before.
        lead, *others = group.options
        ruled_out = [o for o in others if o[:2] == later.options[0][:2] and later.probability >= BELIEVED]
        lead = lead._replace(probability=lead.probability + sum(option.probability for option in ruled_out))
        left[place] = group._replace(
            options=(lead, *(option for option in others if option not in ruled_out))
        )
    return left


def differs(grid: Grid, option: Option) -> bool:
    modelled = grid.as_modelled[option.branch]
    return bool(abs(option.share - modelled) > SAME_ADMITTANCE * abs(modelled))


def status_of(grid: Grid, groups: Sequence[Group]) -> Complexes:
    status = grid.as_modelled.copy()
    for group in groups:
        if group.probability >= BELIEVED:
            status[group.options[0].branch] = group.options[0].share
    return status
