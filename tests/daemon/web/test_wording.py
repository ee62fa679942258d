"""What the templates say, with no browser."""

import re

import pytest
from markupsafe import Markup

from topowatch_daemon.web import wording
from topowatch_daemon.web.rendering import render
from topowatch_daemon.web.situation import Situation

NOON = 1_700_049_600.0  # 2023-11-15 12:00 UTC


@pytest.fixture
def told(estimate):
    def tell(*events):
        situation = Situation(estimate([("86", "87")]), events, None, None)
        html = render("findings.html", situation, NOON, asking=[], rows=30)
        return [Markup(row).striptags() for row in reversed(re.findall("<li.*?</li>", html, re.S))]

    return tell


@pytest.fixture
def event(change):
    return lambda type, **keys: change("e1", "86", "87") | {"type": type, "change": "c6", "t": NOON} | keys


def test_a_reclosure_and_a_withdrawn_claim_read_differently(told, event):
    def ending(**keys):
        return told(event("change", probability=0.63), event("cleared", probability=0.0, **keys))[1]

    restored = "Restored c6: 86 – 87 (branch 37) is closed again. It was announced at 63%."  # noqa: RUF001
    assert ending(cause="restored").endswith(restored)
    assert "is open again" in ending(cause="restored", kind="closed")
    assert "Withdrawn c6" in ending(cause="withdrawn") and "was mistaken" in ending(cause="withdrawn")
    assert "no longer holds" in ending()  # an old journal gives no cause


def test_a_group_names_each_line_with_its_own_probability(told, event, change):
    other = change(None, "87", "88", branch="38", probability=0.09)
    (row,) = told(event("change", probability=1.0, alternatives=[other]))
    assert "91%: 86 – 87 (branch 37) opened 9%: 87 – 88 (branch 38) opened" in row  # noqa: RUF001


def test_an_acknowledgement_has_the_time_when_it_was_made(told, event):
    rows = told(event("change", at=NOON + 1), event("acknowledged", at=NOON + 600, note="crew sent"))
    assert [row[:8] for row in rows] == ["12:00:00", "12:10:00"] and "crew sent" in rows[1]


def test_an_outage_that_overruns_its_plan(told, event):
    rows = told(event("change", planned=True), event("overrun"), event("planned"))
    assert [row.split()[2] for row in rows] == ["Planned", "Overrun", "Planned"]


def test_disputes_gaps_and_sensors_come_and_go(told):
    status = {"node": "86", "branch": "37", "reported": "open", "probability": 0.9, "since": 1.0, "t": 2.0}
    device = {"node": "86", "device": "rtu", "reason": "clock", "t": 3.0}
    rows = told(
        status | {"type": "disputed"},
        device | {"type": "suspect_device"},
        {"type": "gap", "t": 9.0, "from": 4.0, "to": 9.0},
        device | {"type": "recovered"},
        status | {"type": "recovered"},
    )
    assert [row.split(maxsplit=3)[3] for row in rows] == [
        "Disputed: Branch 37 is closed, but bus 86 reports it open, 90%",
        "Suspect device: device rtu at bus 86 (wrong clock or phase)",
        "Gap in the feed, from t = 4 to t = 9",
        "Trusted again: device rtu at bus 86",
        "Dispute ended: the status of branch 37 is no longer contradicted",
    ]


def test_readings_that_fit_nothing_are_no_all_clear(estimate):
    situation = Situation(
        estimate([], warnings=[{"code": "unexplained", "message": "near 37"}]), [], None, None
    )
    assert (
        Markup(render("verdict.html", situation, NOON)).striptags()
        == "Cannot tell what has changed, 1 warning"
    )


def test_a_split_gives_its_sections_and_the_angle_between_them(estimate, change):
    across = {"angle_deg": -5.9, "v_mag_pu": 0.04}
    split = change("c1", "37", "37", kind="split", branch=None, sections=[["47"], ["48"]], across=across)
    html = render("claim.html", Situation(estimate([]), [], None, None), None, claim=split, traces=[])
    assert "The other has 48. Between the sections there are -5.9° and 0.040 pu." in Markup(html).striptags()


def test_numbers_and_times():
    assert [wording.percent(p) for p in (1, 0.99, 0.699, 0.29, 0.001)] == [">99%", "99%", "69%", "29%", "<1%"]
    assert [wording.number(x) for x in (1234.5, 0.0012345, -0.0)] == ["1,230", "0.00123", "0"]
    assert wording.fixed(-0.04, 1) == "0.0" and wording.odds(1e4).startswith("over a million")
    assert wording.moment(NOON - 0.001, None) == "2023-11-15 12:00:00.00\xa0UTC"
    assert wording.moment(NOON, NOON + 86_400) == "2023-11-15 12:00:00\xa0UTC"
