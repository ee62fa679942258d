import cmath
import csv
import math
import struct
from binascii import crc_hqx
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from topowatch_daemon.bridges.c37118.framing import START, command
from topowatch_daemon.bridges.c37118.starter import starter_map
from topowatch_daemon.bridges.c37118.stream import (
    LEAP_SECOND,
    NO_CONFIGURATION,
    OTHER_STREAM,
    UNCONFIRMED,
    Stream,
)
from topowatch_sim.pmu_frames import Channel, Encoder, Reading, Station

T = 1_714_564_800
STATION = Station("A", [Channel("V", step=10.0), Channel("I", True, step=0.5)], integer=True)
PMU = Encoder([STATION], id_code=7)
PHASORS = [cmath.rect(200_000, 2.5), cmath.rect(400, -1.0)]
fuzz = settings(derandomize=True, deadline=None, max_examples=150, database=None)


def frames(encoder, first, count, stat=0):
    readings = [Reading(PHASORS, stat)] * len(encoder.stations)
    return b"".join(encoder.data(T + k / 50, readings) for k in range(first, first + count))


def decode(*chunks, stream=None):
    """Each column's values, over every configuration that has it."""
    stream, found = stream or Stream(), {"t": []}
    for block in [*(block for chunk in chunks for block in stream.feed(chunk)), *stream.feed(b"", last=True)]:
        found["t"] += block.t.tolist()
        for name, values in zip(block.configuration.columns, block.values.T, strict=True):
            found.setdefault(name, []).extend(values.tolist())
    return found


def sealed(body):
    body = body[:2] + (len(body) + 2).to_bytes(2) + body[4:]
    return body + crc_hqx(body, 0xFFFF).to_bytes(2)


# The last frame of each capture, as tshark 4.0 decodes its pcap.
@pytest.mark.parametrize(
    ("capture", "count", "t", "phasor", "volts", "degrees", "hertz"),
    [
        ("1PMU_TCP", 252, 1217606735.14, "Blue PMU.V1LPM", 100043.947, -89.928, 50.0),
        ("1PMU_UDP", 356, 1217607498.68, "PMU1.VA", 100.077, -89.769, 50.001),
        ("4in1PMU_TCP", 1342, 1217607032.5, "PMU1.VA", 100.072, -89.819, 50.0),
    ],
)
def test_real_devices(shared_data, capture, count, t, phasor, volts, degrees, hertz):
    data, stream = (shared_data / "c37118" / f"C37.118_{capture}.bin").read_bytes(), Stream()
    found = decode(*(data[at : at + 14_600] for at in range(0, len(data), 14_600)), stream=stream)
    assert (len(found["t"]), stream.problems, stream.splitter.skipped) == (count, {}, 0)
    frequency = found[f"{phasor.partition('.')[0]}.frequency_hz"][-1]
    last = (
        found["t"][-1],
        found[f"{phasor}.mag_v"][-1],
        math.degrees(found[f"{phasor}.ang_rad"][-1]),
        frequency,
    )
    assert last == pytest.approx((t, volts, degrees, hertz), abs=5e-4, rel=0)


def test_a_command_is_the_standards():
    assert command(7734, START, 1149591600)[:10] == bytes.fromhex("aa4100121e3644856030")
    assert crc_hqx(command(7734, START, 0), 0xFFFF) == 0


def test_every_format_in_one_concentrator():
    forms = [(integer, polar) for integer in (False, True) for polar in (False, True)]
    stations = [
        replace(
            STATION, name=f"S{k}", integer=integer, polar=polar, nominal_hz=50, analogs=["MW"], digitals="xy"
        )
        for k, (integer, polar) in enumerate(forms)
    ]
    encoder = Encoder(stations, time_base=2**24 - 1)
    reading = Reading(PHASORS, 0, 49.95, -0.25, [-12], 0b10)
    found = decode(encoder.configuration(T) + encoder.data(T + 0.98, [reading] * 4, time_quality=0x25))
    assert (found["t"], found["time_quality"]) == ([T + 0.98], [0x25])
    wanted = {"V.mag_v": 200_000, "V.ang_rad": 2.5, "I.mag_a": 400, "I.ang_rad": -1, "frequency_hz": 49.95}
    wanted |= {"rocof_hz_per_s": -0.25, "MW": -12, "digital1": 2, "x": 0, "y": 1}
    for station in stations:
        assert {name: found[f"{station.name}.{name}"][0] for name in wanted} == pytest.approx(
            wanted, rel=1e-3
        )


