"""Steps of uneven length, for a node that relaxes at a rate r toward what its terms make of it.

A step of s periods covers the share 1 - exp(-r s) of the way,
so it changes `gain` times as much as one period.
"""

import numpy as np

from topowatch.arrays import Floats


def gain(steps: Floats, rate: float) -> Floats:
    found: Floats = np.expm1(-rate * steps) / np.expm1(-rate)
    return found


def after_one_period(before: Floats, now: Floats, steps: Floats, rate: float) -> Floats:
    """The value that would have been read one period after `before`."""
    return before + (now - before) / gain(steps, rate)
