import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from topowatch import InputError
from topowatch.formats.recordings.reader import open_recordings
from topowatch.parsing import parse_options

SINE = parse_options("sine")
GAME = parse_options("matrix-game", payoffs="50,-50;100,0", actions="C,D")
HEADER = "t,node,angle_rad,p_pu\n"
ROWS = ["0,007,0.1,1.5", "0,NA,0.2,-1.5", "0.5,007,0.3,", "0.5,NA,0.4,2.25"]
CLEAN = HEADER + "\n".join(ROWS) + "\n"
VALUES = [[[0.1, 0.3], [0.2, 0.4]], [[1.5, np.nan], [-1.5, 2.25]]]


@pytest.fixture
def save(tmp_path):
    def write(*texts):
        paths = [tmp_path / f"{name}.csv" for name in "abcd"[: len(texts)]]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return paths

    return write


def nodes_of(frames):
    return [column.node for column in frames.columns]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        '"T","Node","Angle_Rad","P_PU"\n' + "\n".join(ROWS),
        "Feeder 7, exported today\n\n" + CLEAN,
        HEADER + "\n\n,,,\n".join(ROWS) + "\n  \n",
        HEADER + "\n".join(reversed(ROWS)),
        HEADER + "\n".join(ROWS + ROWS[:2]),
        HEADER + ",\n".join(ROWS),
        CLEAN.replace("0.3,", "0.3,NaN"),
        CLEAN.replace("0.3,", "0.3,NA"),
        CLEAN.replace("0,NA,0.2,-1.5", "0,NA,0.2,\n0,NA,,-1.5"),
        "note,branch," + HEADER + "\n".join(f'"two\nlines",,{row}' for row in ROWS),
    ],
)
def test_files_as_people_save_them_read_alike(read_recording, save, text):
    frames = read_recording(save(text), SINE)
    assert nodes_of(frames) == ["007", "NA"]
    assert_array_equal(frames.t, [0, 0.5])
    assert_array_equal(frames.series, [0, 0])
    assert_array_equal(frames.values, VALUES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "a.csv: the file is empty"),
        (HEADER, "a.csv: there are no readings"),
        (CLEAN.encode("utf-16"), "line 1: this is not UTF-8"),
        (CLEAN.replace("node", "bus"), "line 1: there is no column 'node' among 't', 'bus'.*node=NAME"),
        (CLEAN.replace("angle_rad", "phase"), "no column 'angle_rad'"),
        (CLEAN.replace("p_pu", "T"), "2 columns are called 't'"),
        ("title\n" + HEADER + "\n0,a,high,1", "line 4: angle_rad is 'high'; give a plain finite number"),
        (CLEAN + "1,a,1,inf", "line 6: p_pu is inf"),
        (HEADER + "0,a,1,true", "line 2: p_pu is 'true'"),
        (CLEAN + "1,a,0,5,1", "line 6: the row has more cells"),
        (CLEAN + "1,a,0,5,1,5", "line 6: the row has more cells"),
        (HEADER + "0,a,0,5,1,5\n1,a,0,5,1,5", "line 2: the row has more cells"),
        (CLEAN + '1,"a,0,5', "line 6: a quote is never closed"),
        (CLEAN + ",a,1,1", "line 6: t is missing"),
        (CLEAN + "1,na,1,1", "line 6: node 'na' looks like 'NA'"),
        (CLEAN + "1,,1,1", "line 6: node is empty"),
        (CLEAN + f"1,{'x' * 300},1,1", "line 6: .* is not a node id"),
        (HEADER + "01/02/2024,a,1,1", "line 2: t is '01/02/2024'.*ISO 8601"),
        (HEADER + '0,a,1,"1,234"', "line 2: p_pu is '1,234'; the comma may mark thousands"),
        (HEADER + '0,"a\nb",1,1\n0,c,x,1', "line 4: angle_rad is 'x'"),
        ("branch," + HEADER + "7,0,a,1,1", "line 2: the model sine has no readings per branch"),
        (HEADER + "0.01,a,1,1\n0.02,b,1,1", "no two nodes share a time"),
    ],
)
def test_a_bad_file_is_refused_with_its_place_and_cause(read_recording, save, text, message):
    with pytest.raises(InputError, match=message):
        read_recording(save(text), SINE)


