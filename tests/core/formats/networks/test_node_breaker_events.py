"""A breaker is opened in a CGMES model, and the readings come from pypowsybl's power flow."""

import numpy as np
import pandas as pd
import pytest

import topowatch

pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("ignore:Column .* is deprecated")]


def readings(powsybl, model, places):
    """What RTUs at the busbar sections read: the voltage, and the flows of the circuits in `places`."""
    assert powsybl.loadflow.run_ac(model)[0].status.name == "CONVERGED"
    bars, flows = model.get_busbar_sections().dropna(subset="v"), model.get_branches().fillna(0)
    rows = [{"node": bar, "v_mag_kv": kv} for bar, kv in bars.v.items()]
    for (branch, side), bar in places.items():
        p, q = flows.loc[branch, [f"p{side}", f"q{side}"]]
        rows.append({"node": bar, "branch": branch, "p_mw": p, "q_mvar": q})
    return pd.DataFrame(rows)


def recording(powsybl, path, names, seed=0):
    """The switches with these names open at 20 s. Also gives their ids, by name."""
    model, rng = powsybl.network.load(path), np.random.default_rng(seed)
    bar_of = {row.bus_id: id for id, row in model.get_busbar_sections().iterrows() if row.bus_id}
    places = {
        (id, side): bar_of[row[f"bus{side}_id"]]
        for id, row in model.get_branches().iterrows()
        for side in "12"
        if row[f"bus{side}_id"] in bar_of and rng.random() < 0.85
    }
    ids = {name: id for id, name in model.get_switches().name.items()}
    before = readings(powsybl, model, places)
    for name in names:
        model.update_switches(id=ids[name], open=True)
    after = readings(powsybl, model, places)
    table = pd.concat([(before if t < 20 else after).assign(t=float(t)) for t in range(0, 40, 2)])
    channel = table.groupby(["node", "branch"], dropna=False).ngroup().to_numpy()
    for column, bias, noise in (("v_mag_kv", 0.003, 0.001), ("p_mw", 0.01, 0.005), ("q_mvar", 0.01, 0.005)):
        table[column] *= 1 + rng.normal(0, bias, len(before))[channel] + rng.normal(0, noise, len(table))
    return table, ids


def named(change):
    return {one["branch"] for one in (change, *change["alternatives"])}


@pytest.mark.parametrize(
    "names",
    [[], ["FT50_BAC130-S"], ["FT43_BAC400-S"], ["CT11_CL3-S"]],
    ids=lambda names: "".join(names) or "quiet",
)
def test_the_change_names_the_coupler_or_breaker(shared_data, names):
    path = shared_data / "cgmes" / "svedala.zip"
    table, ids = recording(pytest.importorskip("pypowsybl"), path, names)
    found = topowatch.infer(table, model="ac", network=path).to_dict()
    assert len(found["changes"]) == len(names) and not found["suspect_channels"] + found["suspect_devices"]
    for change, name in zip(found["changes"], names, strict=True):
        assert change["kind"] == "opened" and change["probability"] > 0.9 and ids[name] in named(change)
