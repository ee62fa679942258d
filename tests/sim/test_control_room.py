from collections import Counter

import numpy as np
import pytest
from pypower.api import ppoption, runpf

from topowatch_sim import ac
from topowatch_sim.ac.control_room import ControlRoom, FalseStatus, Forge, day, delivery, draws

STILL = {"drift": 0, "swing": 0, "off_nominal_hz": 0}


def rows(telemetry, device, branch=None, after=0.0):
    table = telemetry.table()
    own = table["branch"].isna() if branch is None else table["branch"] == branch
    return table[(table["device"] == device) & own & (table["t"] >= after)]


def by_pypower(room):
    """The flows of today's grid at its true injections, with every section as a bus of its own."""
    grid, power = room.plant.grid, room.plant.flow.power(room.plant.voltage) * 100
    bus = np.tile([0, 1, 0, 0, 0, 0, 1, 1, 0, 100, 1, 2, 0.0], (len(power), 1))
    bus[:, 0], bus[:, 1] = (
        np.arange(len(bus)) + 1,
        np.where(grid.slack, 3, np.where(room.plant.flow.live, 1, 4)),
    )
    bus[:, 2:6] = np.c_[-power.real, -power.imag, 100 * grid.shunt.real, 100 * grid.shunt.imag]
    bus[:, 7] = np.abs(room.plant.voltage).round(1)
    bus[:, 8] = np.angle(room.plant.voltage, deg=True).round()
    gen, slack = np.zeros((1, 21)), grid.slack.argmax()
    gen[0, :8] = slack + 1, 0, 0, 999, -999, abs(room.plant.voltage[slack]), 100, 1
    branch = np.zeros((len(grid.tap), 13))
    branch[:, :5] = np.c_[
        grid.source + 1, grid.target + 1, grid.impedance.real, grid.impedance.imag, 2 * grid.legs[:, 0].imag
    ]
    branch[:, 8], branch[:, 10] = np.abs(grid.tap), grid.closed
    case = {"version": "2", "baseMVA": 100.0, "bus": bus, "gen": gen, "branch": branch}
    result, converged = runpf(case, ppoption(VERBOSE=0, OUT_ALL=0))
    assert converged
    return result["branch"][:, [13, 15]] + 1j * result["branch"][:, [14, 16]]


def test_the_true_flows_are_pypowers_with_a_split_and_an_open_end():
    room = ControlRoom(seed=1, **STILL)
    split = draws.split(room, 0)
    line = next(one for one in ("96", "38") if room.plant.grid.closed[room.model.branch(one)])
    source = room.model.ends(room.model.branch(line))[0]
    truth = room.run(0.1, [split, ac.OpenEnd(0, line, source)]).truth()
    assert truth.flow_mva == pytest.approx(by_pypower(room), abs=1e-3)
    at_open_end, charging = truth.flow_mva[room.model.branch(line)]
    assert abs(at_open_end) < 1e-4 and charging.imag < -10
    changes = {change["branch"]: change for change in truth.changes}
    assert changes[line]["open_at"] == source
    assert changes[None]["sections"][1] == split.branches and changes[None]["mva"] >= 20
    undone = room.run(0.1, [ac.Join(room.frame, split.bus), ac.Close(room.frame, line)])
    assert [change["kind"] for change in undone.changes] == ["opened"] * 3
    assert undone.truth().flow_mva == pytest.approx(ControlRoom(seed=1, **STILL).flow_mva, abs=1e-3)


def test_today_differs_from_the_case_as_the_conditions_say():
    rooms = [ControlRoom(seed=seed) for seed in range(6)]
    model, today = rooms[0].model, [room.plant.grid for room in rooms]
    units, shunts = np.flatnonzero(model.setpoint > 0), np.flatnonzero(model.shunt)
    assert all(0.55 < grid.load.real.sum() / model.load.real.sum() < 0.85 for grid in today)
    assert np.mean([np.isnan(grid.setpoint[units]) for grid in today]) == pytest.approx(0.25, abs=0.02)
    assert np.mean([grid.shunt[shunts] == 0 for grid in today]) == pytest.approx(0.5, abs=0.15)
    assert max(np.abs(grid.tap / model.tap - 1).max() for grid in today) == pytest.approx(0.025)
    assert all((~grid.closed).sum() == 3 for grid in today)
    for room, grid in zip(rooms, today, strict=True):
        given = (room.plant.flow.power(room.plant.voltage) + grid.load).imag
        held = np.isfinite(grid.setpoint) & ~grid.slack
        assert given[held] == pytest.approx(given.clip(*grid.q_range.T)[held], abs=1e-6)
        assert (held & ~room.plant.flow.held).any()


