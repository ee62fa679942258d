"""An estimate as a picture. Every distinction has a shape or a dash of its own, besides its colour."""

import io
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from topowatch.errors import InputError
from topowatch.formats.atomic import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from topowatch.formats.results.canvas import Canvas

Entry = Mapping[str, Any]

FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "webp")
POSSIBLE, _SURE = 0.1, 0.9
_LONG_ID = 20  # letters; a longer id, such as an mRID, gives way to the node's name
_LISTED = 12  # changes, below the graph
_GREY, _AMBER, _RED, _GREEN, _BLUE, _PURPLE = "#444444", "#b36b00", "#d01c1c", "#00805e", "#0067b1", "#a23f97"
_KINDS = {
    "opened": (_RED, "X"),
    "closed": (_GREEN, "o"),
    "added": (_GREEN, "P"),
    "altered": (_BLUE, "D"),
    "split": (_RED, "d"),
}
_DOUBTS = (
    ("suspect_channels", "suspect channel", _AMBER, "^"),
    ("suspect_devices", "suspect device", _RED, "v"),
    ("disputed", "breaker status disputed", _BLUE, "s"),
)


def check_plot(path: str | os.PathLike[str] | None) -> str:
    """The picture's format."""
    if (form := Path(path or "plot.png").suffix[1:].lower()) not in FORMATS:
        raise InputError(f"cannot tell a picture's format from the name {path}; end it in .png, .svg or .pdf")
    return form


