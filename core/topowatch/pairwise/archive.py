"""Evidence from frames that are gone, kept as a Gaussian likelihood of the likely links' weights."""

from dataclasses import dataclass, field

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.pairwise.engines.incidence import Evidence, Incidence, arrange, carry_over, diagonal, pair_ends
from topowatch.pairwise.engines.regression import times_weights

_RULED_OUT = 0.01


@dataclass(frozen=True, eq=False)
class Archive:
    incidence: Incidence = field(default_factory=lambda: arrange(np.empty(0, np.int64), 0))
    evidence: Evidence = field(default_factory=lambda: Evidence(np.empty(0), np.empty(0)))
    responses: Floats = field(default_factory=lambda: np.empty(0))  # per node: how many it stands for
    plausible: Ints = field(default_factory=lambda: np.empty(0, np.int64))  # the pairs that it left room for

    @property
    def keys(self) -> Ints:
        return self.incidence.keys

    def counts(self, nodes: int) -> Floats:
        return np.concatenate([self.responses, np.zeros(nodes - len(self.responses))])

    def evidence_for(self, incidence: Incidence) -> Evidence:
        return carry_over(self.incidence, self.evidence, incidence)

    def on_each_end(self, incidence: Incidence, weight: Floats) -> Floats:
        """(2, ends): the pull and precision on each pair's weight, with the others at `weight`."""
        gram, pull = self.evidence_for(incidence)
        own = diagonal(incidence, gram)
        return np.stack([pull - times_weights(incidence, gram, weight) + own * weight[incidence.pair], own])

    def odds_factor(self, keys: Ints, nodes: int, enough: float) -> Floats:
        """A factor on each pair's odds, for the evidence against it that was too bulky to keep.

        It holds where either end has had `enough` responses, and those left no room for the pair.
        """
        if not len(self.responses):
            return np.ones(len(keys))
        examined, (source, target) = self.counts(nodes) > enough, pair_ends(keys)
        return np.where(
            (examined[source] | examined[target]) & ~np.isin(keys, self.plausible), _RULED_OUT, 1.0
        )

    def plus(
        self, incidence: Incidence, evidence: Evidence, responses: Floats, plausible: Ints, memory: float
    ) -> "Archive":
        """Add evidence. Past `memory` responses a node's oldest fades, so that a slow drift is followed."""
        old, held = self.evidence_for(incidence), self.counts(len(responses))
        kept = np.clip((memory - responses) / np.maximum(held, 1), 0, 1)
        gram = evidence.gram + old.gram * np.repeat(kept, np.diff(incidence.block))
        return Archive(
            incidence,
            Evidence(gram, evidence.pull + old.pull * kept[incidence.node]),
            kept * held + responses,
            plausible,
        )

    def without(self, keys: Ints, existed: Ints) -> "Archive":
        """Forget these links and nothing else. The old weights of those that `existed` are integrated out."""
        incidence, gram, pull = self.incidence, self.evidence.gram.copy(), self.evidence.pull.copy()
        for end in np.flatnonzero(np.isin(incidence.keys, existed)[incidence.pair]):
            node = incidence.node[end]
            first, last = incidence.start[node : node + 2]
            block = gram[incidence.block[node] : incidence.block[node + 1]].reshape(last - first, -1)
            if (own := (row := block[end - first].copy())[end - first]) > 0:
                pull[first:last] -= row * pull[end] / own
                block -= np.outer(row, row) / own
        rest = arrange(np.setdiff1d(incidence.keys, keys), len(self.responses))
        return Archive(
            rest,
            carry_over(incidence, Evidence(gram, pull), rest),
            self.responses,
            np.union1d(self.plausible, keys),
        )
