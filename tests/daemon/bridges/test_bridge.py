import csv
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from click.testing import CliRunner

from topowatch.formats.recordings.reader import open_recordings
from topowatch.parsing import parse_options
from topowatch_daemon.cli.main import main
from topowatch_sim import pmu
from topowatch_sim.ac import simulate
from topowatch_sim.pmu_frames import Channel, Encoder, Reading, Station
from topowatch_sim.pmu_server import Server

T = 1_714_564_800
STATION = Station("A", [Channel("V")])
PMU = Encoder([STATION], id_code=7)


def frames(first, count, encoder=PMU, stat=0):
    readings = [[Reading([k] * len(encoder.stations[0].channels), stat)] for k in range(first, first + count)]
    return [encoder.data(T + (first + k) / 50, one) for k, one in enumerate(readings)]


@pytest.fixture
def bridge(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.bin").write_bytes(b"".join([PMU.configuration(T), *frames(1, 5)]))
    (tmp_path / "map.csv").write_text("column,node,field\nA.V.mag_v,1,v_mag_pu\n")

    def run(line, status=0):
        runner = CliRunner(env={"OMP_NUM_THREADS": "1"})
        result = runner.invoke(main, f"bridge c37118 {line}", catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def start(bridge):
    started = []

    def run(line):
        command = [sys.executable, "-m", "topowatch_daemon", "bridge", "c37118", *line.split()]
        started.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.communicate()


def column(name, path="out.csv"):
    try:
        with open(path, newline="") as file:
            return [float(row[name] or "nan") for row in csv.DictReader(file)]
    except FileNotFoundError:
        return []


def test_a_real_devices_phases_become_its_own_positive_sequence(bridge, shared_data, tmp_path):
    capture = shared_data / "c37118" / "C37.118_1PMU_TCP.bin"
    (tmp_path / "map.csv").write_text(bridge(f"{capture} --print-map").stdout)
    bridge(f"{capture} --channels map.csv --output out.csv")
    # The rows alternate between the three phases and the channel that the device works out from them.
    kv, angle = np.reshape([column("v_mag_kv"), column("v_ang_rad")], (2, 252, 2))
    assert kv[0] == pytest.approx(100.044349 * np.sqrt(3))
    assert np.ptp(kv, axis=1).max() < 1e-4 and np.ptp(angle, axis=1).max() < 1e-6


def test_the_csv_widens_when_the_device_gains_a_channel(bridge, tmp_path, caplog):
    wider = replace(PMU, stations=[replace(STATION, channels=[Channel("I", True), Channel("V")])])
    with (tmp_path / "a.bin").open("ab") as file:
        file.writelines([wider.configuration(T), *frames(6, 1, wider), *frames(7, 1, wider, stat=0x8000)])
    bridge("a.bin --output out.csv")
    np.testing.assert_equal(column("A.V.mag_v"), [1, 2, 3, 4, 5, 6, np.nan])
    np.testing.assert_equal(column("A.I.mag_a"), [np.nan] * 5 + [6, np.nan])
    assert "1 frames of 'A' are left empty" in caplog.text


def test_a_cut_file_is_refused_but_its_whole_frames_are_kept(bridge, tmp_path):
    (tmp_path / "a.bin").write_bytes((tmp_path / "a.bin").read_bytes()[:-3])
    assert "cut short" in bridge("a.bin --output out.csv", status=2).stderr
    assert column("A.V.mag_v") == [1, 2, 3, 4]


@pytest.mark.parametrize("scheme", ["tcp", "udp"])
def test_it_asks_starts_and_stops_a_device(start, eventually, scheme):
    with Server(scheme, ("127.0.0.1", 0), PMU.configuration(T), iter(frames(1, 20)), 0.001) as device:
        process = start(f"{device.url} --id-code 7 --output out.csv")
        eventually(lambda: len(column("t")) == 20)
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0
        eventually(lambda: device.commands[-1] == 1)
    assert list(dict.fromkeys(device.commands)) == [5, 2, 1] and column("A.V.mag_v") == list(range(1, 21))


@pytest.mark.slow
def test_commands_on_tcp_with_data_on_udp_and_cfg_3_alone(start, eventually, free_port):
    data, metrics = free_port(), free_port()
    described, sent = PMU.configuration_3(T), iter([*frames(1, 19), *frames(20, 1, stat=0x2000)])
    with Server("tcp", ("127.0.0.1", 0), described, sent, 0.001, ("127.0.0.1", data)) as device:
        start(f"{device.url} --id-code 7 --data udp://:{data} --metrics :{metrics} --output out.csv")
        eventually(lambda: len(column("t")) == 20)
    assert column("A.V.mag_v")[:19] == list(range(1, 20))
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{metrics}/metrics") as response:
        lines = response.read().decode().splitlines()
    assert "topowatch_bridge_frames_received_total 20.0" in lines
    assert 'topowatch_bridge_frames_flagged_total{station="A"} 1.0' in lines


def test_a_digital_input_is_published_as_breaker_status(bridge, mosquitto, connect, tmp_path):
    encoder, watcher = Encoder([replace(STATION, digitals=["52A", "52B"])]), connect(topics=["frames"])
    (tmp_path / "b.bin").write_bytes(encoder.configuration(T) + encoder.data(T, [Reading([1], digital=0b01)]))
    rows = ["column,node,field,branch,device,scale,offset", "A.52A,1,closed,7,A", "A.52B,1,closed,8,A,-1,1"]
    (tmp_path / "map.csv").write_text("\n".join(rows))
    bridge(f"b.bin --channels map.csv --broker {mosquitto.url}")
    watcher.wait("the frame", lambda: watcher.latest["frames"])
    ids = {"nodes": ["1", "1"], "branches": ["7", "8"], "devices": ["A", "A"]}
    assert watcher.latest["frames"] == {"t": T, "closed": [1, 1]} | ids


def test_frames_that_the_broker_refuses_are_not_called_published(bridge, mosquitto):
    (mosquitto.folder / "acl").write_text("topic read #\n")
    mosquitto.stop()
    mosquitto.start("acl_file acl\n")
    said = bridge(f"a.bin --channels map.csv --broker {mosquitto.url} --speed 0", status=2).stderr
    assert "took 0 frames and refused 5 (Not authorized)" in said and "were published" not in said


def test_it_listens_to_a_device_that_takes_no_commands(start, eventually, free_port):
    port = free_port()
    start(f"udp://:{port} --listen --output out.csv")
    with socket.socket(type=socket.SOCK_DGRAM) as device:

        def heard():
            for frame in (*frames(3, 1), PMU.configuration(T)):
                device.sendto(frame, ("127.0.0.1", port))
            return column("A.V.mag_v")

        assert set(eventually(heard)) == {3}


def test_it_outlives_the_device_and_the_broker(start, mosquitto, connect, eventually, free_port):
    address, watcher = ("127.0.0.1", free_port()), connect(topics=["frames"])
    process = start(f"tcp://127.0.0.1:{address[1]} --id-code 7 --channels map.csv --broker {mosquitto.url}")
    with Server("tcp", address, PMU.configuration(T), iter(frames(1, 5)), 0.001):
        watcher.wait("frames", lambda: watcher.latest["frames"].get("v_mag_pu") == [5])
    assert watcher.latest["frames"] == {"t": T + 0.1, "nodes": ["1"], "v_mag_pu": [5]}
    mosquitto.stop()
    changed = replace(PMU, stations=[replace(STATION, polar=False)])
    with Server("tcp", address, changed.configuration(T), iter(frames(6, 5, changed)), 0.001) as device:
        assert device.finished.wait(30)
        process.send_signal(signal.SIGSTOP)  # so that the watcher is back first
        mosquitto.start()
        watcher = connect(topics=["frames"])
        process.send_signal(signal.SIGCONT)
        watcher.wait("the frames that it kept", lambda: watcher.latest["frames"].get("v_mag_pu") == [10])
    process.terminate()
    assert "10 frames were published" in process.communicate(timeout=30)[1] and process.returncode == 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a.bin", "either --broker URL or --output FILE"),
        ("a.bin --broker DEAF", "--print-map"),
        ("a.bin --broker mqtt://DEAF --channels map.csv", "cannot use the broker"),
        ("a.bin --output map.csv", "--overwrite"),
        ("a.bin --channels map.csv --output map.csv --overwrite", "overwrite the input"),
        ("a.bin --output out.csv --id-code 8", "give --id-code 7"),
        ("a.bin --output out.csv --channels wrong.csv", "did you mean 'A.V.mag_v'?"),
        ("absent.bin --output out.csv", "cannot read absent.bin"),
        ("map.csv --output out.csv", "no IEEE C37.118 data"),
        ("bare.bin --output out.csv", "no configuration frame"),
        ("test.bin --output out.csv --channels map.csv", "test mode"),
        ("a.pcap --output out.csv", "tshark"),
        ("http://DEAF --output out.csv", "tcp://HOST:PORT"),
        ("tcp://DEAF --output out.csv --seconds 0.2", "check its address"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_no_file(bridge, tmp_path, line, cause):
    (tmp_path / "wrong.csv").write_text("column,node,field\nA.V.mag,1,v_mag_pu\n")
    (tmp_path / "bare.bin").write_bytes(b"".join(frames(1, 5)))
    (tmp_path / "test.bin").write_bytes(b"".join([PMU.configuration(T), *frames(1, 5, stat=0x8000)]))
    (tmp_path / "a.pcap").write_bytes(b"\xd4\xc3\xb2\xa1" + bytes(20))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # ours, and refuses connections
        result = bridge(line.replace("DEAF", f"127.0.0.1:{deaf.getsockname()[1]}"), status=2)
    assert cause in result.stderr and result.stderr.count("Error:") == 1
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize("form", ["", "--three-phase --integer --rectangular", "--three-phase --cfg-3"])
def test_the_simulated_device_gives_back_its_scenario(bridge, tmp_path, form):
    assert CliRunner().invoke(pmu.main, f"grid.bin --metered 2 --frames 20 --seed 3 {form}").exit_code == 0
    starter = bridge("grid.bin --print-map").stdout
    (tmp_path / "map.csv").write_text(starter.replace(",BUS ", ",").replace(",LINE ", ","))
    bridge("grid.bin --channels map.csv --output out.csv")
    found = open_recordings([tmp_path / "out.csv"], parse_options("ac", network="ieee39"))[""].select(
        slice(None)
    )
    grid = simulate("ieee39", seed=3, frames=20, metered=["2"], response="circuits")
    own = [list(zip(grid.nodes, grid.branches, strict=True)).index(column[:2]) for column in found.columns]
    wanted = [grid.fields[name][:, own].T for name in ("v_mag_pu", "v_ang_rad", "i_mag_pu", "i_ang_rad")]
    assert len(own) == 5
    np.testing.assert_allclose(found.values[:4], wanted, atol=1e-3)
