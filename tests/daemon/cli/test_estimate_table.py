import pytest

from topowatch_daemon.cli.estimate_table import print_estimate

QUIET = {
    "nodes": [{"id": "1"}, {"id": "2"}],
    "edges": [{"circuits": []}],
    "frames": 90,
    **{key: [] for key in ("changes", "islands", "suspect_channels", "unobservable", "warnings")},
    **{key: [] for key in ("interrogated", "measure_next")},
}
CLAIM = {"probability": 0.998, "since": 1742299200.5}
READING = {"node": "1", "branch": "7", "device": "rtu1", "field": "p_pu"}
EVIDENCE = {
    "log_odds": 6.908,
    "rival": "a dead meter",
    "readings": [READING | {"measured": 0.002, "if_changed": 0.0, "if_unchanged": 0.731}],
    "rests_on": ["rtu1"],
}
OPENED = CLAIM | {"id": "c1", "kind": "opened", "source": "1", "target": "2", "branch": "7"}


@pytest.fixture
def shown(capsys):
    def show(**keys):
        print_estimate(QUIET | keys)
        return " ".join(capsys.readouterr().out.split())

    return show


@pytest.mark.parametrize("code", ["left_out", "poor_fit", "unexplained", "restoration_unseen"])
def test_no_change_is_claimed_only_from_whole_readings_that_fit(shown, code):
    assert "No change" in shown()
    assert "no change" not in shown(warnings=[{"code": code, "message": "why"}]).lower()


def test_each_claim_comes_with_its_reasons(shown):
    details = {"reported": False, "planned": True, "across": {"angle_deg": 12.34, "v_mag_pu": -0.02}}
    split = {"id": "c2", "kind": "split", "target": "1", "branch": None, "sections": [["3"], ["4", "5"]]}
    text = shown(
        changes=[OPENED | part | {"alternatives": []} for part in (details | {"evidence": EVIDENCE}, split)],
        incidents=[CLAIM | {"summary": "2 is dead\x1b", "changes": ["c1", "c2"], "de_energised": ["2"]}],
        disputed=[CLAIM | {"branch": "7", "node": "1", "reported": "closed", "evidence": EVIDENCE}],
        suspect_devices=[CLAIM | {"device": "pmu2", "node": "2", "reason": "clock"}],
        de_energised=["2"],
    )
    for expected in (
        r"Incident at 2025-03-18 12:00:00.500 UTC: 2 is dead\x1b (c1, c2)",
        "c1: branch 7 (1 to 2) opened (probability 0.998",
        "Breaker status says otherwise. A planned outage covers it.",
        "bus 1 less bus 2: +12.3 degrees and -0.020 pu",
        "1,000 to 1 against the next best explanation: a dead meter",
        "would fall without device rtu1",
        "1 7 rtu1 p_pu 0.002 0 0.731",
        "One section has branches 3, and the other has 4, 5.",
        "bus 1 reports branch 7 closed, but the measurements show it open",
        "Dead buses: 2",
        "pmu2 at bus 2 has a wrong clock",
    ):
        assert text.count(expected) == 1
