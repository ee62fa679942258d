"""How a posterior that was learned from the data alone differs from the user's model."""

from topowatch.options import Options
from topowatch.posterior import Finding, Posterior
from topowatch.tracking.estimator import Readings, Shift


def differences(
    options: Options, posterior: Posterior, shifts: list[Shift], readings: Readings
) -> list[Finding]:
    raise NotImplementedError
