import pandas as pd
import pytest

from topowatch import InputError
from topowatch.parsing import parse_options

LINKS = (("1", "2", 0.0), ("2", "30", 1.0), ("30", "4", 0.25))


def test_a_prior_is_the_same_in_every_form(tmp_path):
    path = tmp_path / "prior.csv"
    path.write_text(
        "\ufeffSource;Target;Probability\r\n1;2;0\r\n2;30;1\r\n30;4;0,25\r\n4;4;1\r\n2;1;0\r\n;;\r\n"
    )
    frame = pd.DataFrame({"source": [1, 2, 30], "target": [2, 30, 4], "probability": [0, 1, 0.25]})
    for given in (path, frame, frame.to_dict("records"), frame.to_numpy(), LINKS):
        assert parse_options("sine", prior=given).prior == LINKS
    assert parse_options("sine", prior=[]).prior == ()


def test_a_directed_prior_keeps_both_ways():
    both = (("a", "b", 1.0), ("b", "a", 0.0))
    assert parse_options("narx", prior=both).prior == both


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"prior": [("a", "b", 1), ("b", "a", 0)]}, "already has the prior 1"),
        ({"prior": [("a", "b", 90)]}, "is 90; give a number from 0 to 1"),
        ({"prior": [("a", "b", None)]}, "is missing"),
        ({"prior": [("a", "", 1)]}, "an end of the link"),
        ({"prior": [("a", "b")]}, "list of"),
        ({"prior": 0.5}, "list of"),
        ({"delimiter": ";;"}, "one character"),
        ({"delimiter": 9}, "one character"),
        ({"time_format": "dd/mm/yyyy"}, "strftime"),
        ({"time_format": "%d %d"}, "strftime"),
        ({"time_format": "%Q"}, "strftime"),
    ],
)
def test_bad_options_name_the_fix(given, message):
    with pytest.raises(InputError, match=message):
        parse_options("sine", **given)


def test_a_tab_can_be_typed():
    assert {parse_options("sine", delimiter=mark).delimiter for mark in ("tab", "TAB", "\\t", "\t")} == {"\t"}
    assert parse_options("sine", time_format="%d.%m.%Y %H:%M:%S.%f%z").time_format
