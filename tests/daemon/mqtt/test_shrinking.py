import json

import pytest

from topowatch_daemon.mqtt.shrinking import in_halves, without_details

CHANGES = [{"id": f"c{k}", "kind": "opened", "evidence": "x" * 200} for k in range(10)]
ESTIMATE = {"t": 1.5, "stale": False, "nodes": ["n"] * 500, "edges": ["e"] * 5000, "changes": CHANGES}


@pytest.mark.parametrize(
    ("room", "omitted", "changes"),
    [
        (10_000, ["edges"], 10),
        (3000, ["edges", "nodes"], 10),
        (1000, ["edges", "nodes", "details of changes"], 10),
        (200, ["edges", "nodes", "details of changes", "older changes"], 3),
    ],
)
def test_an_estimate_gives_up_its_changes_last(room, omitted, changes):
    (short,) = without_details(json.dumps(ESTIMATE).encode(), room)
    found = json.loads(short)
    assert len(short) <= room and (found["t"], found["omitted"]) == (1.5, omitted)
    assert [one["id"] for one in found["changes"]] == [one["id"] for one in CHANGES[-changes:]]


def test_what_cannot_shrink_says_so():
    assert without_details(json.dumps(ESTIMATE).encode(), 20) == []
    assert in_halves(b'{"t": 1, "nodes": ["a"], "value": [1]}', 20) == []


def test_a_frame_is_halved_by_its_columns():
    halves = in_halves(b'{"t": 1, "nodes": ["a", "b", "c"], "value": [1, 2, null]}', 40)
    assert list(map(json.loads, halves)) == [
        {"t": 1, "nodes": ["a"], "value": [1]},
        {"t": 1, "nodes": ["b", "c"], "value": [2, None]},
    ]
