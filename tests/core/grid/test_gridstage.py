"""A third party's simulation of the IEEE 68-bus grid, with no trip and many faulty channels."""

import numpy as np
import pandas as pd
import pytest

import topowatch
from topowatch.formats.networks import read_network

BUSES = [str(bus) for bus in range(1, 69)]


@pytest.fixture(scope="module")
def tables(shared_data):
    return {path.stem: pd.read_csv(path) for path in (shared_data / "gridstage68").glob("*.csv")}


def infer(tables, tmp_path, lines, *, injections=False):
    lines.to_csv(path := tmp_path / "lines.csv", index=False)
    size, angle = (tables[name].to_numpy()[:, 1:] for name in ("voltage_magnitude_pu", "voltage_angle_deg"))
    channels, keywords = (
        tables["current_channels"],
        {"model": "ac", "network": path, "t": np.arange(300) / 50},
    )
    if injections:
        tables["lines"].to_csv(tmp_path / "true.csv", index=False)
        true, voltage = read_network(tmp_path / "true.csv"), size * np.exp(1j * np.radians(angle))
        ends = np.array(true.nodes, int)[np.c_[true.source, true.target]] - 1
        matrix = np.zeros((68, 68), complex)
        np.add.at(matrix, (ends[:, :, None], ends[:, None, :]), true.electrical.admittance)
        power = voltage * np.conj(voltage @ matrix.T)
        fields = {"v_mag_pu": size, "v_ang_deg": angle, "p_pu": power.real, "q_pu": power.imag}
        return topowatch.infer(fields, nodes=BUSES, **keywords)
    buses, circuits = np.full((300, 68), np.nan), np.full((300, len(channels)), np.nan)
    fields = {
        "v_mag_pu": np.c_[size, circuits],
        "v_ang_deg": np.c_[angle, circuits],
        "i_mag_pu": np.c_[buses, tables["current_magnitude_pu"][channels.channel]],
        "i_ang_rad": np.c_[buses, tables["current_angle_rad"][channels.channel]],
    }
    nodes, branches = BUSES + channels.bus.tolist(), [None] * 68 + channels.line.tolist()
    return topowatch.infer(fields, nodes=nodes, branches=branches, **keywords)


def test_no_change_is_reported_and_only_faulty_channels_are(tables, tmp_path):
    lines, channels = tables["lines"], tables["current_channels"]
    document = infer(tables, tmp_path, lines).to_dict()
    faulty = channels[(channels.end == "to") | channels.line.isin(lines.line[~lines.tap.isin([0, 1])])]
    assert not document["changes"]
    named = {(suspect["node"], suspect["branch"]) for suspect in document["suspect_channels"]}
    wrong = {(str(bus), str(line)) for bus, line in zip(faulty.bus, faulty.line, strict=True)}
    assert named <= wrong
    # These are on transformers, where a tap or a voltage that is off explains the readings as well.
    assert wrong - named <= {("12", "21"), ("35", "52"), ("65", "82")}


@pytest.mark.parametrize("injections", [False, True])
@pytest.mark.parametrize("row", [5, 27])
@pytest.mark.slow
def test_a_line_removed_from_the_model_is_found(tables, tmp_path, row, injections):
    lines = tables["lines"]
    (change,) = infer(tables, tmp_path, lines.drop(row), injections=injections).changes
    assert change["kind"] == "added"
    assert {change["source"], change["target"]} == {str(lines.from_bus[row]), str(lines.to_bus[row])}


@pytest.mark.slow
def test_an_invented_line_is_found_open_or_else_marked_unseen(tables, tmp_path):
    lines = tables["lines"]
    lines = pd.concat([lines, lines[2:3].assign(line=87, from_bus=3, to_bus=16)])
    (change,) = infer(tables, tmp_path, lines, injections=True).changes
    assert (change["kind"], change["branch"]) == ("opened", "87")
    # With neither loads nor a meter of its own, nothing speaks of it.
    assert "87" in [entry["branch"] for entry in infer(tables, tmp_path, lines).to_dict()["unobservable"]]
