"""Estimates as JSON, as a table of edges, or as GraphML."""

import csv
import io
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from topowatch.formats.spreadsheet import guarded

Document = Mapping[str, Any]  # as `Estimate.to_dict` gives it

_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def as_json(document: Document) -> bytes:
    return msgspec.json.encode(document) + b"\n"


def as_csv(documents: Mapping[str, Document], delimiter: str = ",") -> bytes:
    """A row for each edge. The documents are by group; a lone one is under ""."""
    header = ["source", "target", "probability", "weight", "weight_sd"]
    rows = [edge | {"group": group} for group, document in documents.items() for edge in document["edges"]]
    for row in rows:
        if circuits := row.get("circuits"):
            row["branches"] = " ".join(str(one["branch"]) for one in circuits if one["probability"] >= 0.5)
            row["observed"] = any(one.get("observed", True) for one in circuits)
    header += [key for key in ("sign", "branches", "observed") if any(key in row for row in rows)]
    header += ["group"] * any(documents)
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


def as_graphml(document: Document) -> bytes:
    """GraphML has only plain values, so lists such as `changes` and `circuits` are JSON text."""
    import networkx

    graph = networkx.DiGraph() if document["directed"] else networkx.Graph()
    graph.graph.update(_plain(document, "nodes", "edges", "directed", "multigraph"))
    graph.add_nodes_from((_xml(node["id"]), _plain(node, "id")) for node in document["nodes"])
    graph.add_edges_from(
        (_xml(edge["source"]), _xml(edge["target"]), _plain(edge, "source", "target"))
        for edge in document["edges"]
    )
    file = io.BytesIO()
    networkx.write_graphml_xml(graph, file)
    return file.getvalue()


def _plain(entry: Document, *without: str) -> dict[str, Any]:
    found = {}
    for key, value in entry.items():
        if key not in without and value is not None:
            value = msgspec.json.encode(value).decode() if isinstance(value, list | tuple | dict) else value
            found[key] = _xml(value) if isinstance(value, str) else value
    return found


def _xml(text: str) -> str:
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], text)
