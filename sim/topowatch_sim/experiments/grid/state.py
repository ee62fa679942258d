"""How near the estimated flows, and those of the corrected case, are to the truth."""

import re

import numpy as np
from pypower.idx_brch import PF
from pypower.ppoption import ppoption
from pypower.runpf import runpf

from topowatch.arrays import Floats
from topowatch.export import as_matpower
from topowatch_sim.experiments.grid.counts import Counts, Run

_Z_90 = 1.645


def state_counts(run: Run) -> Counts:
    """Over the circuits that are closed, of P at the source."""
    truth = run.answers[-1].truth
    closed = truth.topology.grid.closed
    true = truth.flow_mva[closed, 0].real
    circuits = run.estimate.state()["circuits"]
    p_mw, sd = (np.array([one[key] for one in circuits], float)[closed] for key in ("p_mw", "p_sd_mw"))
    solved = _solved(as_matpower(run.estimate).decode())
    return {
        "flow_error_mw": (np.abs(p_mw - true).sum(), len(true)),
        "covered": (np.sum(np.abs(p_mw - true) <= _Z_90 * sd), len(true)),
        "case_solved": (solved is not None, 1),
        "case_error_mw": (0, 0) if solved is None else (np.abs(solved[closed] - true).sum(), len(true)),
    }


def _solved(text: str) -> Floats | None:
    """PYPOWER's flows for a MATPOWER file, which is read here without the library's reader."""
    tables = re.findall(r"mpc\.(baseMVA|bus|gen|branch) = \[?((?<=\[)[^\]]*|[^;]*)", text)
    case = {name: np.loadtxt(cells.replace(";", "").splitlines(), ndmin=2) for name, cells in tables}
    result, converged = runpf(
        case | {"baseMVA": case["baseMVA"].item(), "version": "2"}, ppoption(VERBOSE=0, OUT_ALL=0)
    )
    return result["branch"][:, PF] if converged else None
