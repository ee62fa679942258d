"""A scenario as a file."""

import csv
import math
from typing import TextIO

import numpy as np

from topowatch_sim.scenarios import Scenario


def write_long_csv(scenario: Scenario, file: TextIO) -> None:
    """A row for each frame and node. `t` is the frame's number, and a missing value is an empty cell."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["t", "node", *scenario.fields])
    for t, frame in enumerate(np.stack(list(scenario.fields.values()), axis=2)):
        writer.writerows(
            [t, node, *("" if math.isnan(value) else value for value in values)]
            for node, values in zip(scenario.nodes, frame.tolist(), strict=True)
        )
