import gzip
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from topowatch import InputError
from topowatch.formats.recordings.reader import open_recordings
from topowatch.frames import Column
from topowatch.parsing import parse_options

NARX, SINE, AC = map(parse_options, ("narx", "sine", "ac"))
WIDE = "t,b,T\n0,0.1,1.5\n1,0.2,\n2,0.3,2.5\n"
VALUES = [[[1.5, np.nan, 2.5], [0.1, 0.2, 0.3]]]
TABLE = pd.read_csv(io.StringIO(WIDE))
LONG = TABLE.melt("t", var_name="node")
NOON = 1704110400


@pytest.fixture
def read(read_recording, tmp_path):
    def save_and_read(content, options=NARX, **keywords):
        if not isinstance(content, pd.DataFrame):
            (tmp_path / "a").write_bytes(content if isinstance(content, bytes) else content.encode())
        source = content if isinstance(content, pd.DataFrame) else tmp_path / "a"
        return read_recording([source], options, **keywords)

    return save_and_read


def lines(*messages):
    return "".join(json.dumps(message) + "\n" for message in messages)


def workbook():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    return file.getvalue()


SAME = {
    "wide": WIDE,
    "gzip": gzip.compress(WIDE.encode()),
    "tabs and bare returns": WIDE.replace(",", "\t").replace("\n", "\r"),
    "semicolons": WIDE.replace(",", ";").replace(".", ","),
    "an unknown time column": WIDE.replace("t,", "k,").replace(",", ";").replace(".", ",").replace("T", "T "),
    "titles": "Exported, by hand, on Monday, at noon\nDate,2024-01-01\n,,\n" + WIDE,
    "descriptions and units": WIDE.replace("T\n", "T\n,Tank 2,Air\n\ns,1/s,-\n"),
    "files end to end": WIDE.replace("\n1,", "\n\ufefft,b,T\n1,").replace("\n", "\r\n"),
    "the date last": "b,T,Date\n0.1,1.5,0\n0.2,na,1\n0.3,2.5,2\n",
    "numpy": "# " + WIDE,
    "trailing delimiters": WIDE.replace("\n", ",\n"),
    "row numbers first": TABLE.to_csv(),
    "an unnamed index": TABLE.set_index("t").rename_axis(None).to_csv(),
    "long": LONG.to_csv(index=False),
    "long, with another name for t": LONG.rename(columns={"t": "Timestamp"}).to_csv(index=False),
    "wide parquet": TABLE.to_parquet(),
    "long parquet": LONG.set_index(["t", "node"]).to_parquet(),
    "gzipped parquet": gzip.compress(LONG.to_parquet()),
    "wide json": TABLE.to_json(orient="records", lines=True),
    "long json": "\ufeff" + lines(*LONG.to_dict("records")).replace("\n", "\r\n\r\n"),
    "frames": lines(
        *({"t": t, "nodes": ["b", "T"], "value": pair} for t, *pair in TABLE.to_numpy().tolist())
    ),
    "topics": lines(
        {"topic": "topowatch/default/status", "payload": {"state": "online", "t": 7}},
        {"topic": "topowatch/default/reply/%54", "payload": '{"t": [0, 2], "value": [1.5, 2.5]}'},
        *({"topic": "topowatch/x/obs/b", "payload": {"t": t, "value": (t + 1) / 10}} for t in range(3)),
    ),
    "a wide frame": TABLE,
    "a frame with a named index": TABLE.set_index("t"),
    "a frame with no time": TABLE[["T", "b"]].iloc[::-1],
    "a frame with dates": TABLE[["T", "b"]].set_axis(pd.to_datetime([0, 1, 2], unit="s", utc=True)),
    "a long frame with dates": LONG.set_axis(pd.to_datetime(LONG.t.to_numpy(), unit="s")).drop(columns="t"),
    "parquet with dates": TABLE[["b", "T"]].set_axis(pd.to_datetime([0, 1, 2], unit="s")).to_parquet(),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_frames(read, form):
    frames = read(SAME[form])
    assert frames.columns == (Column("T"), Column("b"))
    assert_array_equal(frames.t, [0, 1, 2])
    assert_array_equal(frames.values[:1], VALUES)


BAD = {
    "gzip file is cut short": gzip.compress(WIDE.encode())[:-12],
    "Parquet file is cut short": TABLE.to_parquet()[:-20],
    "line 4: the last line is cut short": WIDE[:-5],
    "line 2: the last line is cut short": lines(*LONG[:2].to_dict("records"))[:-9],
    "line 5: this is not UTF-8": WIDE + "\0" * 100,
    "this is not UTF-8": np.random.default_rng(0).bytes(2000),
    "a workbook that is damaged": workbook(),
    "line 1: this is not JSON Lines": json.dumps(LONG.to_dict("records"), indent=1),
    "line 1: value has 1 values for 2": lines({"t": 0, "nodes": ["a", "b"], "value": [1]}),
    "line 2: value is 'True'": lines({"t": 0, "node": "a", "value": 1}, {"t": 0, "node": "b", "value": True}),
    r"line 1: value is '\[1\]'": lines({"t": 0, "node": "a", "value": [1]}),
    "line 3: column 'b' is 'high'": WIDE.replace("0.2", "high"),
    "line 3: column 'b' is inf": WIDE.replace("0.2", "inf"),
    "the day and the month could be either way": "t,a,b\n01/02/2024 12:00,1,2\n",
    "column 'note' is 'ok'.*remove the column": "t,a,note\n0,1,ok\n1,2,\n",
    "line 1: .* half of a character": lines({"t": 0, "node": "\ud800", "value": 1}),
    "Parquet file is cut short or damaged": TABLE.to_parquet().replace(b"PAR1", b"PAR1junk", 1),
    "2 columns are called 'b'": WIDE.replace("T", "b"),
    "line 2: Date is 45426, .* count of days": "Date,a\n45426,1\n45427,2\n",
    "line 2: time is 45426.41667, .* count of days": "time,a\n45426.41667,1\n45426.41668,2\n",
    "line 2: Time is 0.41667, .* count of days": "Date,Time,a\n45426,0.41667,1\n45426,0.41668,2\n",
    "line 5: column 'b' is 'x'": "t,b\ns,m\n0,1\nt,b\n1,x\n",
    "line 2: column 'b' is 'x'": "t,b\n0,x\n1,2\n",
    "there is no header": WIDE.partition("\n")[2],
    "'x', does not look like time": "x,y,z\n0.3,1,1\n0.1,2,2\n0.9,3,3\n0.25,4,4\n",
    "no column 'node' among 't', 'gene'": "t,gene,value\n0,1,0.5\n0,2,0.7\n",
    "line 2: a quote is never closed": 't,node,value,note\n0,a,1,"5 inch\n0,b,2,\n',
    "line 2: column 'a' is '1.234'; the point may mark thousands": "t;a;b\n0;1.234;0,5\n1;987;0,25\n",
}


@pytest.mark.parametrize("message", BAD)
def test_a_cut_or_wrong_file_is_refused(read, message):
    with pytest.raises(InputError, match=message):
        read(BAD[message])


@pytest.mark.parametrize(
    ("header", "time"),
    [
        ("time", "2024-01-01T13:00:00.25+01:00"),
        ("Timestamp", "2024-01-01 12:00:00,25 UTC"),
        ("Time (UTC)", "1-Jan-2024 12:00:00.2500000"),
        ("when", "01.01.2024 12:00:00.25"),
        ("Date;Time", "2024-01-01;12:00:00.250"),
    ],
)
def test_the_times_of_historians(read, header, time):
    assert_array_equal(read(f"{header};a;b\n{time};1;2\n").t, [NOON + 0.25])


@pytest.mark.parametrize("time", ["1/13/2024 12:00:01 PM", "13/01/2024 12:00:01", "2024-01-13 12:00:01 PM"])
def test_a_date_whose_day_cannot_be_a_month(read, time):
    assert_array_equal(read(f"t,a,b\n{time},1,2\n").t, [NOON + 12 * 86400 + 1])


@pytest.mark.parametrize("cells", [("1,200.5", "1,300"), ("1.200,5", "1.300"), ("1\xa0200,5", "1 300")])
def test_thousands_that_cannot_be_decimals(read, cells):
    assert_array_equal(read("t;a\n0;{}\n1;{}\n".format(*cells)).values[:1], [[[1200.5, 1300]]])


@pytest.mark.parametrize(("header", "step"), [("t", 1e-5), ("Timestamp (s)", 1e-5), ("time", 0.02)])
def test_seconds_since_midnight_are_no_serial_date(read, header, step):
    assert_array_equal(read(f"{header},a\n45426,1\n{45426 + step},2\n").t, [45426, 45426 + step])


def test_a_row_of_units_must_agree_with_the_fields(read):
    text = "t,node,angle_deg,p_pu\ns,,[°],p.u.\n0,a,180,2\n"
    assert_array_equal(read(text, SINE).values.ravel(), [np.pi, 2])
    with pytest.raises(InputError, match="line 2: the unit of angle_rad is '°'"):
        read(text.replace("_deg", "_rad"), SINE)

    def mapped(scale):
        # pandas writes a column of ids with a gap as floats.
        rows = {"column": ["U", "A", "f"], "node": [1, 1, None], "field": ["v_mag_kv", "v_ang_deg", None]}
        channels = pd.DataFrame(rows | {"scale": [scale, 1, 1]}).astype("string")
        return read("t,U,A\n,V,deg\n0,345000,0\n", parse_options("ac", network="ieee39", channels=channels))

    assert mapped(1e-3).values[0, 0, 0] == pytest.approx(1)
    with pytest.raises(InputError, match="the unit of column 'U' is 'V', but it is read as v_mag_kv"):
        mapped(1)


def test_a_branch_table_may_give_base_voltages(read):
    lines = pd.DataFrame({"from_bus": "a", "to_bus": ["b", "c"], "x_pu": 0.1, "from_kv": 500, "to_kv": 250})
    text = "t,node,v_mag_kv,v_ang_deg\n0,a,500,0\n0,b,500,0\n"
    assert_array_equal(read(text, parse_options("ac", network=lines)).values[0].ravel(), [1, 2])
    with pytest.raises(InputError, match="bus a has 400 kV here, and 500 elsewhere"):
        parse_options("ac", network=lines.assign(from_kv=[500, 400]))


def test_a_wide_file_has_series_and_groups(read, tmp_path):
    assert_array_equal(read(WIDE + "0,0.1,1.5\n1,7,7\n").series, [0, 0, 0, 1, 1])
    table = pd.concat([TABLE.assign(dish=dish, series=run) for dish in "xy" for run in (1, 2)])
    groups = open_recordings([table], NARX, "dish")
    assert list(groups) == ["x", "y"]
    assert_array_equal(groups["y"].series, [0, 0, 0, 1, 1, 1])
    assert_array_equal(groups["y"].select(slice(None)).values[:1, :, 3:], VALUES)


def test_devices_with_rows_of_their_own_share_frames(read):
    frames = read("t,a,b\n0,1,\n0.01,,2\n1.01,3,\n1,,4\n2,5,\n2.02,,6\n")
    assert_array_equal(frames.t, [0, 1, 2])
    assert_array_equal(frames.values[:1], [[[1, 3, 5], [2, 4, 6]]])


@pytest.mark.parametrize(
    "content",
    [
        "t,node,branch,v_mag_pu,v_ang_deg,p_pu\n0,1,,1,0,\n0,1,37,,,0.5\n0,2,,0.9,180,\n",
        "t,node,branch,v_mag_pu,v_ang_deg,p_pu\n0,1,NA,1,0,NA\n0,1,37.0,NA,NA,0.5\n0,2,NA,0.9,180,NA\n",
        lines(
            {"t": 0, "node": 1, "v_mag_pu": 1, "v_ang_deg": 0, "branches": {"37": {"p_pu": 0.5}}},
            {"t": 0, "nodes": ["2"], "branches": [None], "v_mag_pu": [0.9], "v_ang_rad": [np.pi]},
        ),
    ],
)
def test_readings_of_a_branch(read, content):
    frames = read(content, AC)
    assert frames.columns == (Column("1"), Column("1", "37"), Column("2"))
    assert_array_equal(frames.values[[1, 4], :, 0], [[0, np.nan, np.pi], [np.nan, 0.5, np.nan]])


def test_a_wide_file_of_several_fields_is_pointed_to_channels(read):
    with pytest.raises(InputError, match="give channels"):
        read("time,a1,a2,p1,p2\n0,1,2,3,4\n", AC)
    assert_array_equal(read(WIDE, SINE).values[0], VALUES[0])  # phases alone
