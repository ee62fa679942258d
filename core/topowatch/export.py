"""Estimates as JSON, as a table of edges, as GraphML, or as a corrected case."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from topowatch.errors import InputError
from topowatch.estimate import Estimate
from topowatch.formats.tables.spreadsheet import guarded
from topowatch.posterior import Posterior

Document = Mapping[str, Any]  # as `Estimate.to_dict` gives it

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_SUFFIXES = (".json", *_DELIMITERS, ".graphml", ".m")
_ALWAYS = ("source", "target", "probability", "weight", "weight_sd")
_OF_CHANGE = ("change", "kind", "change_branch", "change_probability", "since", "candidates")
_DETAILS = ("reported", "planned", "open_at", "across_angle_deg", "across_v_mag_pu", "sections")
_OF_ENDS = ("disputed", "de_energised", "suspect_devices")
_OPTIONAL = ("sign", "branches", "observed", *_OF_CHANGE, *_DETAILS, *_OF_ENDS)
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def output_format(path: Path, *, grouped: bool, grid_model: bool) -> str:
    """The suffix for `encoded`, checked before the work begins. A name with none gets JSON."""
    suffix = path.suffix.lower() or ".json"
    if suffix not in _SUFFIXES:
        raise InputError(
            f"--output cannot write {suffix}; end the name in {', '.join(_SUFFIXES[:-1])} or {_SUFFIXES[-1]}"
        )
    if grouped and suffix in (".graphml", ".m"):
        raise InputError(f"--by gives several graphs, and a {suffix} file holds one; write JSON or CSV")
    if suffix == ".m" and not grid_model:
        raise InputError("a .m file is your grid's corrected case; give --model ac and --network")
    return suffix


def encoded(estimates: Mapping[str, Estimate], suffix: str) -> bytes:
    """A lone estimate is under the group ""."""
    if suffix in _DELIMITERS:
        return as_csv(estimates, _DELIMITERS[suffix])
    if suffix == ".graphml":
        return as_graphml(estimates[""])
    if suffix == ".m":
        return as_matpower(estimates[""])
    documents = {group: estimate.to_dict() for group, estimate in estimates.items()}
    return as_json(documents.get("", documents))


def as_matpower(estimate: Estimate) -> bytes:
    from topowatch.formats.results.matpower_case import corrected_case

    if estimate.posterior.operating_point is None:
        raise InputError(
            "there is no operating point to write as a case; it needs the model ac, a network, "
            "and enough readings for a first estimate"
        )
    return corrected_case(estimate.posterior.operating_point()).encode()


def as_json(document: Document) -> bytes:
    return msgspec.json.encode(document) + b"\n"


def as_csv(estimates: Mapping[str, Estimate], delimiter: str = ",") -> bytes:
    """A row for each edge, and each other pair that changed."""
    rows = [
        pair | {"group": group, "status": _status(pair)}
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

    def mark(node: str, key: str, text: str) -> None:
        marks[node][key] = "; ".join(filter(None, [marks[node].get(key), text]))

    for pair in (pair for pair in pairs if "change" in pair):
        for own, other in {pair["source"]: pair["target"], pair["target"]: pair["source"]}.items():
            told = pair.get("sections", other)
            mark(own, "change", f"{pair['change']} {pair['kind']}{'?' * (pair['candidates'] > 1)}: {told}")
    for number, island in enumerate(document["islands"], 1):
        for node in island:
            marks[node]["island"] = number
    for suspect in document["suspect_channels"]:
        marks[suspect["node"]]["suspect"] = suspect["reason"]
    for device in document["suspect_devices"]:
        mark(device["node"], "suspect_devices", f"{device['device']} {device['reason']}")
    for dispute in document["disputed"]:
        mark(dispute["node"], "disputed", f"{dispute['branch']} reported {dispute['reported']}")
    for node in document["de_energised"]:
        marks[node]["de_energised"] = True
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
                pair = pairs[key(one)] = ends | ({} if one["kind"] == "split" else {"probability": linked})
            # Parallel circuits may each have changed.
            words = {"change": change["id"], "kind": one["kind"], "change_branch": one.get("branch")}
            for name, word in words.items():
                if word and word not in pair.get(name, "").split():
                    pair[name] = f"{pair.get(name, '')} {word}".lstrip()
            first = {"change_probability": change["probability"], "since": change["since"]}
            for name, value in (first | {"candidates": len(candidates)} | _details(one)).items():
                pair.setdefault(name, value)
    _note_ends(pairs.values(), estimate.posterior)
    return list(pairs.values())


def _details(change: Document) -> dict[str, Any]:
    details = {key: change.get(key) for key in ("reported", "planned", "open_at")}
    details |= {f"across_{key}": value for key, value in (change.get("across") or {}).items()}
    details["sections"] = " | ".join(map(" ".join, change.get("sections") or ())) or None
    return {key: value for key, value in details.items() if value is not None}


def _note_ends(pairs: Iterable[dict[str, Any]], posterior: Posterior) -> None:
    """Adds each pair's disputed circuits, its dead ends, and the suspect devices at its ends."""
    dead, disputed = set(posterior.de_energised), {dispute["branch"] for dispute in posterior.disputed}
    for pair in pairs:
        ends = dict.fromkeys([pair["source"], pair["target"]])
        circuits = [*(one["branch"] for one in pair.get("circuits", ())), pair.get("change_branch")]
        found = {
            "disputed": [branch for branch in dict.fromkeys(circuits) if branch in disputed],
            "de_energised": [end for end in ends if end in dead],
            "suspect_devices": [one["device"] for one in posterior.suspect_devices if one["node"] in ends],
        }
        pair |= {key: " ".join(ids) for key, ids in found.items() if ids}


def _status(pair: Document) -> str | None:
    """A split's row has its bus twice, and is no link."""
    return None if "probability" not in pair else "closed" if pair["probability"] >= 0.5 else "open"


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
