"""How today's grid differs from its case, and what measures it."""

from collections.abc import Sequence
from dataclasses import dataclass

from topowatch_sim.ac.events import Id
from topowatch_sim.ac.settings import Settings

Range = tuple[float, float]  # drawn uniformly, once for a run or for a device


@dataclass(frozen=True)
class Conditions:
    """Errors and scatters are standard deviations, as shares of the true value; for angles, in radians."""

    # The case is stale.
    load_level: Range = (0.6, 0.8)
    load_scatter: float = 0.1
    units_off: float = 0.25
    dispatch_scatter: float = 0.2
    setpoint_error: float = 0.01
    tap_steps: int = 4  # the most, of 0.625% each
    shunts_out: float = 0.5
    lines_out: int = 3  # fewer where that would cut a bus off
    infeed_deg: float = 1.0  # where there are several infeeds, each is up to this far from the angle 0
    model_error: float = 0.02
    q_limits: bool = True
    # It moves.
    drift: float = 0.01
    swing: float = 0.3
    off_nominal_hz: float = 0.02
    # PMUs: a share of the buses (None draws 10 to 20%), a number of them, or their ids.
    pmus: float | int | Sequence[Id] | None = None
    rate: float | None = None  # frames a second: 30, or 5 with no PMU, when it is only the simulation's step
    pmu_currents: float = 0.6
    pmu_bias: float = 0.003
    voltage_noise: float = 0.0003  # from frame to frame, and as much again of slow wander
    current_noise: float = 0.004
    # RTUs, at every bus.
    rtus: bool = True
    scan_s: Range = (2.0, 4.0)
    late_s: float = 0.5  # the most by which a stamp follows its scan
    rtu_flows: float = 0.85
    rtu_injections: float = 0.6
    rtu_bias: float = 0.01
    rtu_noise: float = 0.005
    dead_bands: float = 0.4  # the share of RTUs that have one. Half of them repeat a value, and half omit it
    status: bool = True
    # These buses stream nothing, and answer when asked: from their RTU, or with no RTUs from a recorder.
    dark: Sequence[Id] = ()

    @property
    def settings(self) -> Settings:
        """Those of the true grid."""
        return Settings(
            rate=self.rate or (5.0 if self.pmus == 0 and self.rtus else 30.0),
            response="circuits",
            model_error=self.model_error,
            load_error=0.0,
            drift=self.drift,
            drift_kind="walk",
            swing=self.swing,
            off_nominal_hz=self.off_nominal_hz,
            frequency_drift_hz=self.off_nominal_hz / 2,
            slack="distributed",
            q_limits=self.q_limits,
            islands="dead",
        )