def draw(document: Entry, links: Sequence[Entry], path: str | os.PathLike[str] | None = None) -> "Figure":
    """`document` is an estimate's dictionary, and `links` are its pairs down to a probability of POSSIBLE."""
    form = check_plot(path)
    from topowatch.formats.results.canvas import Canvas

    nodes, edges, changes = document["nodes"], document["edges"], document["changes"]
    listed = set(map(_ends, edges))
    possible = [link for link in links if _ends(link) not in listed]
    possible.sort(key=lambda edge: -edge["probability"])
    candidates = [one for change in changes for one in (change, *change.get("alternatives", ()))]
    canvas = Canvas(
        [node["id"] for node in nodes],
        list(map(_ends, [*edges, *possible[: len(nodes) // 2 + 5], *candidates, *document["unobservable"]])),
        document["directed"],
    )
    _draw_links(canvas, document, possible, {frozenset(_ends(one)) for one in candidates})
    labels = {node["id"]: (len(node["id"]) > _LONG_ID and node.get("name")) or node["id"] for node in nodes}
    _draw_nodes(canvas, document, labels, {end for one in candidates for end in _ends(one)})
    _draw_changes(canvas, changes)
    when = "" if document["t"] is None else f", up to t = {round(document['t'], 3):.13g}"
    notes = [_describe(change, labels) for change in changes[:_LISTED]]
    notes += [f"and {len(changes) - _LISTED} more changes"] * (len(changes) > _LISTED)
    if codes := [warning["code"] for warning in document["warnings"]]:
        notes.append(f"Warnings: {', '.join(codes)}")
    title = (
        f"{document['model']}: {len(edges):,} edges among {len(nodes):,} nodes, "
        f"from {document['frames']:,} frames"
    )
    figure = canvas.finish(title + when, notes)
    if path is not None:
        picture = as_picture(figure, form)
        with replacing(path) as file:
            file.write(picture)
    return figure


def as_picture(figure: "Figure", form: str) -> bytes:
    import matplotlib

    file = io.BytesIO()
    # In SVG a name stays text, which can be searched for, and shown in any script.
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "topowatch"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=form, metadata={"Date": None} if form == "svg" else None)
    return file.getvalue()


def _ends(entry: Entry) -> tuple[str, str]:
    return entry["source"], entry["target"]


def _draw_links(
    canvas: "Canvas", document: Entry, possible: Sequence[Entry], changed: set[frozenset[str]]
) -> None:
    unseen = {frozenset(_ends(branch)): branch for branch in document["unobservable"]}
    seen = [
        edge
        for edge in document["edges"]
        if frozenset(_ends(edge)) not in unseen
        or any(one.get("observed") for one in edge.get("circuits", ()))
    ]
    for edge in seen:  # one of its circuits is seen, and so the pair is
        unseen.pop(frozenset(_ends(edge)), None)
    doubted = [edge for edge in seen if edge["probability"] < _SURE]
    shown = possible[: 2 * len(document["nodes"])]
    some = f" ({len(shown):,} of {len(possible):,})" * (len(shown) < len(possible))
    canvas.links(list(unseen.values()), "unobservable: from the model alone", "#8c8c8c", 1.1, (1, 2))
    canvas.links(shown, f"unlikely link, p ≥ {POSSIBLE}{some}", _AMBER, 0.6, (9, 4, 2, 4))
    canvas.links(doubted, f"link in doubt, p < {_SURE}", _AMBER, 1.6, (3, 1.5))
    canvas.links([edge for edge in seen if edge["probability"] >= _SURE], f"link, p ≥ {_SURE}", _GREY, 1.1)
    if len(doubted) + len(shown) <= 40:
        for edge in (*doubted, *shown):
            if frozenset(_ends(edge)) not in changed:
                canvas.tag(_ends(edge), f"{edge['probability']:.2f}", _AMBER)


def _draw_nodes(
    canvas: "Canvas", document: Entry, labels: Mapping[str, str], involved: Iterable[str]
) -> None:
    cut_off = {node: number for number, island in enumerate(document["islands"], 1) for node in island}
    dead, stressed = dict.fromkeys(document["de_energised"]), set(involved)
    canvas.nodes(
        [node for node in labels if node not in cut_off and node not in dead], "", _GREY, "o", 1.0, "white"
    )
    canvas.nodes(
        [node for node in cut_off if node not in dead], "cut off, in an island", _PURPLE, "s", 1.4, _PURPLE
    )
    canvas.nodes(list(dead), "de-energised", "black", "8", 1.6, "black")
    for key, called, colour, marker in _DOUBTS:
        doubted = [entry["node"] for entry in document[key]]
        canvas.nodes(doubted, called, colour, marker, 2.8, "none")
        stressed.update(doubted)
    several = len(document["islands"]) > 1
    names = {
        node: f"{label} (island {cut_off[node]})" if several and node in cut_off else label
        for node, label in labels.items()
    }
    canvas.names(names, stressed)


def _draw_changes(canvas: "Canvas", changes: Sequence[Entry]) -> None:
    for change in changes:
        group = [change, *change.get("alternatives", ())]
        for one in group:
            colour, marker = _KINDS[one.get("kind", change["kind"])]
            called = one.get("kind", change["kind"]) + ": one of those with this tag" * (len(group) > 1)
            canvas.change(
                _ends(one), change["id"] + "?" * (len(group) > 1), called, colour, marker, len(group) == 1
            )


def _describe(change: Entry, labels: Mapping[str, str]) -> str:
    def link(one: Entry) -> str:
        source, target = (labels.get(end, end) for end in _ends(one))
        if one["source"] == one["target"]:
            return source + "".join(f" ({', '.join(part)})" for part in one.get("sections", ()))
        circuit = one.get("name") or one.get("branch")
        return f"{source} to {target}" + (f" ({circuit})" if circuit else "")

    group = [change, *change.get("alternatives", ())]
    links = " or ".join(map(link, group[:3])) + f" or {len(group) - 3} more" * (len(group) > 3)
    since = round(change["since"], 3)
    kind = change["kind"] + ", planned" * bool(change.get("planned"))
    kind += ", against its breaker status" * (change.get("reported") is False)
    return f"{change['id']}: {kind}, p = {change['probability']:.2f}, since {since:.13g}: {links}"
