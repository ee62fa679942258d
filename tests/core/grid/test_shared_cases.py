"""Other people's recordings of a control room's conditions."""

import pytest

import topowatch
from topowatch_sim.experiments import grid


@pytest.fixture
def infer(shared_cases):
    def run(name, readings="readings.csv.gz", model=None):
        folder = shared_cases / name
        return topowatch.infer(folder / readings, model="ac", network=folder / model if model else "ieee118")

    return run


def named(change):
    return {one["branch"] for one in (change, *change["alternatives"])}


@pytest.mark.parametrize(
    "case", [("stale-case", "readings.csv.gz", "model.m"), ("closed-couplers", "quiet.csv", "net.json")]
)
def test_a_quiet_grid_raises_nothing(infer, case):
    assert not infer(*case).events


def test_a_case_that_is_far_from_today_is_said_to_be(infer):
    assert [warning["code"] for warning in infer("stale-case", model="model.m").warnings] == ["stale_case"]


def test_an_open_tie_between_infeeds_is_named_alone(infer):
    estimate = infer("two-infeeds", model="model.m")
    assert [named(change) for change in estimate.changes] == [{"43"}]
    assert not estimate.de_energised


def test_a_restored_bus_is_live_and_its_circuit_cleared(infer):
    estimate = infer("restored-bus")
    assert [(e["type"], e.get("cause")) for e in estimate.events if e.get("branch") == "154"] == [
        ("change", None),
        ("cleared", "restored"),
    ]
    assert estimate.de_energised == [str(bus) for bus in range(103, 113)]
    assert estimate.to_dict()["islands"] == [estimate.de_energised]


def test_a_hidden_trip_is_found_with_its_liar(infer):
    estimate = infer("hidden-trip")
    assert [named(change) for change in estimate.changes] == [{"66", "67"}]
    assert [(one["node"], one["reason"]) for one in estimate.suspect_devices] == [("49", "forged")]
    assert not estimate.to_dict()["suspect_channels"]


def test_a_bus_split_is_no_line(infer):
    (change,) = infer("bus-split").changes
    assert (change["kind"], change["source"]) == ("split", "37")
    assert {"48", "50", "51"} in map(set, change["sections"])


def test_rtus_alone_dispute_a_false_status(infer):
    estimate = infer("scada-only")
    assert {change["branch"]: change["reported"] for change in estimate.changes} == {"17": False, "49": True}
    assert {(one["branch"], one["reported"]) for one in estimate.disputed} == {("17", "closed")}
    for change in estimate.changes:
        telling = change["evidence"]["readings"][0]
        assert (
            abs(telling["measured"] - telling["if_changed"])
            < abs(telling["measured"] - telling["if_unchanged"]) / 5
        )
        assert 0.1 < abs(change["across"]["angle_deg"]) < 10
    flows = {circuit["branch"]: circuit["p_mw"] for circuit in estimate.state()["circuits"]}
    assert flows["17"] == flows["49"] == 0


def test_a_rival_whose_fit_is_slow_to_start_is_not_given_up(shared_cases):
    case = str(shared_cases / "stale-case" / "model.m")
    assert grid.measure("start", [20014], case)["any_wrong"] == 0