def test_a_polar_integer_magnitude_is_unsigned():
    data = PMU.configuration(T) + PMU.data(T, [Reading([327_680, 30_000])])
    assert decode(data)["A.V.mag_v"] + decode(data)["A.I.mag_a"] == pytest.approx([327_680, 30_000])


@pytest.mark.parametrize("integer", [False, True])
@pytest.mark.parametrize("polar", [False, True])
def test_an_absent_phasor_is_missing_alone(integer, polar):
    encoder = Encoder([replace(STATION, integer=integer, polar=polar)])
    found = decode(encoder.configuration(T) + encoder.data(T, [Reading([complex("nan"), 400])]))
    assert np.isnan([found["A.V.mag_v"], found["A.V.ang_rad"]]).all() and found["A.I.mag_a"] == [400]


@pytest.mark.parametrize(
    ("stat", "usable"),
    [
        *((bad, False) for bad in (0x8000, 0x4000, 0xC000, 0x2000, 0x1000, 0x01C0)),
        (0x0A8F, True),
        (0x0400, True),
    ],
)
def test_the_status_word_empties_only_its_own_station(stat, usable):
    encoder = Encoder([STATION, replace(STATION, name="B")])
    found = decode(encoder.configuration(T) + encoder.data(T, [Reading(PHASORS, stat), Reading(PHASORS)]))
    assert (found["A.stat"], found["A.status"] == [0], found["B.I.mag_a"]) == ([stat], usable, [400])
    assert np.isfinite([found["A.V.mag_v"], found["A.frequency_hz"]]).ravel().tolist() == [usable] * 2


@pytest.mark.parametrize(
    ("quality", "stat", "usable"),
    [
        (0x0F, 0, False),  # clock failure
        (0x07, 0, False),  # within 1 ms
        (0x06, 0, True),  # within 100 microseconds
        (0x30, 0, True),  # only leap flags
        (0, 0x0010, False),  # unlocked, by nobody knows how much
        (0x04, 0x0030, True),
        (0, 0x00B0, True),
    ],
)
def test_a_clock_that_may_be_far_off_empties_the_frame(quality, stat, usable):
    found = decode(PMU.configuration(T) + PMU.data(T + 1, [Reading(PHASORS, stat)], quality))
    assert (np.isfinite(found["A.V.ang_rad"][0]), found["A.status"] == [0]) == (usable, usable)


@pytest.mark.parametrize("stamp", [0, -1], ids=["as midnight", "as 23:59:59 again"])
def test_a_leap_second_is_left_out(stamp):
    midnight, stream = 1_483_228_800, Stream()
    seconds = [(-2, 0x10, 1), (-1, 0x10, 1), (stamp, 0x10, 9), (0, 0x30, 1), (1, 0x20, 1)]
    data = [
        PMU.data(midnight + second + k / 10, [Reading([10 * mark, 0])], flags)
        for second, flags, mark in seconds
        for k in range(10)
    ]
    found = decode(PMU.configuration(T), *data, stream=stream)
    assert found["t"] == pytest.approx(midnight - 2 + np.arange(40) / 10, rel=0, abs=1e-5)
    assert set(found["A.V.mag_v"]) == {10} and stream.problems == {LEAP_SECOND: 10}


