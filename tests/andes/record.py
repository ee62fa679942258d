"""Record events on ANDES's IEEE-39 case, with its machines, exciters, governors and stabilisers.

ANDES is GPL, so this is run by hand, in an environment of its own: see docs/simulator.md.
"""

import sys
from pathlib import Path

import andes
import numpy as np

RATE, FRAMES, EVENT_S = 30, 300, 1.99  # the event shows from frame 60
EVENTS = {
    "line_trip": ("Toggle", {"model": "Line", "dev": "Line_6", "t": EVENT_S}),
    "heavy_line_trip": ("Toggle", {"model": "Line", "dev": "Line_27", "t": EVENT_S}),
    "cleared_fault": ("Fault", {"bus": 16, "tf": EVENT_S, "tc": EVENT_S + 0.1, "xf": 0.02}),
    "generator_trip": ("Toggle", {"model": "SynGen", "dev": "GENROU_3", "t": EVENT_S}),
}


def start(*events):
    system = andes.load(andes.get_case("ieee39/ieee39_full.xlsx"), setup=False, no_output=True)
    system.Toggle.u.v[0] = 0  # the case's own event
    for model, parameters in events:
        system.add(model, dict(parameters))
    system.setup()
    assert system.PFlow.run()
    return system


def matpower(system):
    """The same grid, as an operator's model."""
    case = andes.io.matpower.system2mpc(system)
    tables = (
        f"mpc.{name} = [\n"
        + "".join(" ".join(map(repr, row)) + ";\n" for row in case[name].tolist())
        + "];\n"
        for name in ("bus", "gen", "branch")
    )
    return f"function mpc = andes39\nmpc.version = '2';\nmpc.baseMVA = {case['baseMVA']};\n" + "".join(tables)


def record(system):
    """The flows are the terms of ANDES's own network equations."""
    line, shunt, bus = system.Line, system.Shunt, system.Bus
    ends = np.array([bus.idx2uid(line.bus1.v), bus.idx2uid(line.bus2.v)]).T
    steps = {}

    def before_step(t, _):
        flow = np.array([line.a1.e + 1j * line.v1.e, line.a2.e + 1j * line.v2.e]).T
        injection = np.zeros(bus.n, complex)
        np.add.at(injection, ends, flow)
        np.add.at(injection, bus.idx2uid(shunt.bus.v), shunt.a.e + 1j * shunt.v.e)
        steps[max(float(t) - float(system.TDS.h), 0.0)] = bus.v.v * np.exp(1j * bus.a.v), injection, flow

    # The stability criterion would stop at the runaway rotor of a generator that has tripped.
    system.TDS.config.update(tf=FRAMES / RATE, tstep=1 / 240, no_tqdm=1, criteria=0)
    system.TDS.init()
    system.TDS.callpert = before_step
    assert system.TDS.run()
    times = np.array(list(steps))
    nearest = (steps[times[np.abs(times - frame / RATE).argmin()]] for frame in range(FRAMES))
    voltage, injection, flow = map(np.array, zip(*nearest, strict=True))
    return {
        "t": np.arange(FRAMES) / RATE,
        "nodes": list(map(str, bus.idx.v)),
        "voltage": voltage,
        "current": np.conj(injection / voltage),
        "ends": ends,
        "circuit_current": np.conj(flow / voltage[:, ends]),
        "opened": [str(row + 1) for row in np.flatnonzero(np.abs(flow[-1]).sum(axis=1) == 0)],
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    andes.config_logger(40)
    (folder / "andes39.m").write_text(matpower(start()))
    for name, event in EVENTS.items():
        np.savez(folder / f"{name}.npz", **record(start(event)))
