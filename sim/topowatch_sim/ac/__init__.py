"""A grid under a full AC power flow, seen through imperfect sensors.

The physics is written here afresh, so that a mistake in the library's cannot cancel itself.
"""

from topowatch_sim.ac.cases import Grid, load_case
from topowatch_sim.ac.draws import (
    DISTURBANCES,
    random_disturbance,
    random_failure,
    random_metered,
    random_trips,
)
from topowatch_sim.ac.events import (
    AddLine,
    Alter,
    Close,
    Event,
    Fault,
    GeneratorTrip,
    LoadStep,
    Open,
    Redispatch,
    SwitchShunt,
    TapStep,
)
from topowatch_sim.ac.flow import Collapse
from topowatch_sim.ac.scenario import AcScenario
from topowatch_sim.ac.sensors import FAILURES, SensorFailure
from topowatch_sim.ac.settings import Settings
from topowatch_sim.ac.simulation import Simulation, simulate, stream

__all__ = [
    "DISTURBANCES",
    "FAILURES",
    "AcScenario",
    "AddLine",
    "Alter",
    "Close",
    "Collapse",
    "Event",
    "Fault",
    "GeneratorTrip",
    "Grid",
    "LoadStep",
    "Open",
    "Redispatch",
    "SensorFailure",
    "Settings",
    "Simulation",
    "SwitchShunt",
    "TapStep",
    "load_case",
    "random_disturbance",
    "random_failure",
    "random_metered",
    "random_trips",
    "simulate",
    "stream",
]
