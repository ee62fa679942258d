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
    Blackout,
    Close,
    Event,
    Fault,
    GeneratorTrip,
    Join,
    LoadLevel,
    LoadStep,
    Open,
    OpenEnd,
    Redispatch,
    Split,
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
    "Blackout",
    "Close",
    "Collapse",
    "Event",
    "Fault",
    "GeneratorTrip",
    "Grid",
    "Join",
    "LoadLevel",
    "LoadStep",
    "Open",
    "OpenEnd",
    "Redispatch",
    "SensorFailure",
    "Settings",
    "Simulation",
    "Split",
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
