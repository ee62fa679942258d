"""The numbers and the units of a recording's columns."""

from collections.abc import Sequence

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.frames import Column, as_frames
from topowatch.options import Options


class Columns:
    """The columns of all of a recording's files, each checked and given a number when it first comes."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.numbers: dict[Column, int] = {}

    def number(self, columns: Sequence[Column]) -> Ints:
        if new := [column for column in dict.fromkeys(columns) if column not in self.numbers]:
            self.units(self.options.model.fields[0], new)
            self.numbers |= {column: number for number, column in enumerate(new, len(self.numbers))}
        return np.array([self.numbers[column] for column in columns], np.intp)

    def channels(self, numbers: Ints, name: str) -> Ints:
        model = self.options.model
        return numbers * len(model.fields) + model.fields.index(model.spellings[name])

    def units(self, name: str, columns: Sequence[Column]) -> Floats:
        """For each column, what one of the unit in this field's name is in the model's own."""
        model = self.options.model
        one = np.full(len(columns), np.nan if name in model.fields else 1.0)
        values = as_frames(self.options, 0, {name: one}, *zip(*columns, strict=True)).values
        return np.nan_to_num(values[model.fields.index(model.spellings[name]), :, 0], nan=1.0)
