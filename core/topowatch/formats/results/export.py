"""Estimates as JSON, as a table of edges, or as GraphML."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import msgspec

from topowatch.estimate import Estimate
from topowatch.formats.tables.spreadsheet import guarded

Document = Mapping[str, Any]  # as `Estimate.to_dict` gives it

_ALWAYS = ("source", "target", "probability", "weight", "weight_sd")
_OF_CHANGE = ("change", "kind", "change_branch", "change_probability", "since", "candidates")
_OPTIONAL = ("sign", "branches", "observed", *_OF_CHANGE)
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def as_json(document: Document) -> bytes:
    return msgspec.json.encode(document) + b"\n"


def as_csv(estimates: Mapping[str, Estimate], delimiter: str = ",") -> bytes:
    """A row for each edge, and each other pair that changed. A lone estimate is under the group ""."""
    rows = [
        pair | {"group": group, "status": "closed" if pair["probability"] >= 0.5 else "open"}
        for group, estimate in estimates.items()
        for pair in _pairs(estimate)
    ]
    header = [*_ALWAYS, *(key for key in _OPTIONAL if any(key in row for row in rows))]
    header += ["status"] * ("change" in header) + ["group"] * any(estimates)
    text = io.StringIO()
    # Quoted, an id that holds a semicolon stays one cell whichever delimiter a spreadsheet expects.
    risky = any(re.search("[;,\t]", cell) for row in rows for cell in row.values() if isinstance(cell, str))
    writer = csv.writer(
        text, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC if risky else csv.QUOTE_MINIMAL
    )
    writer.writerow(header)
    for row in rows:
        writer.writerow(guarded(cell) if isinstance(cell, str) else cell for cell in map(row.get, header))
    return text.getvalue().encode()


def as_graphml(estimate: Estimate) -> bytes:
    """The same graph as the JSON's. An opened line is no edge of it, so its ends are marked."""
    import networkx

    document, pairs = estimate.to_dict(), _pairs(estimate)
    graph = networkx.DiGraph() if estimate.directed else networkx.Graph()
    graph.graph.update(_plain(document, "nodes", "edges", "directed", "multigraph"))
    marks: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for pair in (pair for pair in pairs if "change" in pair):
        for own, other in (("source", "target"), ("target", "source")):
            told = f"{pair['change']} {pair['kind']}{'?' * (pair['candidates'] > 1)}: {pair[other]}"
            marks[pair[own]]["change"] = "; ".join(filter(None, [marks[pair[own]].get("change"), told]))
    for number, island in enumerate(document["islands"], 1):
        for node in island:
            marks[node]["island"] = number
    for suspect in document["suspect_channels"]:
        marks[suspect["node"]]["suspect"] = suspect["reason"]
    graph.add_nodes_from(
        (_xml(node["id"]), _plain(node | marks[node["id"]], "id")) for node in document["nodes"]
    )
    graph.add_edges_from(
        (_xml(edge["source"]), _xml(edge["target"]), _plain(edge, "source", "target"))
        for edge in pairs[: len(document["edges"])]
    )
    file = io.BytesIO()
    networkx.write_graphml_xml(graph, file)
    return file.getvalue()


def _pairs(estimate: Estimate) -> list[dict[str, Any]]:
    """The edges and then the other pairs that a change names, with what is known of each in plain values."""

    def key(link: Document) -> tuple[str, ...]:
        ends = link["source"], link["target"]
        return ends if estimate.directed else tuple(sorted(ends))

    pairs = {key(edge): edge for edge in estimate.edges}
    for edge in pairs.values():
        if circuits := edge.get("circuits"):
            edge["branches"] = " ".join(str(one["branch"]) for one in circuits if one["probability"] >= 0.5)
            edge["observed"] = any(one.get("observed", True) for one in circuits)
    place = {node: index for index, node in enumerate(estimate.nodes)}
    for change in estimate.changes:
        candidates = [change, *change["alternatives"]]
        for one in candidates:
            if (pair := pairs.get(key(one))) is None:
                ends = {end: one[end] for end in ("source", "target")}
                linked = float(estimate.probability[place[one["source"]], place[one["target"]]])
                pair = pairs[key(one)] = ends | {"probability": linked}
            # Parallel circuits may each have changed.
            words = {"change": change["id"], "kind": one["kind"], "change_branch": one.get("branch")}
            for name, word in words.items():
                if word and word not in pair.get(name, "").split():
                    pair[name] = f"{pair.get(name, '')} {word}".lstrip()
            pair.setdefault("change_probability", change["probability"])
            pair.setdefault("since", change["since"])
            pair.setdefault("candidates", len(candidates))
    return list(pairs.values())


def _plain(entry: Document, *without: str) -> dict[str, Any]:
    """GraphML has only plain values, so lists such as `changes` and `circuits` are JSON text."""
    found = {}
    for key, value in entry.items():
        if key not in without and value is not None:
            value = msgspec.json.encode(value).decode() if isinstance(value, list | tuple | dict) else value
            found[key] = _xml(value) if isinstance(value, str) else value
    return found


def _xml(text: str) -> str:
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], text)
