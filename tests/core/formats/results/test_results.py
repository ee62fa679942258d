import csv
import io
import json
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pytest
from matplotlib.collections import LineCollection, PolyCollection

from topowatch import InputError
from topowatch.estimate import Estimate
from topowatch.export import as_csv, as_graphml, encoded, output_format
from topowatch.formats.atomic import replacing
from topowatch.formats.networks import read_network
from topowatch.formats.results.placement import place_nodes
from topowatch.posterior import Posterior

IDS = ["=cmd|'/c calc'!A0", r"$\frac{$", "<b>&</b>", "a;=1", "\x1b[2J日", "-7"]


def ends(source, target):
    return {"source": IDS[source], "target": IDS[target]}


def estimate_of(model="ac"):
    source, target, p = np.arange(5), np.arange(1, 6), np.array([1, 0.7, 0.3, 1, 1])
    if model == "narx":
        details, changes = {"link_details": [{"sign": sign} for sign in (1, -1, 1, -1, 1)]}, []
    else:
        details = {"unobservable": [ends(4, 5) | {"branch": "5"}], "islands": [IDS[3:]]}
        change = {"id": "c1", "kind": "opened", "probability": 0.98, "since": 3.0}
        changes = [change | ends(2, 3) | {"alternatives": [change | ends(0, 3)]}]
    posterior = Posterior(source, target, p, p * 2, p / 10, 0.01, np.full(6, np.nan), np.zeros(6), **details)
    return Estimate(model, IDS, posterior, 0.5, 12.5, 750, True, False, changes, [], [])


def test_csv_has_a_row_for_each_edge_and_no_formula():
    text = as_csv({"": estimate_of("narx")}).decode()
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["source"] for row in rows] == ["'" + IDS[0], IDS[1], IDS[3], IDS[4]]
    assert rows[1] == ends(1, 2) | {
        "probability": "0.7",
        "weight": "1.4",
        "weight_sd": str(0.7 / 10),
        "sign": "-1",
    }
    assert '"a;=1"' in text


@pytest.mark.parametrize("model", ["ac", "narx"])
def test_graphml_reads_back(model):
    estimate = estimate_of(model)
    graph = nx.read_graphml(io.BytesIO(as_graphml(estimate)))
    assert list(graph) == [*IDS[:4], r"\x1b[2J日", "-7"]
    assert graph.is_directed() == (model == "narx")
    assert graph.edges[IDS[1], IDS[2]]["probability"] == 0.7
    assert json.loads(graph.graph["changes"]) == estimate.changes


def test_changes_show_in_csv_and_graphml_and_an_opened_line_is_no_link(tmp_path):
    estimate = estimate_of()
    twin = {"kind": "opened", "probability": 1.0, "since": 4.0, "alternatives": []} | ends(1, 0)
    parallel = [twin | {"id": "c2", "branch": "8"}, twin | {"id": "c3", "branch": "9"}]
    estimate = replace(estimate, changes=estimate.changes + parallel)
    (path := tmp_path / "result.csv").write_bytes(as_csv({"": estimate}))
    told = ("probability", "status", "change", "kind", "change_branch", "change_probability", "candidates")
    assert [[row[key] for key in told] for row in csv.DictReader(io.StringIO(path.read_text()))] == [
        ["1.0", "closed", "c2 c3", "opened", "8 9", "1.0", "1"],
        *([p, "closed", "", "", "", "", ""] for p in ("0.7", "1.0", "1.0")),
        *([p, "open", "c1", "opened", "", "0.98", "2"] for p in ("0.3", "0.0")),
    ]
    assert read_network(path).in_service.tolist() == [True] * 4 + [False] * 2

    graph = nx.read_graphml(io.BytesIO(as_graphml(estimate)))
    assert len(graph.edges) == 4 and graph.edges[IDS[0], IDS[1]]["change"] == "c2 c3"
    assert graph.nodes[IDS[3]] == {"change": f"c1 opened?: {IDS[2]}; c1 opened?: {IDS[0]}", "island": 1}


