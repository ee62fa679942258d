"""What historians, recorders, spreadsheets and simulators write."""

import datetime as dt
import io
import json
import struct
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from topowatch import InputError
from topowatch.formats.recordings.reader import open_recordings
from topowatch.frames import Column
from topowatch.parsing import parse_options

NOON = 1742299200  # on 18 March 2025
GRID = {"model": "ac", "network": "ieee39"}
MAP = "column,node,field,status,good\nV,1,v_mag_pu,{0},{1}\nA,1,v_ang_rad,,\n"


@pytest.fixture
def read(tmp_path):
    def save_and_open(content, channels=None, name="a.csv", model="narx", columns=None, **options):
        if not isinstance(source := content, pd.DataFrame):
            (source := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        if channels:
            options["channels"] = pd.read_csv(io.StringIO(channels), dtype=str)
        return open_recordings([source], parse_options(model, **options), columns=columns)[""]

    return save_and_open


def values(recording):
    return recording.select(slice(None)).values


def stamped(stamps, header="time"):
    return f"{header};a;b\n" + "".join(f"{t};{row};{-row}\n" for row, t in enumerate(stamps))


@pytest.mark.parametrize(
    ("time", "form"),
    [
        *((f"{NOON}{half}", None) for half in (".5", "500", "500000", "500000000")),
        *(
            (f"{date} 12:00:00.5", None)
            for date in ("18-Mar-25", "18.03.25", "3/18/25", "18/03/25", "Mar 18, 2025")
        ),
        ("18-03-2025 12:00:00.5 pm", None),
        ("25/03/18 12:00:00.5", "%y/%m/%d %H:%M:%S"),
        ("2025077 13:00:00.5 +0100", "%Y%j %H:%M:%S.%f %z"),
        (f"{NOON}500", "ms"),
    ],
)
def test_kinds_of_times(read, time, form):
    assert_allclose(read(stamped([time]), time_format=form).t, [NOON + 0.5], rtol=0, atol=1e-6)


def test_times_that_need_to_be_told(read):
    assert_array_equal(read(stamped([0, 20], "t (ms)")).t, [0, 0.02])
    for time, form, t in (("01/03/25 12:00", "%d/%m/%y %H:%M", -17), ("20250318120000", "%Y%m%d%H%M%S", 0)):
        with pytest.raises(InputError, match=r"line 2: .*--time-format"):
            read(stamped([time]))
        assert_array_equal(read(stamped([time]), time_format=form).t, [NOON + t * 86400])
    with pytest.raises(InputError, match="line 2: t is '7'; it does not fit"):
        read(stamped([7]), time_format="%d/%m")


@pytest.mark.parametrize(("delimiter", "text"), [("space", "t  a  b\n 0 1   2\n"), (":", "t:a:b\n0:1:2\n")])
def test_a_delimiter_may_be_given(read, delimiter, text):
    assert_array_equal(values(read(text, delimiter=delimiter))[0], [[1], [2]])


@pytest.mark.parametrize("unit", [1, 60])
@pytest.mark.parametrize("newest_first", [False, True])
def test_coarse_stamps_are_spread(read, unit, newest_first):
    t = np.arange(7, 55) / 15 * unit
    header, *rows = stamped(NOON + t // unit * unit).splitlines(keepends=True)
    recording = read(header + "".join(rows[::-1] if newest_first else rows))
    assert_allclose(recording.t - NOON, t, atol=1e-6)
    assert_array_equal(values(recording)[0, 0], range(len(t)))
    assert "spread evenly" in recording.warnings[0]["message"]


@pytest.mark.parametrize(
    "stamps", [np.delete(NOON + np.arange(120) // 30, 40), [NOON] * 30, np.arange(120) // 30]
)
def test_coarse_stamps_that_cannot_be_spread_are_refused(read, stamps):
    with pytest.raises(InputError, match="column 'time': up to 30 rows share each time stamp"):
        read(stamped(stamps))


@pytest.mark.parametrize("runs", [1, 2])
def test_an_events_time_twice_is_one_run(read, runs):
    recording = read(stamped(np.tile(np.sort(np.r_[0:40, 5:40:10]), runs)))
    assert_array_equal(recording.t, np.tile(np.arange(40), runs))
    assert_array_equal(recording.series, np.repeat(range(runs), 40))
    assert values(recording)[0, 0, 4:7].tolist() == [4, 6, 7]
    assert recording.left_out.total() == 2 * 4 * runs


def test_many_events_are_still_one_run(read):
    recording = read(stamped([0, 0, 0, 1, 2, 2, 3, 4, 4, 5, 6, 6]))
    assert (recording.series.max(), values(recording)[0, 0].tolist()[1:]) == (0, [3, 5, 6, 8, 9, 11])


@pytest.mark.parametrize("dates", [["25-03-18"], ["25/03/18", "25/03/19"]])
def test_a_year_that_may_come_first_is_not_guessed(read, dates):
    with pytest.raises(InputError, match="or the year first"):
        read(stamped(dates))


def test_half_of_the_devices_repeating_a_second_is_one_run(read):
    rows = [
        (frame / 10 - (node > 2 and 50 <= frame < 60), node, 1 + frame / 1e3, 0.0)
        for frame in range(100)
        for node in range(1, 5)
    ]
    recording = read(pd.DataFrame(rows, columns=["t", "node", "v_mag_pu", "v_ang_rad"]).round(6), **GRID)
    assert (len(recording), recording.series.max(), recording.left_out.total()) == (100, 0, 20)


def test_a_first_column_that_merely_rises_is_not_the_time(read):
    table = pd.DataFrame({"biomass": 1.005 ** np.arange(20), "sugar": np.cos(np.arange(20))})
    assert [column.node for column in read(table).columns] == ["biomass", "sugar"]
    with pytest.raises(InputError, match="'biomass', does not look like time"):
        read(table.assign(biomass=1.1 ** np.arange(20)).to_csv(index=False))
    assert "'biomass', was taken for the time" in read(table.to_csv(index=False)).warnings[0]["message"]
    assert not read(table.to_csv(index=False), columns="t=biomass").warnings


def test_state_text_is_missing_and_counted(read):
    recording = read("t,a,b\n0,No Data,1\n1,2,I/O Timeout\n2,#DIV/0!,[-11059] No Good Data\n3,4,5\n")
    assert_array_equal(values(recording)[0], [[np.nan, 2, 4], [1, np.nan, 5]])
    assert recording.left_out == {"their cells hold text such as 'No Data'": 4}
    assert read("t,V,A\n0,Gestört,0\n1,1,0\n", MAP.format("", ""), **GRID).left_out.total() == 1


@pytest.mark.parametrize(
    ("name", "good", "usable", "unusable"),
    [
        ("Q", "", "0 2048 0x0804 1024 Good", "1 0x8800 0x2000 Bad"),
        ("STAT", "", "0 64 0x0880", "0x01C0 0x0830"),
        ("Q", "1", "1 1.0 true", "0 2048"),
        ("Q", "192 216", "192 0xD8", "0 64"),
        ("Q", "Valid", "valid", "Doubtful 0"),
        ("Q", "C37.118", "0 4 64", "0x4000"),
    ],
)
def test_status_words(read, name, good, usable, unusable):
    words = [*usable.split(), *unusable.split()]
    text = f"t,V,A,{name}\n" + "".join(f"{t},1,0,{word}\n" for t, word in enumerate(words))
    recording = read(text, MAP.format(name, good), **GRID)
    assert_array_equal(np.isfinite(values(recording)[0, 0]), [word in usable.split() for word in words])
    assert recording.left_out.total() == len(unusable.split())


def test_a_status_that_rejects_most_readings_must_be_explained(read):
    channels = "column,node,field,status\nV,1,v_mag_pu,Q\n"
    with pytest.raises(
        InputError, match=r"column 'Q' is mostly 1.*write 1 in the channel map's column `good`"
    ):
        read("t,V,Q\n0,1,1\n1,1,1\n2,0,0\n", channels, **GRID)


@pytest.mark.parametrize(
    ("header", "columns"),
    [("Timestamp,TagName,Value,Quality", None), ("t,P,X,OK", "tag=P,value=X,quality=OK")],
)
def test_a_row_for_each_tag(read, header, columns):
    channels = "column,node,field,branch,device\nV,1,v_mag_kv,,r1\nCB,1,closed,1,r1\nMW,2,p_mw,1,r2\n"
    rows = "0,V,345,Good\n0,CB,Closed,Good\n0.2,mw,50,Good\n1,other,text,?\n4,V,0,Bad\n4,CB,OPEN,Good\n"
    recording = read(
        f"{header}\n{rows}4.1,mw,Comm Fail,Good\n".replace("mw", "MW"), channels, columns=columns, **GRID
    )
    assert recording.columns == (Column("1", None, "r1"), Column("1", "1", "r1"), Column("2", "1", "r2"))
    frame, column, found = recording.rows(slice(None))
    assert (recording.t[frame].tolist(), column.tolist()) == ([0, 0, 0.2, 4], [0, 1, 2, 1])
    assert_allclose(found[[0, 6, 4, 6], range(4)], [1, 1, 0.5, 0])
    assert recording.left_out.total() == 2


def test_a_double_point_status_through_a_map(read):
    channels = "column,node,field,branch,offset\nCB,1,closed,1,-1\n"
    recording = read("t,CB\n0,2\n1,0\n2,1\n", channels, **GRID)
    assert (values(recording)[6, 0].tolist(), recording.left_out.total()) == ([1, 0], 1)


SCANS = pd.DataFrame(
    {"t": [0, 0.1, 4], "node": 1, "branch": 1, "device": ["1", "r", "r"], "closed": [True, True, False]}
)


@pytest.mark.parametrize(
    "content",
    [
        SCANS,
        SCANS.to_parquet(),
        SCANS.to_csv(index=False),
        SCANS.assign(closed=["1.0", "Closed", "open"], device=["", "r", "r"]).to_csv(index=False),
        "\n".join(
            map(
                json.dumps,
                [
                    {"t": 0, "nodes": [1], "branches": [1], "devices": [None], "closed": [1]},
                    {"t": 0.1, "node": 1, "device": "r", "branches": {"1": {"closed": True}}},
                    {"t": 4, "nodes": [1], "branches": [1], "device": "r", "closed": [0]},
                ],
            )
        ),
    ],
    ids=["frame", "parquet", "csv", "words", "json"],
)
def test_devices_and_breaker_status(read, content):
    recording = read(content, **GRID)
    assert recording.columns == (Column("1", "1"), Column("1", "1", "r"))
    assert_array_equal(recording.t, [0, 0.1, 4])
    assert_array_equal(values(recording)[6], [[1, np.nan, np.nan], [np.nan, 1, 0]])


def test_held_in_a_wide_file(read):
    assert_array_equal(values(read("t,x,x_held,y\n0,1,true,2\n")).ravel(), [1, 2, 1, np.nan])


def test_scans_take_no_room_where_there_is_no_reading(read):
    device, scan = np.indices((2000, 5)).reshape(2, -1)
    table = pd.DataFrame({"t": 4 * scan + device / 500, "node": 1, "device": device + 2, "v_mag_pu": 1.0})
    tracemalloc.start()
    recording = read(table, **GRID)
    frame, column, _ = recording.rows(slice(None))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(recording.t[frame], np.sort(table.t))
    assert_array_equal(column, np.tile(np.arange(2000), 5))
    assert peak < 20e6  # a dense block would take 1.1 GB


def test_a_workbook_with_notes_a_title_and_a_sheet_for_each_device(read):
    book, start = openpyxl.Workbook(), dt.datetime(2025, 3, 18, 12)
    book.active.append(["Exported by", "the historian"])
    book.active.append(["Unit", "per unit"])
    for name, cells in (("a", [1, "No Data"]), ("b", [0.25, 4])):
        sheet = book.create_sheet(name)
        for row in (["Report"], [], ["Time", name], [start, cells[0]]):
            sheet.append(row)
        sheet.append([start + dt.timedelta(milliseconds=20), cells[1]])
    sheet.append([start + dt.timedelta(milliseconds=40), 5])
    book.save(file := io.BytesIO())
    recording = read(file.getvalue(), name="a.xlsx")
    assert_allclose(recording.t - NOON, [0, 0.02, 0.04], atol=1e-6)
    assert_array_equal(values(recording)[0], [[1, np.nan, np.nan], [0.25, 4, 5]])
    sheet["B5"] = "1.2.3"
    book.save(file := io.BytesIO())
    with pytest.raises(InputError, match=r"sheet 'b', line 5: column 'b' is '1\.2\.3'"):
        read(file.getvalue(), name="a.xlsx")


CFG = """Mill,PMU7,2013
3,2A,1D
1,V,,,kV,0.001,0,0,-32767,32767,345,3.45,S
2,A,,,deg,0.01,0,0,-32767,32767,345,3.45,S
1,CB,,,0
50
1
50,3
18/03/2025,07:00:00.000000
18/03/2025,07:00:00.000000
{}
1
-5,-5
0,0
"""
SAMPLES = [(1, 0, 3450, 9000, 1), (2, 20000, 3450, 0, 1), (3, 40000, 1725, 0, 0)]
RECORD_MAP = "column,node,field,branch\nV,1,v_mag_kv,\nA,1,v_ang_deg,\nCB,1,closed,1\n"


@pytest.mark.parametrize("kind", ["ASCII", "BINARY"])
def test_comtrade_gives_primary_values_in_utc(read, tmp_path, kind):
    rows = [
        struct.pack("<IIhhH", *row) if kind == "BINARY" else ",".join(map(str, row)).encode() + b"\n"
        for row in SAMPLES
    ]

    def record(channels=RECORD_MAP):
        return read(CFG.format(kind), channels, "r.cfg", **GRID)

    with pytest.raises(InputError, match=r"r\.dat is not there"):
        record()
    (tmp_path / "r.dat").write_bytes(b"".join(rows[:2]))
    with pytest.raises(InputError, match="cut short"):
        record()
    (tmp_path / "r.dat").write_bytes(b"".join(rows))
    assert_allclose(record().t - NOON, [0, 0.02, 0.04], atol=1e-6)
    assert_allclose(values(record())[[0, 1, 6], [0, 0, 1]], [[1, 1, 0.5], [np.pi / 2, 0, 0], [1, 1, 0]])
    with pytest.raises(InputError, match="the unit of column 'A' is 'deg'"):
        record(RECORD_MAP.replace("_deg", "_rad"))


def test_a_waveform_is_no_magnitude(read):
    wave = pd.DataFrame({"t": np.arange(64) / 1600, "V": np.sin(np.arange(64) * np.pi / 16), "A": 0.0})
    with pytest.raises(InputError, match="'V' swings to both sides of zero"):
        read(wave, MAP.format("", ""), **GRID)
