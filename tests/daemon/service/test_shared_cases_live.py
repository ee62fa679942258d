"""Other people's recordings of a control room, replayed through a broker to a daemon."""

import pytest

CASES = {
    "stale-case": ("readings.csv.gz", "model.m", []),
    "closed-couplers": ("quiet.csv", "net.json", []),
    "two-infeeds": ("readings.csv.gz", "model.m", [("opened", "43")]),
    "bus-split": ("readings.csv.gz", None, [("split", None)]),
    "scada-only": ("readings.csv.gz", None, [("opened", "17"), ("opened", "49")]),
}


@pytest.fixture
def replayed(serve, topowatch, mosquitto, eventually, shared_cases):
    def run(name, readings, model):
        folder = shared_cases / name
        network = "--network", folder / model if model else "ieee118"
        daemon = serve(*network, "--ask", "none", "--stale-after", 2, model="ac").wait_ready()
        broker = "--broker", mosquitto.url, "--speed", 4
        result = topowatch("replay", folder / readings, "--model", "ac", *network, *broker)
        assert result.returncode == 0, result.stderr
        eventually(lambda: daemon.json("/api/topology")["stale"])
        return daemon.json("/api/topology"), daemon.json("/api/events")

    return run


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_only_the_true_changes_are_ever_raised(replayed, name):
    readings, model, expected = CASES[name]
    topology, events = replayed(name, readings, model)
    for changes in (topology["changes"], [event for event in events if event["type"] == "change"]):
        assert sorted((change["kind"], change["branch"]) for change in changes) == expected
    assert topology["suspect_channels"] == topology["suspect_devices"] == topology["de_energised"] == []


@pytest.mark.slow
def test_a_restored_bus_is_live_and_its_circuit_cleared(replayed):
    topology, events = replayed("restored-bus", "readings.csv.gz", None)
    assert [event.get("cause") for event in events if event.get("branch") == "154"] == [None, "restored"]
    assert topology["de_energised"] == [str(bus) for bus in range(103, 113)]
