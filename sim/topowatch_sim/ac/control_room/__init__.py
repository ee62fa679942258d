"""A grid as a control room sees it: a stale case, a few PMUs, slow RTUs, and devices that may lie."""

from topowatch_sim.ac.control_room import delivery, draws
from topowatch_sim.ac.control_room.conditions import Conditions
from topowatch_sim.ac.control_room.day import day
from topowatch_sim.ac.control_room.forgery import FORGERIES, FalseStatus, Forge
from topowatch_sim.ac.control_room.room import ControlRoom
from topowatch_sim.ac.control_room.telemetry import Message, Telemetry, Truth, play

__all__ = [
    "FORGERIES",
    "Conditions",
    "ControlRoom",
    "FalseStatus",
    "Forge",
    "Message",
    "Telemetry",
    "Truth",
    "day",
    "delivery",
    "draws",
    "play",
]
