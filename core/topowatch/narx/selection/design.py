"""A dictionary on some frames, in the form that the compiled screens take."""

from functools import cached_property

import numpy as np

from topowatch.arrays import Bools, Floats
from topowatch.narx.engines.subsets import CACHED
from topowatch.narx.model.dictionary import Dictionary

MOST_TERMS = 60  # in one equation
_CONSTANT = 1e-12  # a column that varies by less than this share of its size
_GRAM_CELLS = 4_000_000


class Design:
    """Nodes that are fitted on the same frames share one."""

    def __init__(self, dictionary: Dictionary, rows: Bools) -> None:
        self.dictionary, self.rows = dictionary, rows
        self.columns, self.mean, self.norm = standardised(dictionary.columns.compress(rows, axis=1))
        self.varies = np.isfinite(self.norm)
        count = len(self.columns)
        self.gram = np.empty((min(count, max(_GRAM_CELLS // count, 2 * MOST_TERMS)), count))
        self.links = np.full((5, count), -1)
        self.links[:CACHED] = dictionary.links
        self.cost = np.where(self.varies, dictionary.cost, np.inf)

    @cached_property
    def spikiness(self) -> Floats:
        """Per column: near 1 if one frame holds all its variation, and near 0 if many share it."""
        found: Floats = ((self.columns**2) ** 2).sum(axis=1)
        return found


def standardised(values: Floats) -> tuple[Floats, Floats, Floats]:
    """Rows centred and of unit norm, with their means and norms. A constant row's norm is infinite."""
    mean = values.mean(axis=1)
    centred = values - mean[:, None]
    norm = np.sqrt(np.einsum("ij,ij->i", centred, centred))
    norm[norm <= _CONSTANT * np.abs(mean) * np.sqrt(values.shape[1])] = np.inf
    centred /= norm[:, None]
    return centred, mean, norm
