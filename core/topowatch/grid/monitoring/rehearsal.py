"""A small outage that takes the estimator through all of its compiled code."""

import numpy as np

from topowatch.frames import Column
from topowatch.grid.measurements.channels import V_ANG, V_MAG, P
from topowatch.models import MODELS
from topowatch.network import Electrical, Network
from topowatch.options import Options
from topowatch.tracking.estimator import Readings, Scans


def small_outage() -> tuple[Options, Readings]:
    nodes, frames, fields = ["a", "b", "c"], 60, len(MODELS["ac"].fields)
    zeros, unknown, first = np.zeros(3, complex), np.full(3, np.nan), np.arange(3) == 0
    branches = zeros - 10j, zeros, zeros, zeros + 1, np.zeros(3, bool)
    electrical = Electrical(100, 50, *branches, unknown, zeros, 1j * unknown, zeros, unknown, first)
    names: list[str | None] = [None] * 3
    ring = np.arange(3), np.array([1, 2, 0])
    network = Network(nodes, names, nodes, names, *ring, np.ones(3, bool), unknown, electrical)
    t, angle = np.arange(frames, dtype=float), np.array([0.0, -0.05, -0.1])
    flows = 10 * np.sin(angle - np.roll(angle, -1))[:, None] * ((t < 45) | ~first[:, None])
    values, scanned = np.full((fields, 3, frames), np.nan), np.full((fields, 1, 2), np.nan)
    values[V_MAG], values[V_ANG], values[P], scanned[V_MAG] = (
        1.0,
        angle[:, None],
        flows - np.roll(flows, 1, axis=0),
        1.0,
    )
    scans = Scans([Column("a", None, "rtu")], t[None, :2].copy(), scanned, 1.0, 0.0)
    readings = Readings(
        nodes, list(map(Column, nodes)), t, t, 0 * t, values, np.zeros((3, frames), bool), scans=scans
    )
    return Options(MODELS["ac"], network=network), readings
