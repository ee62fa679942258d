import json
import os
import sys

import networkx as nx
import numba
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from topowatch import cluster
from topowatch_daemon.cli import progress as meter
from topowatch_daemon.cli.main import main

INFER = "infer wide.csv --model sine --channels map.csv"


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a, b, c = np.random.default_rng(0).normal(size=(3, 80))
    flows = {"Pa": np.sin(a - b), "Pb": np.sin(b - a) + np.sin(b - c), "Pc": np.sin(c - b)}
    pd.DataFrame({"Aa": a, "Ab": b, "Ac": c, **flows}).to_csv("wide.csv", index_label="time")
    rows = [
        f"{kind}{node},{node},{field}"
        for node in "abc"
        for kind, field in (("A", "angle_rad"), ("P", "p_pu"))
    ]
    (tmp_path / "map.csv").write_text("\n".join(["column,node,field", *rows]))
    series = {"a": a, "b": 0.8 * np.roll(a, 1) + 0.1 * b, "c": c}
    pd.DataFrame(series).to_csv("series.csv", index_label="t")

    def run(line, status=0):
        result = CliRunner(env={"OMP_NUM_THREADS": "1"}).invoke(main, line, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


def test_the_extension_chooses_the_format(cli, tmp_path):
    cli(f"{INFER} --output edges.CSV --plot graph.pdf")
    assert pd.read_csv("edges.CSV")[["source", "target"]].to_numpy().tolist() == [["a", "b"], ["b", "c"]]
    assert (tmp_path / "graph.pdf").read_bytes().startswith(b"%PDF")
    cli(f"{INFER} --output graph.graphml")
    assert list(nx.read_graphml("graph.graphml").edges) == [("a", "b"), ("b", "c")]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--output map.csv", "would overwrite the input map.csv"),
        ("--output link.csv", "would overwrite the input wide.csv"),
        ("--network series.csv --output series.csv", "would overwrite the input series.csv"),
        ("--output out.json --plot absent/graph.png", "cannot write"),
        ("--output out.json --plot graph.doc", "end it in .png"),
        ("--output out.xlsx", "cannot write .xlsx"),
        ("--output out.txt", "cannot write .txt"),
        ("--output now.m", "give --model ac and --network"),
        ("--output out.graphml --by run", "several graphs"),
        ("--output out.json --from 1000", "no frame"),
        ("--model ac --scheduler inproc://unused", "does not fit"),
    ],
)
def test_a_refused_run_writes_nothing(cli, tmp_path, more, message):
    os.link("wide.csv", "link.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in cli(f"{INFER} {more}", 2).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_progress_goes_to_standard_error_for_a_large_file_only(cli, monkeypatch):
    monkeypatch.setattr(meter, "QUIET_S", 0)
    assert cli(f"{INFER} --window 40 --json").stderr == ""
    monkeypatch.setattr(meter, "LARGE_BYTES", 100)
    result = cli(f"{INFER} --window 40 --json")
    assert result.stderr.splitlines() == ["Reading: 100%", "Inferring: 40%", "Inferring: 80%"]
    assert json.loads(result.stdout)["frames"] == 80


def test_compiling_is_announced_once(capsys):
    first, second = (numba.njit(lambda: 1) for _ in range(2))
    with meter.meter([], compiling=True):
        first(), second()
    assert capsys.readouterr().err == "Compiling for this machine, which is needed only once.\n"
    with meter.meter([], compiling=True):
        first()
    assert capsys.readouterr().err == ""


def test_a_cluster_gives_the_same_answer(cli):
    from distributed import LocalCluster

    line = "infer series.csv --model narx --lags 1 --basis linear --json"
    settings = {
        "host": "127.0.0.1",
        "protocol": "tcp",
        "processes": False,
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(
        n_workers=0, threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **settings
    ) as local:
        local.scale(2)
        shared = json.loads(cli(f"{line} --scheduler {local.scheduler_address}").stdout)
        assert local.scheduler.n_tasks > 0
    assert shared == json.loads(cli(line).stdout)
    assert [(edge["source"], edge["target"]) for edge in shared["edges"]] == [("a", "b")]


def test_a_scheduler_that_is_not_there(cli, monkeypatch, free_port):
    line = f"infer series.csv --model narx --scheduler tcp://127.0.0.1:{free_port()}"
    monkeypatch.setattr(cluster, "PATIENCE_S", 0.2)
    assert "no Dask scheduler answers" in cli(line, 2).stderr
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "topowatch[dask]" in cli(line, 2).stderr