def test_splits_disputes_and_dead_buses_show_in_every_format(tmp_path):
    estimate = estimate_of()
    common = {"probability": 1.0, "since": 4.0, "alternatives": []}
    split = {"id": "c2", "kind": "split", "sections": [["1", "2"], ["3"]]} | ends(1, 1)
    trip = {"id": "c3", "kind": "opened", "branch": "8", "reported": False, "planned": False} | ends(1, 5)
    posterior = replace(
        estimate.posterior,
        de_energised=[IDS[5]],
        disputed=[{"branch": "8", "node": IDS[1], "reported": "closed"}],
        suspect_devices=[{"device": "rtu", "node": IDS[1], "reason": "forged"}],
    )
    changes = [common | split, common | trip | {"across": {"angle_deg": 12.5, "v_mag_pu": 0.01}}]
    estimate = replace(estimate, posterior=posterior, changes=changes)

    (path := tmp_path / "result.csv").write_bytes(encoded({"": estimate}, ".csv"))
    *_, parted, opened = csv.DictReader(io.StringIO(path.read_text()))
    assert (parted["kind"], parted["sections"], parted["status"]) == ("split", "1 2 | 3", "")
    told = ("reported", "across_angle_deg", "disputed", "de_energised", "suspect_devices")
    assert [opened[key] for key in told] == ["False", "12.5", "8", "-7", "rtu"]
    assert len(read_network(path).branches) == 5

    graph = nx.read_graphml(io.BytesIO(encoded({"": estimate}, ".graphml")))
    assert graph.nodes["-7"]["de_energised"] and graph.nodes[IDS[1]] == {
        "change": "c2 split: 1 2 | 3; c3 opened: -7",
        "suspect_devices": "rtu forged",
        "disputed": "8 reported closed",
    }

    texts = {text.get_text() for text in estimate.plot().axes[0].get_legend().texts}
    assert {"split", "de-energised", "suspect device", "breaker status disputed"} <= texts


@pytest.mark.parametrize(
    ("name", "grouped", "message"),
    [("a.raw", False, "cannot write .raw"), ("a.M", False, "--network"), ("a.graphml", True, "several")],
)
def test_a_name_that_promises_another_format_is_refused(name, grouped, message):
    with pytest.raises(InputError, match=message):
        output_format(Path(name), grouped=grouped, grid_model=False)


def test_a_plot_says_what_it_shows_and_names_stay_text(tmp_path):
    estimate_of().plot(tmp_path / "graph.svg")
    texts = {text.text for text in ElementTree.parse(tmp_path / "graph.svg").iterfind(".//{*}text")}
    assert {*IDS[:4], r"\x1b[2J日", "0.70", "c1?", "cut off, in an island"} <= texts
    assert {"link in doubt, p < 0.9", "unobservable: from the model alone"} <= texts
    assert "opened: one of those with this tag" in texts


def test_a_plot_has_arrows_and_bars_for_signs():
    marks = estimate_of("narx").plot().axes[0].collections
    arrows, lines = (
        sum(len(mark.get_paths()) for mark in marks if type(mark) is kind)
        for kind in (PolyCollection, LineCollection)
    )
    assert (arrows, lines) == (3, 5 + 2)


def test_an_empty_estimate_can_be_drawn_but_not_in_any_format(tmp_path):
    empty = Estimate("sine", [], Posterior.blank(0), 0.5, None, 0, False, False, [], [], [])
    empty.plot(tmp_path / "graph.png")
    assert (tmp_path / "graph.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match=r"end it in \.png"):
        empty.plot(tmp_path / "graph.doc")


def test_a_mesh_is_laid_flat_and_other_parts_beside_it():
    mesh = np.array(nx.convert_node_labels_to_integers(nx.grid_2d_graph(8, 8)).edges)
    points = place_nodes(68, *np.r_[mesh, [[64, 65]]].T)
    apart = np.linalg.norm(points[:, None] - points, axis=2)
    assert apart[np.triu_indices(68, 1)].min() > 0.8
    assert apart[tuple(mesh.T)].max() < 1.5


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "old.json").write_text("old")
    with pytest.raises(InputError, match="No space"), replacing(path) as file:
        file.write(b"half")
        raise OSError(28, "No space left on device")
    assert [(found, found.read_text()) for found in tmp_path.iterdir()] == [(path, "old")]
