import math

import pytest

import topowatch
from topowatch.formats.networks import read_network
from topowatch.formats.planned import read_planned

GRID = read_network("ieee118")


@pytest.fixture
def read(tmp_path):
    def from_text(text):
        (tmp_path / "planned.csv").write_text(text)
        return read_planned(tmp_path / "planned.csv", GRID)

    return from_text


@pytest.mark.parametrize(
    "text",
    [
        "branch,from,to,note\n7,1742290920,1742294520,painting\n9,,,\n",
        "\ufeffBranch;From;To;Note\r\n7;2025-03-18 09:42;2025-03-18T11:42:00+01:00;painting\r\n"
        "9;;;\r\n;;;\r\n",
    ],
)
def test_times_may_be_dates_or_open_ended(read, text):
    outages = read(text)
    assert outages == (("7", 1742290920, 1742294520, "painting"), ("9", -math.inf, math.inf, ""))
    assert read_planned(outages, GRID) == outages


def test_a_plan_may_be_empty_or_have_no_times(read):
    assert read("branch,from,to\n") == ()
    assert read("branch,from,to\n7,,\n") == (("7", -math.inf, math.inf, ""),)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("branch,from,to\n999,,\n", "line 2.*no branch '999'"),
        ("branch,from,to\n7,9,8\n", "ends before it begins"),
        ("branch,start\n7,9\n", "need the columns branch, from and to"),
    ],
)
def test_a_bad_plan_names_its_cause(read, text, cause):
    with pytest.raises(topowatch.InputError, match=cause):
        read(text)