def test_devices_have_their_own_places_times_and_errors():
    room = ControlRoom(seed=2, pmus=0.15, dead_bands=0, **STILL)
    telemetry = room.run(12)
    table, flows = telemetry.table(), telemetry.truth().flow_mva / 100
    pmus = {device[3:] for device in telemetry.pmus.devices}
    assert len(pmus) == 18 and pmus >= {
        room.model.buses[bus] for bus in np.flatnonzero(room.model.base_kv == 345)
    }
    scans = table[table["device"].str.startswith("rtu") & table["branch"].isna()]
    steps = scans.groupby("device")["t"].diff().dropna()
    assert scans["device"].nunique() == 118 and 1.8 < steps.min() < 2.2 and 3.8 < steps.max() < 4.2
    assert scans["v_ang_rad"].isna().all() and scans["p_pu"].notna().mean() == pytest.approx(0.6, abs=0.12)
    ends = table[table["closed"].notna()]
    branch = ends["branch"].astype(int).to_numpy() - 1
    true = flows[branch, (room.model.target[branch] == ends["node"].astype(int) - 1).astype(int)].real
    assert ends["p_pu"].notna().mean() == pytest.approx(0.85, abs=0.06)
    assert (ends["p_pu"] / true - 1)[np.abs(true) > 0.3].std() == pytest.approx(0.0112, rel=0.25)
    assert (ends["closed"] == room.plant.grid.closed[branch]).all()
    assert sum(len(message.nodes) for message in telemetry.messages()) == len(table)


def test_the_grid_and_its_rtus_do_not_depend_on_the_pmus():
    alone, beside = (ControlRoom(seed=3, pmus=pmus, rate=10).run(5) for pmus in (0, 0.2))
    assert np.array_equal(alone.scans.values, beside.scans.values, equal_nan=True)


def test_a_dead_band_repeats_or_omits_values_but_lets_a_trip_through():
    room = ControlRoom(seed=4, pmus=0, dead_bands=1.0, rtu_flows=1.0)
    (trip,) = draws.trips(room, room.at(10), least_mva=50)
    telemetry = room.run(16, [trip])
    voltages = telemetry.scans.values[0, telemetry.rtus.end[telemetry.scans.column] < 0]
    assert 0.1 < np.isnan(voltages).mean() < 0.5
    for bus in draws.ends(room, [trip.branch]):
        last = rows(telemetry, f"rtu{bus}", trip.branch).ffill().iloc[-1]
        assert last["closed"] == 0 and abs(last["p_pu"]) < 0.005


@pytest.mark.parametrize("how", ["silent", "hold", "replay", "flow"])
@pytest.mark.parametrize("start_s", [0, 5])
def test_false_devices_hide_a_trip_until_they_are_taken_back(how, start_s):
    room = ControlRoom("ieee39", seed=5, pmus=1.0, pmu_currents=1.0, rtu_flows=1.0, dead_bands=0, rate=5)
    (trip,) = draws.trips(room, room.at(start_s), least_mva=100)
    forge = draws.hiding(room, [trip], how, until=room.at(15))
    before, bus = room.flow_mva[room.model.branch(trip.branch), 0] / 100, forge.buses[0]
    telemetry = room.run(15, [trip, forge])
    rtu, pmu = (rows(telemetry, kind + bus, trip.branch, start_s + 0.5) for kind in ("rtu", "pmu"))
    assert telemetry.truth().liars == {kind + one: how for one in forge.buses for kind in ("pmu", "rtu")}
    if how == "silent":
        assert rtu.empty and pmu.empty and not telemetry.truth().false_status
    else:
        assert (rtu["closed"] == 1).all() and (bus, trip.branch) in telemetry.truth().false_status
        assert rtu["p_pu"].to_numpy() == pytest.approx(before.real, abs=0.2 * abs(before))
        assert pmu["i_mag_pu"].to_numpy() == pytest.approx(abs(before), rel=0.25)
        assert (pmu["i_mag_pu"].nunique() == 1) == (rtu["p_pu"].nunique() == 1) == (how == "hold")
    honest = room.run(5)
    assert not honest.truth().liars and (rows(honest, f"rtu{bus}", trip.branch)["closed"] == 0).all()


def test_a_faked_trip_and_a_false_status_leave_the_grid_as_it_is():
    room = ControlRoom(seed=6, pmus=0, lines_out=0, rtu_flows=1.0, dead_bands=0)
    telemetry = room.run(5, [Forge(0, ["8"], "flow", fake=["37"]), FalseStatus(0, "1", False, bus="2")])
    assert not telemetry.changes and telemetry.truth().false_status == {("8", "37"), ("2", "1")}
    assert rows(telemetry, "rtu8", "37")["p_pu"].abs().max() < 0.005
    assert rows(telemetry, "rtu30", "37")["p_pu"].abs().min() > 0.05
    assert (rows(telemetry, "rtu2", "1")["closed"] == 0).all() and rows(telemetry, "rtu1", "1")[
        "closed"
    ].all()


