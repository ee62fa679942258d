"""Operating points come from PYPOWER, and PYPOWER must solve what is written back to them."""

import re
from dataclasses import replace

import numpy as np
import pytest
from pypower.api import case14, case30, case118, ppoption, runpf

from topowatch.formats.networks import read_network
from topowatch.formats.results.matpower_case import corrected_case
from topowatch.operating_point import OperatingPoint, Section
from topowatch.state import state_document
from topowatch.tracking.packing import pack, unpack


def solved(case):
    result, converged = runpf(case, ppoption(VERBOSE=0, OUT_ALL=0))
    assert converged
    return result


def parsed(text):
    tables = re.findall(r"mpc\.(\w+) = \[(.*?)\]", text, re.DOTALL)
    case = {name: np.loadtxt(rows.split("\n"), comments=";", ndmin=2) for name, rows in tables}
    return case | {"version": "2", "baseMVA": float(re.search(r"baseMVA = (.*);", text)[1])}


def flows(result):
    return np.ascontiguousarray(result["branch"][:, 13:17]).view(complex)


def point_of(network, today):
    """A bus that `today` has beyond the model's is a section of the bus whose branches it took."""
    result, count, mva = solved(today), len(network.nodes), today["baseMVA"]
    bus, branch = result["bus"], result["branch"]
    live = bus[:, 1] != 4
    voltage = live * bus[:, 7] * np.exp(1j * np.radians(bus[:, 8]))
    load = (bus[:, 2] + 1j * bus[:, 3]) / mva
    injection = -load * live
    for number, p, q in result["gen"][:, :3]:
        injection[bus[:, 0] == number] += (p + 1j * q) / mva
    sections = []
    for extra in range(count, len(bus)):
        moved, end = np.nonzero(branch[:, :2] == bus[extra, 0])
        origin = (network.source, network.target)[end[0]][moved[0]]
        sections.append(Section(origin, moved, voltage[extra], injection[extra]))
        injection[origin] += injection[extra]
        load[origin] += load[extra]
    return OperatingPoint(
        network,
        12.5,
        live[:count],
        voltage[:count],
        np.tile([0.001, 0.002], (count, 1)),
        injection[:count],
        load[:count],
        (bus[:count, 4] + 1j * bus[:count, 5]) / mva,
        branch[:, 10] / (branch[:, 2] + 1j * branch[:, 3]) / network.electrical.series,
        np.where(branch[:, 8] == 0, 1, branch[:, 8]) * np.exp(1j * np.radians(branch[:, 9])),
        flows(result) / mva,
        np.tile([0.01, 0.02], (len(branch), 1)),
        tuple(sections),
    )


@pytest.fixture
def round_trip(tmp_path):
    def check(point, within_mw=1e-4):
        text = corrected_case(point)
        case = parsed(text)
        assert np.abs(flows(solved(case)) - point.flow * case["baseMVA"]).max() < within_mw
        (tmp_path / "now.m").write_text(text)
        return case, read_network(tmp_path / "now.m")

    return check


def test_a_stale_case_becomes_todays(round_trip):
    model, today = case118(), case118()
    today["bus"][:, 2:4] *= np.random.default_rng(0).uniform(0.6, 0.8, (118, 1))
    today["gen"][:, 1] *= 0.7
    today["gen"][4, 7], today["bus"][9, 1] = 0, 1
    today["bus"][[4, 33], 5] = 0
    today["branch"][[37, 66], 10], today["branch"][7, 8:10], today["branch"][20, 3] = 0, (1.01, 2), 0.02
    case, network = round_trip(point_of(read_network(model), today))
    np.testing.assert_allclose(case["bus"][:, :7], today["bus"][:, :7], atol=1e-6)
    assert np.allclose(case["branch"], today["branch"])
    assert np.allclose(case["gen"][:, 1], solved(today)["gen"][:, 1])
    assert np.allclose(case["gen"][:, 3:], today["gen"][:, 3:])
    assert np.array_equal(case["gencost"], model["gencost"])
    assert np.flatnonzero(~network.in_service).tolist() == [37, 66]


def test_a_dead_bus_is_isolated_and_each_live_island_has_a_slack(round_trip):
    today = case118()
    today["branch"][[132, 183], 10] = 0  # these cut off 86 with the unit at 87, and 117
    today["bus"][[86, 116], 1] = 3, 4
    point = point_of(read_network(case118()), today)
    case, _ = round_trip(point)
    assert case["bus"][case["bus"][:, 1] > 2, :2].tolist() == [[69, 3], [87, 3], [117, 4]]
    state = state_document(point)
    assert state["load_lost_mw"] == state["buses"][116]["load_lost_mw"] == 20
    assert [state["buses"][116][key] for key in ("energised", "v_mag_pu", "v_ang_deg")] == [False, 0, None]


