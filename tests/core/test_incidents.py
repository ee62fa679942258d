import pytest

from topowatch.incidents import find_incidents


def changes(*rows):
    plain = {"kind": "opened", "branch": "1", "alternatives": []}
    return [
        plain | {"id": f"c{number}", "source": source, "target": target, "since": since} | dict(*keys)
        for number, (source, target, since, *keys) in enumerate(rows, 1)
    ]


def dead(buses, mw):
    return {"de_energised": buses.split(), "load_lost_mw": mw}


def test_a_dead_substation_is_one_incident_and_its_load_counts_once():
    found = changes(*[("49", str(bus), 2.0, dead("49", 87.2)) for bus in range(12)])
    assert find_incidents(found) == [
        {
            "summary": "substation 49 is dead: 12 circuits, 87 MW",
            "since": 2.0,
            "changes": [change["id"] for change in found],
            "de_energised": ["49"],
            "load_lost_mw": 87.2,
        }
    ]


def test_an_area_dies_with_the_last_circuit_to_open():
    early, late = find_incidents(changes(("a", "c", 60, dead("a", 5)), ("a", "b", 0, dead("a", 5))))
    assert (early["summary"], early["load_lost_mw"]) == ("1 circuit opened between a and b", None)
    assert (late["summary"], late["changes"]) == ("substation a is dead: 1 circuit, 5 MW", ["c1"])


@pytest.mark.parametrize(
    ("rows", "groups"),
    [
        ([], []),
        ([("a", "b", 0), ("c", "d", 0.1), ("e", "f", 2)], ["c1 c2", "c3"]),
        ([("a", "b", 0), ("e", "f", 2), ("b", "c", 4)], ["c1 c3", "c2"]),  # one RTU's scan later
        ([("a", "b", 0), ("a", "c", 4), ("a", "d", 8)], ["c1 c2", "c3"]),  # no endless chain
        ([("a", "b", 0, {"planned": True}), ("a", "c", 0)], ["c1", "c2"]),
    ],
)
def test_what_begins_together(rows, groups):
    assert [" ".join(incident["changes"]) for incident in find_incidents(changes(*rows))] == groups


@pytest.mark.parametrize(
    ("rows", "summary"),
    [
        ([("a", "b", 0), ("c", "d", 0)], "2 circuits opened"),
        ([("a", "b", 0), ("c", "b", 0, {"kind": "closed"})], "1 circuit opened and 1 circuit closed at b"),
        ([("a", "b", 0, {"alternatives": [{"source": "b", "target": "c"}]})], "1 circuit opened at b"),
        ([("a", "n", 0, {"branch": None, "kind": "added"})], "1 link added between a and North (n)"),
        ([("a", "a", 0, {"kind": "split", "planned": True})], "bus a split (planned)"),
        ([("a", "a", 0, {"kind": "closed"})], "bus a rejoined"),
        ([("a", "b", 0, dead("b c", None))], "substations b and c are dead: 1 circuit"),
        (
            [("a", "b", 0, dead("b c d e", 1000)), ("a", "f", 0, dead("f", 200)), ("x", "y", 0)],
            "substations b, c, d and 2 more are dead: 2 circuits, 1,200 MW; 1 circuit opened between x and y",
        ),
    ],
)
def test_the_sentence(rows, summary):
    assert [incident["summary"] for incident in find_incidents(changes(*rows), {"n": "North"})] == [summary]
