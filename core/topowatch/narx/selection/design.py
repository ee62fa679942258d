"""A dictionary on a sample, in the form that the compiled screens take."""

from functools import cached_property

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.narx.engines.subsets import CACHED
from topowatch.narx.model.dictionary import Dictionary
from topowatch.narx.model.sample import Sample, standardised

MOST_TERMS = 60  # in one equation
_GRAM_CELLS = 4_000_000
_START_ROWS = 600  # are enough to find a start


class Design:
    """Nodes that are fitted on the same frames share one. Rows of its Gram matrix are filled on demand."""

    def __init__(self, dictionary: Dictionary, sample: Sample) -> None:
        self.dictionary = dictionary
        self.columns, self.mean, self.norm = sample.standardised(dictionary.parts)
        self.varies = np.isfinite(self.norm)
        count = len(self.columns)
        self.gram = np.empty((min(count, max(_GRAM_CELLS // count, 2 * MOST_TERMS)), count))
        self.links = np.full((5, count), -1)
        self.links[:CACHED] = dictionary.links
        self.cost = np.where(self.varies, dictionary.cost, np.inf)

    @cached_property
    def linear(self) -> Floats:
        """The columns of the dictionary's `filters`, in that order and `thinned`."""
        filters = self.dictionary.filters
        return self.thinned(self.columns, filters[filters >= 0])

    @staticmethod
    def thinned(columns: Floats, which: Ints | list[int]) -> Floats:
        """Some standardised columns, on as few rows as a start needs."""
        step = -(-columns.shape[1] // _START_ROWS)
        return standardised(columns[which, ::step]) if step > 1 else columns[which]

    def fill_gram(self) -> None:
        """One matrix product is many times faster than its rows one by one, where most will be needed."""
        if len(self.gram) == len(self.columns) and self.links[CACHED].min() < 0:
            np.matmul(self.columns, self.columns.T, out=self.gram)
            self.links[CACHED] = np.arange(len(self.columns))
