import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import topowatch
from topowatch import InputError
from topowatch.formats.recordings.channels import read_channel_map
from topowatch.frames import Column
from topowatch.models import MODELS
from topowatch.parsing import parse_options

HEADER = "column,node,field,branch,scale,offset,phase,status\n"
PHASES = "".join(f"m{p},1,v_mag_pu,,,,{p},\na{p},1,v_ang_deg,,,,{p},\n" for p in "cab")


def channel_map(rows, model="ac"):
    return read_channel_map(pd.read_csv(io.StringIO(HEADER + rows)), MODELS[model])


@pytest.fixture
def read(read_recording, tmp_path):
    def save_and_read(rows, files, model="sine", **options):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        options = parse_options(model, channels=channel_map(rows, model), **options)
        return read_recording([tmp_path / name for name in files], options)

    return save_and_read


def test_scale_offset_status_and_absent_columns():
    channels = channel_map(
        "V,1,v_mag_kv,,0.001,,,S\nI,1,i_mag_a,7,2,1,,\ngone,2,v_mag_kv,,,,,\nspare,,,,,,,\n"
    )
    assert channels.columns == ["V", "S", "I", "gone"]
    fields, nodes, branches, _ = channels.apply(
        {"V": [1000, 2000], "s": [0, 0x8000], "I": [1, None], "x": ["a", "b"]}
    )
    assert (nodes, branches) == (["1", "1", "2"], [None, "7", None])
    assert_array_equal(fields["v_mag_kv"], [[1, np.nan, np.nan], [np.nan] * 3])
    assert_array_equal(fields["i_mag_a"][:, 1], [3, np.nan])
    with pytest.raises(InputError, match="one number for each frame"):
        channels.apply({"V": ["high"]})


def test_three_phases_become_positive_sequence():
    turn = np.exp(2j * np.pi / 3)
    positive, negative, zero = 1.02 * np.exp(3j), 0.05j, 0.03
    phasors = {p: positive * turn**-k + negative * turn**k + zero for k, p in enumerate("abc")}
    cells = {f"m{p}": [abs(v)] * 2 for p, v in phasors.items()}
    cells |= {f"a{p}": [np.angle(v, deg=True), np.nan if p == "b" else 0] for p, v in phasors.items()}
    fields, *_ = channel_map(PHASES).apply(cells)
    assert_allclose(fields["v_mag_pu"], [[1.02], [np.nan]])
    assert_allclose(fields["v_ang_deg"], [[np.degrees(3)], [np.nan]])


def test_powers_add_and_a_lone_phase_is_turned():
    rows = "".join(f"p{p},1,p_mw,,,,{p},\n" for p in "abc") + "m,1,v_mag_pu,,,,b,\na,1,v_ang_deg,,,,b,\n"
    fields, *_ = channel_map(rows).apply({"pa": [1], "pb": [2], "pc": [4], "m": [1.1], "a": [-110]})
    assert_allclose([fields[name][0, 0] for name in ("p_mw", "v_mag_pu", "v_ang_deg")], [7, 1.1, 10])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("V,1,v_mag,,,,,\n", "row 0: 'v_mag' is not a field of ac; did you mean"),
        ("V,,v_mag_pu,,,,,\n", "node is empty"),
        ("V,1,v_mag_pu,,0,,,\n", "scale is 0"),
        ("V,1,v_mag_pu,,big,,,\n", "scale is 'big'"),
        ("V,1,v_mag_pu,,,,n,\n", "phase is 'n'"),
        ("I,1,i_mag_pu,,,,,\nJ,1,i_mag_a,,,,,\n", "row 1: 'I' already gives i_mag_pu of node '1'"),
        ("A,1,v_mag_pu,,,,a,\nB,1,v_mag_pu,,,,b,\n", "lacks phase c"),
        ("A,1,v_mag_pu,,,,a,\nB,1,v_ang_rad,,,,b,\n", "different phases"),
        ("V,n,v_mag_pu\nA,N,v_ang_rad\n", "row 1: node 'N' looks like 'n'"),
        ("V,,,,,,,\n", "there are no channels"),
    ],
)
def test_a_bad_map_is_refused(rows, message):
    with pytest.raises(InputError, match=message):
        channel_map(rows)


@pytest.mark.parametrize("prefixes", [("n.csv:", "s.csv:"), ("n:", "S:")])
def test_each_device_has_its_file_its_clock_and_its_status(read, prefixes):
    rows = "".join(
        f"{file}PMU:ANG,{node},angle_rad,,,,,STAT\n{file}MW,{node},p_pu,,0.01,,,\n"
        for file, node in zip(prefixes, "ab", strict=True)
    )
    files = {
        "n.csv": "time,PMU:ANG,MW,STAT\n2024-01-01T01:00:00+01:00,1,100,0x0000\n"
        "2024-01-01T00:00:01Z,Bad,200,0x8000\n",
        "s.csv": "Unit 2\nTime;pmu:ang;MW;STAT;note\n1704067200,1;3,5;;Good;x\n1704067200,9;4;400;;y\n",
    }
    frames = read(rows + "w.csv:MW,c,p_pu,,,,,\n", files)
    assert_array_equal(frames.t, [1704067200, 1704067201])
    assert_array_equal(frames.values[:, :2], [[[1, np.nan], [3.5, 4]], [[1, 2], [np.nan, 4]]])