@pytest.mark.parametrize("with_unit", [False, True])
def test_a_split_is_an_extra_bus(round_trip, with_unit):
    today = case118()
    today["bus"] = np.r_[today["bus"], today["bus"][[48]]]
    today["bus"][-1, 0], today["bus"][[48, -1], 2:4] = 119, today["bus"][48, 2:4] / 2
    ends = today["branch"][65:69, :2]
    ends[ends == 49] = 119
    today["bus"][48 if with_unit else -1, 1] = 1
    today["gen"][today["gen"][:, 0] == 49, 0] = 119 if with_unit else 49
    point = point_of(read_network(case118()), today)
    case, network = round_trip(point)
    assert np.allclose(case["bus"][:, :4], today["bus"][:, :4])
    assert np.array_equal(case["branch"][:, :2], today["branch"][:, :2])
    assert network.nodes[-1] == "49-split"
    assert state_document(point)["sections"][0]["branches"] == ["66", "67", "68", "69"]


def test_units_at_one_bus_share_its_output_and_a_spare_starts_when_it_must(round_trip):
    model = case14()
    model["gen"] = np.r_[model["gen"], model["gen"][[1, 1]]]
    model["gen"][5, 1], model["gen"][6, 7] = 10, 0
    model["gen"][[1, 5, 6], 8] = 50
    for output, shares in ((75, [60, 15, 0]), (120, [40, 40, 40])):
        today = case14()
        today["gen"][1, 1] = output
        case, _ = round_trip(point_of(read_network(model), today))
        assert case["gen"][[1, 5, 6], 1] == pytest.approx(shares)
        assert case["gen"][6, 7] == (output > 100)


def test_ids_that_are_not_numbers_come_back_and_a_model_needs_no_generators(round_trip):
    network = read_network(case14())
    bare = replace(network.electrical, generators=None, case_tables=None, slack=np.zeros(14, bool))
    nodes = ["0", "O'Hare", "};system('x');%", "007", *network.nodes[4:]]
    names = ["two\nlines", *[None] * 13]
    lines = [f"line-{row}" for row in range(20)]
    network = replace(network, nodes=nodes, node_names=names, branches=lines, electrical=bare)
    case, back = round_trip(point_of(network, case14()))
    assert case["bus"][:5, 0].tolist() == [15, 16, 17, 18, 5] and len(case["gen"]) == 1
    assert (back.nodes, back.branches, back.node_names[0]) == (nodes, lines, "two lines")


def test_unequal_legs_and_a_line_open_at_one_end_become_shunts():
    today = case14()
    today["branch"][0, 10] = 0
    today["bus"][0, 5], today["bus"][3, 4:6] = 5, (1, -20)
    point = point_of(read_network(case14()), today)
    grid, squared = point.network.electrical, np.abs(point.voltage) ** 2
    # The same grid, in which the shunts belong to the open line 1-2 and to the transformer 4-7.
    grid.shunt_source[7] = (0.01 - 0.2j) * abs(grid.tap[7]) ** 2
    point.flow[[0, 7], 0] += (point.shunt.conj() * squared)[[0, 3]]
    point.shunt[[0, 3]] = 0
    assert np.allclose(solved(parsed(corrected_case(point)))["bus"][:, :9], solved(today)["bus"][:, :9])


def test_two_units_across_a_closed_switch_do_not_both_hold_the_voltage(round_trip):
    model, today = case14(), case14()
    model["branch"][2, 2:5], today["branch"][2, 2:5] = 0, (0, 1e-7, 0)
    today["bus"][2, 1] = 1
    case, network = round_trip(point_of(read_network(model), today), within_mw=0.01)
    assert case["bus"][:3, 1].tolist() == [3, 2, 1] and network.electrical.switch[2]


def test_the_state_has_flows_at_the_source_and_loading_at_the_worse_end():
    model = case30()
    model["branch"][1:3, 5] = 0, 9900
    point = point_of(read_network(model), model)
    state, result = state_document(point), solved(model)
    assert unpack(pack(state)) == state and state["t"] == 12.5
    assert [bus["v_ang_deg"] for bus in state["buses"]] == pytest.approx(result["bus"][:, 8])
    assert state["buses"][0]["v_ang_sd_deg"] == pytest.approx(np.degrees(0.002))
    worst = state["circuits"][9]
    assert (worst["branch"], worst["source"], worst["target"], worst["p_sd_mw"]) == ("10", "6", "8", 1)
    assert complex(worst["p_mw"], worst["q_mvar"]) == pytest.approx(flows(result)[9, 0])
    assert worst["loading"] == pytest.approx(np.abs(flows(result)[9]).max() / 32) and worst["loading"] > 1
    assert (
        1 / 32 < worst["loading_sd"] < 2 / 32
        and state["circuits"][1]["loading"] is state["circuits"][2]["loading"] is None
    )
