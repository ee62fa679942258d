"""An operating point as plain data, in the units that an operator reads."""

from typing import Any

import numpy as np

from topowatch.arrays import Bools
from topowatch.operating_point import OperatingPoint


def state_document(point: OperatingPoint) -> dict[str, Any]:
    """Buses and circuits are in the model's order. What is unknown, or has no meaning, is None."""
    network, grid = point.network, point.network.electrical
    assert grid is not None
    mva, live, nodes = grid.base_mva, point.energised, network.nodes
    magnitude, flow = np.abs(point.voltage), point.flow[:, 0]
    rating = np.full(len(flow), np.nan) if grid.rating is None else grid.rating
    # To first order, var|S| = (P^2 var P + Q^2 var Q) / |S|^2.
    angle = np.angle(flow)
    apparent_sd = np.hypot(np.cos(angle) * point.flow_sd[:, 0], np.sin(angle) * point.flow_sd[:, 1])
    lost = np.where(live, 0, np.nan_to_num(point.load.real).clip(min=0)) * mva
    return {
        "t": float(point.t),
        "load_lost_mw": float(lost.sum()),
        "buses": _rows(
            id=nodes,
            name=network.node_names,
            energised=_known(live, point.unsure_buses),
            v_mag_pu=magnitude,
            v_mag_sd_pu=point.voltage_sd[:, 0],
            v_mag_kv=magnitude * grid.base_kv,
            v_ang_deg=np.where(live, np.angle(point.voltage, deg=True), np.nan),
            v_ang_sd_deg=np.where(live, np.degrees(point.voltage_sd[:, 1]), np.nan),
            p_mw=np.where(live, point.injection.real, 0) * mva,
            q_mvar=np.where(live, point.injection.imag, 0) * mva,
            load_lost_mw=lost,
        ),
        "circuits": _rows(
            branch=network.branches,
            name=network.branch_names,
            source=[nodes[bus] for bus in network.source.tolist()],
            target=[nodes[bus] for bus in network.target.tolist()],
            closed=_known(point.status != 0, point.unsure_branches),
            p_mw=flow.real * mva,
            p_sd_mw=point.flow_sd[:, 0] * mva,
            q_mvar=flow.imag * mva,
            q_sd_mvar=point.flow_sd[:, 1] * mva,
            rating_mva=rating * mva,
            loading=np.abs(point.flow).max(axis=1) / rating,
            loading_sd=apparent_sd / rating,
        ),
        "sections": [
            {
                "bus": nodes[section.bus],
                "branches": [network.branches[branch] for branch in section.branches],
                "v_mag_pu": float(abs(section.voltage)),
                "v_ang_deg": float(np.angle(section.voltage, deg=True)) if section.voltage else None,
            }
            for section in point.sections
        ],
    }


def _known(flags: Bools, unsure: frozenset[int]) -> list[bool | None]:
    return [None if place in unsure else flag for place, flag in enumerate(flags.tolist())]


def _rows(**columns: Any) -> list[dict[str, Any]]:
    plain = (
        np.where(np.isfinite(column), column.astype(object), np.array(None)).tolist()
        if isinstance(column, np.ndarray)
        else column
        for column in columns.values()
    )
    return [dict(zip(columns, row, strict=True)) for row in zip(*plain, strict=True)]
