"""Tables of results."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from topowatch.arrays import Floats


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def mean_sd(values: Sequence[float] | Floats, digits: int = 1) -> str:
    spread = f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{spread}"


def figure(value: float, form: str) -> str:
    """A number, or a dash where there was nothing to measure."""
    return "-" if math.isnan(value) else format(value, form)