@pytest.mark.parametrize("fragment_bytes", [60_000, 100])
@pytest.mark.parametrize(("integer", "polar"), [(True, True), (True, False), (False, True)])
def test_cfg_3_describes_what_cfg_2_does(integer, polar, fragment_bytes):
    station = replace(STATION, integer=integer, polar=polar, nominal_hz=50, analogs=["MW"], digitals="xy")
    encoder = Encoder([station, replace(station, name="B")])
    data = encoder.data(T, [Reading(PHASORS, 0, 49.9, 0.1, [-12], 0b10)] * 2)
    wanted = {name: pytest.approx(cells) for name, cells in decode(encoder.configuration(T), data).items()}
    assert decode(encoder.configuration_3(T, fragment_bytes), data) == wanted


def test_cfg_3_has_long_names_and_an_angle_offset():
    encoder = Encoder([replace(STATION, name="Zürich Oerlikon Nord")])
    described = encoder.configuration_3(T)[:-2].replace(
        struct.pack(">ff", 10, 0), struct.pack(">ff", 10, 0.5)
    )
    assert decode(sealed(described), frames(encoder, 0, 1))["Zürich Oerlikon Nord.V.ang_rad"] == [2.0]


@pytest.mark.parametrize(
    ("names", "wanted"),
    [
        ("V0,V2,V1", {"V1": ""}),
        ("VAB,VBC,VCA", {}),
        ("V L1-L2,BUS AB,U12,3V0,VN,V ZERO", {}),
        ("V1,V2,V3", {}),
        ("VA,VB", {}),
        ("VB", {"VB": "b"}),
        ("VBUS", {"VBUS": ""}),
        ("VALPM,VBLPM,VCLPM,V1LPM", {"VALPM": "a", "VBLPM": "b", "VCLPM": "c", "V1LPM": ""}),
        ("UL1,UL2,UL3", {"UL1": "a", "UL2": "b", "UL3": "c"}),
        ("I1RPM,I1SPM,I1TPM", {"I1RPM": "", "I1SPM": "", "I1TPM": ""}),
        ("IARPM,IASPM,IATPM", {}),
        ("IR,IS,IT,IN", {"IR": "a", "IS": "b", "IT": "c"}),
        ("I LINE A,I LINE B,I LINE C", {}),
    ],
)
def test_the_starter_map_leaves_what_is_in_doubt(names, wanted):
    stream, channels = Stream(), [Channel(name, name[0] == "I") for name in names.split(",")]
    stream.feed(Encoder([Station("N.1", channels)]).configuration(T))
    rows = list(csv.DictReader(starter_map(stream.configuration).splitlines()))
    assert len(rows) == 2 * len(channels) and all(row["field"] or row["note"] for row in rows)
    assert {row["column"].split(".")[2]: row["phase"] for row in rows if row["field"]} == wanted
    assert not any("." in row["node"] + row["branch"] + row["device"] for row in rows)


@pytest.mark.parametrize(("rate", "period_s"), [(50, 0.02), (-5, 5.0)])
def test_a_negative_rate_is_seconds_a_frame(rate, period_s):
    stream = Stream()
    stream.feed(replace(PMU, rate=rate).configuration(T))
    assert stream.configuration.period_s == period_s


RESCALED = replace(
    PMU, stations=[replace(STATION, channels=[Channel("V", step=20.0), Channel("I", True, 1)])]
)
FLOATING = replace(PMU, stations=[replace(STATION, integer=False)])


@pytest.mark.parametrize("new", [RESCALED, FLOATING], ids=["same size", "new size"])
@pytest.mark.parametrize(
    "story",
    ["o C n", "o O C n", "o O n C n", "o N C N n", "o O c O n C n"],
    ids=["unannounced", "notice", "notice, late", "flag after", "notice, asked twice"],
)
def test_each_frame_is_read_with_its_own_configuration(story, new):
    """o and n are old and new frames, capitals carry the flag; c and C are the two configurations."""
    data, count = PMU.configuration(T), 0
    for step in story.split():
        if step in "cC":
            data += (new if step == "C" else PMU).configuration(T)
        else:
            data += frames(new if step in "nN" else PMU, count, 3, stat=0x0400 * step.isupper())
            count += 3
    found = decode(data)
    assert found["t"] == sorted(found["t"]) and found["A.V.mag_v"] == pytest.approx([200_000] * count)