def test_phases_and_status_may_lie_in_other_files(read):
    files = {
        "m.csv": "t,ma,mb,mc,v\n0,1,1,1,1\n1,1,1,1,1\n",
        "a.csv": "t,aa,ab,ac,w\n0,90,-30,210,0\n1,90,-30,210,0\n",
        "q.csv": "t,S\n0,0\n1,1\n",
    }
    frames = read(PHASES + "v,2,v_mag_pu,,,,,S\nw,2,v_ang_rad,,,,,\n", files, "ac")
    assert_allclose(frames.values[:2], [[[1, 1], [1, np.nan]], [[np.pi / 2] * 2, [0, 0]]])


def test_a_game_through_a_map(read):
    rows = "a,1,action,,,,,\nb,2,action,,,,,\nx,1,payoff,,,,,\ny,2,payoff,,,,,\n"
    files = {"g.csv": "round,a,b,x,y\n1,C,D,0,2\n2,D,,0,1\n"}
    frames = read(rows, files, "matrix-game", payoffs="1,0;2,0", actions="C,D")
    assert_array_equal(frames.values[0], [[0, 1], [1, np.nan]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,A,B\n0,1,2\n", "there is no column 'P', which .* names"),
        ("t,A,P\n0,1,2\n", "there is no column 'S', which"),
        ("t,x,y\n0,1,2\n", "names none of the columns 't', 'x', 'y'"),
        ("t,A,P,S\n0,1,2,maybe\n", "line 2: column 'S' is 'maybe'"),
    ],
)
def test_a_file_that_does_not_fit_its_map_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read("A,a,angle_rad,,,,,\nP,a,p_pu,,,,,S\n", {"f.csv": text})


def test_named_arrays_go_through_a_map():
    angles = np.random.default_rng(0).normal(size=(2, 30))
    flow = 2 * np.sin(angles[0] - angles[1])
    channels = channel_map("A,a,angle_rad\nB,b,angle_rad\nP,a,p_pu,,0.01\nQ,b,p_pu,,0.01\n", "sine")
    cells = {"A": angles[0], "B": angles[1], "P": 100 * flow, "Q": -100 * flow}
    assert topowatch.infer(cells, model="sine", channels=channels).weight[0, 1] == pytest.approx(2, rel=0.01)


def test_the_gridstage_export(read_recording, shared_data):
    folder, rows = shared_data / "gridstage68", []
    for bus in range(1, 69):
        rows.append((f"voltage_magnitude_pu.csv:bus_{bus}", bus, "v_mag_pu", None))
        rows.append((f"voltage_angle_deg.csv:bus_{bus}", bus, "v_ang_deg", None))
    for name, bus, _, line, _ in (
        pd.read_csv(folder / "current_channels.csv").query("end == 'from'").to_numpy()
    ):
        rows.append((f"current_magnitude_pu.csv:{name}", bus, "i_mag_pu", line))
        rows.append((f"current_angle_rad.csv:{name}", bus, "i_ang_rad", line))
    options = parse_options("ac", channels=pd.DataFrame(rows, columns=["column", "node", "field", "branch"]))
    frames = read_recording(
        [folder / name for name in dict.fromkeys(r[0].split(":")[0] for r in rows)], options
    )
    assert frames.values.shape == (7, 68 + 86, 300)
    size, angle = frames.values[[0, 2]], frames.values[[1, 3]]
    voltage, current = size * np.exp(1j * angle)
    one, two, line = (frames.columns.index(Column(*column)) for column in ("1", "2", "11"))
    r, x, b = pd.read_csv(folder / "lines.csv").iloc[0, 3:6]
    assert_allclose(
        current[line], (voltage[one] - voltage[two]) / (r + 1j * x) + 0.5j * b * voltage[one], atol=1e-6
    )


def test_the_shelby_export(read_recording, shared_data):
    path = shared_data / "shelby" / "shelby.csv"
    size, angle = pd.read_csv(path, nrows=0).columns[1:3]
    channels = channel_map(f"{size},1,v_mag_pu,,{3**0.5 / 500e3}\n{angle},1,v_ang_deg\n")
    frames = read_recording([path], parse_options("ac", channels=channels))
    assert len(frames) == 973
    assert frames.values[0].mean() == pytest.approx(299.6 * 3**0.5 / 500, abs=1e-3)
