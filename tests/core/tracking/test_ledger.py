"""Findings in, events out."""

import math
from dataclasses import replace

import pandas as pd
import pytest

from topowatch.options import PlannedOutage
from topowatch.parsing import parse_options
from topowatch.posterior import Candidate, Finding, Posterior
from topowatch.tracking.faults import Faults
from topowatch.tracking.ledger import Ledger
from topowatch.tracking.renumbering import Renumbering, circuits_of

ROWS = [("1", "2", 0.1), ("1", "2", 0.2), ("2", "3", 0.1), ("3", "1", 0.1), ("3", "4", 0.3), ("3", "4", 0.3)]


def options(rows=ROWS):
    return parse_options("ac", network=pd.DataFrame(rows, columns=["source", "target", "x_pu"]))


GRID = options().network


def opened(*branches, probability=0.99, since=5.0, network=GRID, **details):
    circuits = [network.circuits[network.branch_index[branch]] for branch in branches]
    share = probability / len(branches)
    candidates = (
        Candidate("opened", circuit, *circuit[:2], branch, None, share, None, 10.0)
        for circuit, branch in zip(circuits, branches, strict=True)
    )
    return Finding(tuple(candidates), probability, since, details)


def told(news, *keys):
    return [(kind, *(change.get(key) for key in keys)) for kind, change in news]


@pytest.fixture
def ledger():
    return Ledger(options())


def test_a_change_carries_its_details_and_follows_them(ledger):
    assert told(ledger.update([opened("3")], (), 6), "reported", "planned") == [("change", None, False)]
    assert ledger.update([opened("3", since=9.0, reported=False, open_at="2")], (), 7) == []
    assert [(c["reported"], c["open_at"], c["since"]) for c in ledger.changes] == [(False, "2", 5.0)]
    ledger.update([opened("3", since=4.0)], (), 8, revised=True)
    assert ledger.changes[0]["since"] == 4.0


@pytest.mark.parametrize(("restored", "cause"), [([GRID.circuits[2]], "restored"), ([], "withdrawn")])
def test_a_cleared_change_says_why(ledger, restored, cause):
    ledger.update([opened("3")], (), 6)
    assert told(ledger.update([], restored, 7), "cause", "probability") == [("cleared", cause, 0.99)]


def test_an_acknowledged_line_stays_visible_and_may_come_back_and_trip_again(ledger):
    ledger.update([opened("3")], (), 6)
    ledger.acknowledge(["c1"])
    assert (ledger.update([opened("3")], (), 7), [one["id"] for one in ledger.accepted]) == ([], ["c1"])
    assert told(ledger.update([], [GRID.circuits[2]], 8), "id", "kind") == [("change", "c2", "closed")]
    assert (ledger.update([], (), 9), ledger.accepted) == ([], [])
    news = ledger.update([opened("3", since=10.0)], (), 10)
    assert told(news, "id", "kind") == [("cleared", "c2", "closed"), ("change", "c3", "opened")]


def test_an_acknowledged_claim_that_was_mistaken_is_no_reclosure_and_hides_no_later_trip(ledger):
    ledger.update([opened("3")], (), 6)
    ledger.acknowledge(["c1"])
    assert told(ledger.update([], (), 7), "id", "cause") == [("cleared", "c1", "withdrawn")]
    assert told(ledger.update([opened("3")], (), 8), "id") == [("change", "c2")]


def test_a_planned_outage_covers_one_circuit_until_it_overruns(ledger):
    ledger.plan = (PlannedOutage("6", -math.inf, 20.0),)
    news = ledger.update([opened("5", "6"), opened("5", "6"), opened("3")], (), 6)
    assert told(news, "planned") == [("change", True), ("change", False), ("change", False)]
    assert told(ledger.mark_planned(20), "id") == []
    assert told(ledger.mark_planned(21), "id", "planned") == [("overrun", "c1", False)]
    ledger.plan = (PlannedOutage("3", 0.0, math.inf),)
    assert told(ledger.mark_planned(22), "id", "planned") == [("planned", "c3", True)]


@pytest.mark.parametrize(("before", "after"), [("1", "6"), ("2", "5"), ("5", "2"), ("6", "1")])
def test_a_parallel_circuit_is_still_itself_when_the_rows_are_reversed(ledger, before, after):
    ledger.update([opened(before)], (), 6)
    again = Ledger(reversed_ := options(ROWS[::-1]))
    again.restore(ledger.checkpoint(), Renumbering(circuits_of(GRID), reversed_.network), rebuilt=True)
    assert again.update([], (), 7) == []
    assert again.update([opened(after, network=reversed_.network)], (), 8) == []
    assert [(change["id"], change["branch"]) for change in again.changes] == [("c1", after)]


def test_each_disputed_circuit_is_one_event_and_so_is_its_end():
    faults, blank = Faults(), Posterior.blank(0)
    ends = [{"branch": branch, "node": node, "reported": "closed"} for branch, node in ("11", "12", "32")]
    events = list(faults.update(replace(blank, disputed=ends), 1, final=False))
    assert [(e["type"], e["branch"], len(e["disputes"])) for e in events] == [
        ("disputed", "1", 2),
        ("disputed", "3", 1),
    ]
    assert not list(faults.update(replace(blank, disputed=ends[1:]), 2, final=False))
    [event] = faults.update(replace(blank, disputed=ends[2:]), 3, final=False)
    assert (event["type"], event["of"], event["disputes"]) == ("recovered", "disputed", ends[:2])


def test_an_acknowledgement_stands_while_its_circuit_is_in_doubt(ledger):
    ledger.update([opened("3")], (), 6)
    ledger.acknowledge(["c1"])
    assert ledger.update([], (), 7, doubted=[GRID.circuits[2]]) == ledger.update([opened("3")], (), 8) == []
    assert [one["id"] for one in ledger.accepted] == ["c1"]