def test_frames_wait_for_their_configuration():
    stream = Stream()
    assert not stream.feed(frames(PMU, 0, 2)) and stream.needs_configuration
    assert len(decode(PMU.configuration(T), frames(PMU, 2, 1), stream=stream)["t"]) == 3


@pytest.mark.parametrize(
    ("more", "kept", "problem"),
    [
        (frames(FLOATING, 1, 2), 1, NO_CONFIGURATION),
        (frames(replace(PMU, id_code=8), 1, 2), 1, OTHER_STREAM),
        (frames(PMU, 1, 2, stat=0x0400), 3, UNCONFIRMED),
    ],
    ids=range(3),
)
def test_what_cannot_be_read_is_counted(more, kept, problem):
    stream = Stream()
    assert len(decode(PMU.configuration(T), frames(PMU, 0, 1), more, stream=stream)["t"]) == kept
    assert stream.problems == {problem: 2}


def test_a_damaged_size_does_not_stall_the_stream():
    stream = Stream()
    stream.feed(PMU.configuration(T) + frames(PMU, 0, 1))
    (block,) = stream.feed(b"\xaa\x02\xff" + frames(PMU, 1, 2)[3:])
    assert block.t.tolist() == [T + 0.04]


def test_a_devices_names_stay_text_and_apart():
    names = ["=1+1", "V", "v", "", 'a,"b";c:\x1b\n']
    station = Station("@SUM(A1)", [Channel(name) for name in names])
    stream = Stream()
    stream.feed(Encoder([station, station, replace(station, name="-2")]).configuration(T))
    columns = stream.configuration.columns
    assert len({name.casefold() for name in columns}) == len(columns)
    cells = [*columns, *starter_map(stream.configuration).replace("\n", ",").split(",")]
    assert not [
        c for c in cells if c.startswith(tuple("=+-@")) or set(c) & set(',";:') or not c.isprintable()
    ]


GOOD = PMU.configuration(T) + frames(PMU, 0, 20)
SIZE = len(frames(PMU, 0, 1))


@fuzz
@given(st.lists(st.integers(0, len(GOOD))))
def test_how_the_bytes_are_split_means_nothing(cuts):
    cuts, stream = [0, *sorted(cuts), len(GOOD)], Stream()
    assert decode(*map(GOOD.__getitem__, map(slice, cuts, cuts[1:])), stream=stream) == decode(GOOD)
    assert not stream.splitter.skipped and not stream.splitter.cut_short


@fuzz
@given(st.integers(len(GOOD) - 20 * SIZE, len(GOOD) - 1), st.binary(max_size=60), st.integers(0, 1))
def test_damage_costs_only_the_frame_that_it_touches(at, junk, removed):
    found = decode(GOOD[:at] + junk[:30], junk[30:] + GOOD[at + removed :])
    assert len(found["t"]) >= 19 and set(found["t"]) <= set(decode(GOOD)["t"])
    assert found["A.V.mag_v"] == pytest.approx([200_000] * len(found["t"]))


@fuzz
@given(st.integers(len(GOOD) - 3 * SIZE, len(GOOD)))
def test_a_cut_inside_a_frame_is_noticed(end):
    stream = Stream()
    decode(GOOD[:end], stream=stream)
    assert stream.splitter.cut_short == bool((len(GOOD) - end) % SIZE)


@fuzz
@given(
    st.dictionaries(st.integers(14, 83), st.integers(0, 255), max_size=4), st.binary(min_size=40, max_size=40)
)
@pytest.mark.filterwarnings("error")
def test_any_frame_with_a_good_checksum_is_read_or_counted(edits, noise):
    described = bytearray(FLOATING.configuration(T)[:-2])
    for at, byte in edits.items():
        described[at] = byte
    stream = Stream()
    stream.feed(sealed(bytes(described)))
    size = stream.configuration.size if stream.configuration else 30
    found = decode(sealed((GOOD[-SIZE:][:14] + noise)[: size - 2]), stream=stream)
    assert len(found["t"]) == 1 or stream.problems
    assert not np.isinf(list(found.values())).any()