def test_a_blackout_is_restored_a_circuit_at_a_time():
    room = ControlRoom(seed=7, pmus=0, lines_out=0)
    events = draws.blackout(room, 1, 6, every=2)
    truths = room.run(len(events) * 2 / room.rate + 1, events).truths
    dead = [len(truth.dead) for truth in truths[1:]]
    assert set(events[0].buses) <= set(truths[1].dead) and dead == sorted(dead, reverse=True)
    assert not truths[1].voltage[room.model.bus(events[0].buses[0])]
    assert not truths[-1].dead and not truths[-1].changes


@pytest.mark.parametrize(("rtus", "field"), [(True, "p_pu"), (False, "i_mag_pu")])
def test_a_dark_bus_only_answers(rtus, field):
    telemetry = ControlRoom(seed=8, rtus=rtus, rtu_flows=1.0, dark=["8", "30"]).run(9)
    assert {"8", "30"}.isdisjoint(telemetry.table()["node"])
    assert {"8", "30"}.isdisjoint(node for message in telemetry.messages() for node in message.nodes)
    reply = telemetry.answer({"node": "8", "id": "r1", "from": 1.0, "to": 6.0}, now=6.0)
    assert reply["t"][0] >= 1 and reply["t"][-1] <= 6 and set(reply["branches"]) == {"7", "8", "37"}
    assert len(reply["branches"]["37"][field]) == len(reply["v_mag_pu"]) == len(reply["t"])


def test_the_feeder_has_baran_and_wus_losses_and_its_infeeds_their_own_angles():
    exact = {"load_level": (1, 1), "load_scatter": 0, "setpoint_error": 0, "model_error": 0}
    assert ControlRoom("feeder33", seed=0, **exact).flow_mva.real.sum() == pytest.approx(0.2027, abs=2e-4)
    room = ControlRoom("feeder33-2", seed=0, lines_out=0, **STILL)
    truth = room.run(0.1, [draws.parting(room, 0)]).truth()
    assert not truth.dead and not truth.topology.islands and len(truth.changes) == 1
    assert np.angle(truth.voltage[[0, 32]]) == pytest.approx(room.plant.grid.infeed_rad[[0, 32]])
    assert truth.voltage[0] != pytest.approx(truth.voltage[32], abs=1e-3)


def test_a_day_follows_its_load_curve_and_changes_no_line():
    room = ControlRoom("ieee39", seed=9, pmus=0, rate=1)
    out, loads = room.run(1).changes, []
    for telemetry in day(room, 360):
        loads.append(room.plant.grid.load.real.sum())
        assert telemetry.changes == out
    assert len(loads) == 12 and max(loads) / min(loads) > 1.3


def test_delivery_faults_lose_no_reading():
    sent = list(ControlRoom("ieee39", seed=10, rate=5).run(12).messages())
    pmus = sorted({device for one in sent for device in one.devices if device.startswith("pmu")})
    some = pmus[:2]

    def readings(messages):
        return Counter(
            (one.t, *ids) for one in messages for ids in zip(one.devices, one.branches, strict=True)
        )

    for spoiled, longest_s in [
        (delivery.delayed(sent, some, 2.0), 2.0),
        (delivery.batched(sent, [some, pmus[2:]]), 9.9),
        (delivery.buffered(sent, some, 3.0, 7.0), 4.0),
        (delivery.stalled(sent, some), 0.8),
    ]:
        assert readings(spoiled) == readings(sent)
        assert [one.arrival for one in spoiled] == sorted(one.arrival for one in spoiled)
        assert max(one.arrival - one.t for one in spoiled) == pytest.approx(longest_s)
    stamps = [one.t for one in delivery.repeated_second(sent, some, 5.0) if some[0] in one.devices]
    assert stamps[20:30] == pytest.approx(2 * stamps[20:25])


@pytest.mark.extras
@pytest.mark.parametrize(
    "case", ["simbench:1-HV-mixed--0-sw", "simbench:1-MV-urban--0-sw", "pglib:case2000_goc"]
)
def test_other_peoples_grids_run_at_their_own_base(case):
    room = ControlRoom(case, seed=0)
    truth = room.run(0.2).truth()
    assert not truth.dead and np.abs(truth.voltage) == pytest.approx(1, abs=0.15)
    assert room.model.base_mva == (1 if case.startswith("simbench") else 100)