def test_a_missing_file_is_named(read_recording, tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        read_recording([tmp_path / "absent.csv"], SINE)


def test_the_models_own_checks_name_the_line(read_recording, save):
    with pytest.raises(InputError, match=r"line 3: offer is 140\.0; give a number from 0 to 100"):
        read_recording(save("t,node,offer,accept,payoff\n0,a,1,2,3\n0,b,140,2,3"), parse_options("ultimatum"))
    with pytest.raises(InputError, match="line 3: action is 'A'; the actions are C, D"):
        read_recording(save("t,node,action,payoff\n0,a,D,0\n0,b,A,0"), GAME)


@pytest.mark.parametrize("columns", ["time", "when=t", "t=a,node=a", 5])
def test_bad_renames_are_refused(read_recording, save, columns):
    with pytest.raises(InputError, match="NAME=HEADER"):
        read_recording(save(CLEAN), SINE, columns=columns)


def test_iso_times_and_degrees(read_recording, save):
    text = "t,node,angle_deg,p_pu\n2024-01-01T01:00:00+01:00,a,90,1\n2024-01-01 00:00:00.25,a,-180,1"
    frames = read_recording(save(text), SINE)
    assert_array_equal(frames.t, [1704067200, 1704067200.25])
    assert_allclose(frames.values[0], [[np.pi / 2, -np.pi]])


def test_a_dataframe_with_an_index_and_whole_number_ids(read_recording):
    when = pd.to_datetime([0, 0, 2, 2], unit="s")
    table = pd.DataFrame({"when": when, "node": [10, 9, 10, 9], "action": ["C", "D", None, "C"], "payoff": 5})
    frames = read_recording([table.set_index(["when", "node"])], GAME, columns={"t": "when"})
    assert nodes_of(frames) == ["9", "10"]
    assert_array_equal(frames.t, [0, 2])
    assert_array_equal(frames.values[0], [[1, 0], [0, np.nan]])


@pytest.mark.parametrize("order", [["run", "t"], ["run", "node"], ["t", "node"], ["node", "run"]])
def test_a_time_that_comes_again_starts_a_series(read_recording, order):
    rows = [(run, t, node, 0.0, 10.0 * run + t) for run in range(3) for t in range(2) for node in "ab"]
    table = pd.DataFrame(rows, columns=["run", "t", "node", "angle_rad", "p_pu"])
    frames = read_recording([table.sort_values(order, kind="stable")], SINE)
    assert_array_equal(frames.series, [0, 0, 1, 1, 2, 2])
    assert_array_equal(frames.values[1], [[0, 1, 10, 11, 20, 21]] * 2)


def test_a_new_series_keeps_first_rows_that_equal_the_old(read_recording, save):
    text = "t,node,action,payoff\n0,a,C,0\n0,b,C,0\n1,a,D,0\n1,b,D,0\n0,a,C,0\n0,b,D,0\n1,a,C,0\n2,a,C,0\n"
    frames = read_recording(save(text), GAME)
    assert_array_equal(frames.series, [0, 0, 1, 1, 1])
    assert_array_equal(frames.values[0], [[0, 1, 0, 0, 0], [0, 1, 1, np.nan, np.nan]])


def test_within_a_named_series_the_first_value_stands(read_recording, save):
    frames = read_recording(save("series," + HEADER + "10,0,a,3,3\n9,0,a,1,\n9,0,a,2,2"), SINE)
    assert_array_equal(frames.series, [0, 1])
    assert_array_equal(frames.values[:, 0], [[1, 3], [2, 3]])


def test_files_join_within_a_quarter_of_a_frame(read_recording, save):
    angles, power = "t,node,angle_rad\n0,a,1\n1,a,2\n2,a,3", "t,node,p_pu\n0.2,a,4\n0.9,a,5\n2.4,a,6"
    frames = read_recording(save(angles, power), SINE)
    assert_array_equal(frames.t, [0, 1, 2, 2.4])
    assert_array_equal(frames.values[:, 0], [[1, 2, 3, np.nan], [4, 5, np.nan, 6]])


def test_files_that_disagree_are_separate_series(read_recording, save):
    angles, power = "t,node,angle_rad\n0,a,{}", "t,node,p_pu\n0,a,{}"
    frames = read_recording(save(angles.format(1), angles.format(2), power.format(3), power.format(4)), SINE)
    assert_array_equal(frames.series, [0, 1])
    assert_array_equal(frames.values[:, 0], [[1, 2], [3, 4]])


def test_the_human_games_read_as_they_are(shared_data):
    games = open_recordings(
        [shared_data / "games" / "rounds.csv"], GAME, "game", columns="t=round,node=player"
    )
    assert list(games) == [str(game) for game in range(1, 21)]
    assert all(
        nodes_of(game) == list("123456") and list(game.t) == list(range(1, 8)) for game in games.values()
    )
    actions, payoffs = np.concatenate([game.select(slice(None)).values for game in games.values()], axis=2)
    assert (np.isfinite(actions).sum(), np.isfinite(payoffs).sum()) == (838, 840)
