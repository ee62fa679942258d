"""What changes when a network has more nodes than one tile of the screen, and where kernels are cached."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import topowatch
from topowatch.cluster import dask_executor
from topowatch.pairwise import joint, screening, search
from topowatch_sim import networks, scenarios
from topowatch_sim.experiments.plan import Plan
from topowatch_sim.scoring import wrong_edges

SCENARIO = scenarios.sine(networks.small_world(100), 80, seed=1)


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    for module, name in ((screening, "TILE"), (search, "TILE"), (joint, "_LARGE")):
        monkeypatch.setattr(module, name, 40)


@pytest.fixture
def cluster():
    """A Dask cluster of two workers, in this process and on loopback."""
    from distributed import LocalCluster

    addresses = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=0, threads_per_worker=1, processes=False, scheduler_kwargs={"dashboard": False}, **addresses
    ) as local:
        local.scale(2)
        yield local


def infer(**options):
    estimate = topowatch.infer(SCENARIO.fields, **SCENARIO.keywords, **options)
    assert not wrong_edges(estimate.edges, SCENARIO.truth())
    return estimate.to_dict()


def test_kept_norms_and_threads_change_nothing(monkeypatch):
    plain = infer()
    with ThreadPoolExecutor(2) as executor:
        assert infer(executor=executor) == plain
    monkeypatch.setattr(screening, "KEPT_BYTES", 0)
    assert infer() == plain


def test_a_cluster_screens_alike(cluster):
    with dask_executor(cluster.scheduler_address) as executor:
        assert infer(executor=executor) == infer()
    assert cluster.scheduler.n_tasks > 0


def test_a_cluster_runs_an_experiment_alike(cluster, tmp_path):
    with dask_executor(cluster.scheduler_address) as executor:
        shared = Plan(range(3), 1, tmp_path, executor).repeat("powers", pow, [2, 3])
    assert shared == {2: [1, 2, 4], 3: [1, 3, 9]}
    assert cluster.scheduler.n_tasks == 6


def test_a_live_feed_waits_for_enough_frames_and_then_finds_a_cut():
    before = SCENARIO.truth()
    scenario = scenarios.sine(before, 160, changes={100: networks.rewire(before, 1, 0)})
    tracker, events = topowatch.Tracker("sine"), []
    for frame in range(160):
        events += tracker.observe(frame, {name: rows[frame] for name, rows in scenario.fields.items()}).events
        if frame == 5:
            early = tracker.estimate()
            assert (early.edges, [warning["code"] for warning in early.warnings]) == ([], ["few_frames"])
    [event] = events
    assert {frozenset((event["source"], event["target"]))} == before.edges - scenario.truth().edges
    assert event["t"] < 125 and not wrong_edges(tracker.estimate().edges, scenario.truth())


@pytest.mark.parametrize(("mode", "cached"), [(0o700, True), (0o777, False)])
def test_a_read_only_install_with_no_home_caches_in_a_private_folder(tmp_path, mode, cached):
    (tmp_path / "__pycache__").touch()  # a file in the way stops root too
    (tmp_path / "kernel.py").write_text(
        "from topowatch.compiled import compiled\n@compiled\ndef twice(x): return 2 * x\nprint(twice(4))"
    )
    (folder := tmp_path / f"topowatch-{os.getuid()}").mkdir()
    folder.chmod(mode)
    environment = {"HOME": str(tmp_path / "kernel.py"), "TMPDIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-B", tmp_path / "kernel.py"], env=environment)
    assert (int(printed), any(folder.rglob("*.nbc"))) == (8, cached)
