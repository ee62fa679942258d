"""How a simulated grid and its sensors depart from the model."""

from dataclasses import dataclass
from typing import Literal, get_args, get_type_hints


@dataclass(frozen=True)
class Settings:
    """Errors are standard deviations, as shares of the true value; those of angles are in radians."""

    rate: float = 30.0  # frames a second
    # The sensors.
    response: Literal["current", "power", "circuits"] = "current"
    bias: float = 0.003
    noise: float = 0.001
    lag_one: float = 0.0  # the noise's correlation from frame to frame
    floor_pu: float = 0.01  # every current also has the noise of one of this size
    # The grid.
    model_error: float = 0.02  # on each branch's resistance, reactance and charging
    load_error: float = 0.05
    drift: float = 0.01
    drift_kind: Literal["step", "walk", "independent"] = "step"
    variation: float = 0.0  # of every load and generator, drawn anew in each frame
    swing: float = 0.0  # the power that swings after an event, as a share of the power that it moved
    off_nominal_hz: float = 0.0
    frequency_drift_hz: float = 0.0
    slack: Literal["single", "distributed"] = "single"
    q_limits: bool = False
    islands: Literal["live", "dead"] = "live"  # an island with no generation dies either way

    def __post_init__(self) -> None:
        for name, kind in _TYPES.items():
            if (choices := get_args(kind)) and getattr(self, name) not in choices:
                raise ValueError(f"{name} is {getattr(self, name)!r}; choose one of {', '.join(choices)}")


_TYPES = get_type_hints(Settings)
