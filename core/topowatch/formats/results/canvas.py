"""The marks of a network's picture. Positions are in points, so that marks and gaps keep their sizes."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from topowatch.formats.results.placement import place_nodes
from topowatch.text import printable

_NAMED = 2500  # nodes; beyond this, only those that matter have their names shown
_HEADS = {
    1: ("raises its target", ">", "black"),
    -1: ("lowers its target", "|", "black"),
    0: ("drives its target, with no clear sign", ">", "white"),
}
_PLAIN: dict[str, Any] = {"color": "black", "parse_math": False, "usetex": False}  # a name is never markup


class Canvas:
    def __init__(self, ids: Sequence[str], pairs: Sequence[tuple[str, str]], directed: bool) -> None:
        self._index = {
            node: at for at, node in enumerate(dict.fromkeys([*ids, *(e for p in pairs for e in p)]))
        }
        ends = np.array([[self._index[end] for end in pair] for pair in pairs], np.int32).reshape(-1, 2)
        count = max(len(self._index), 1)
        points = place_nodes(count, *ends.T)
        points -= points.min(axis=0)
        self._width = float(np.clip(72 * (np.sqrt(count) + 2), 560, 1800))
        self._zoom = max(1.0, self._width / 900)  # of what must be legible with the whole page in view
        self._margin = margin = 50 * self._zoom
        points *= min((self._width - 2 * margin) / max(points.max(), 1), 150)
        self._height = points[:, 1].max()
        self._spots = points[:, 0] + (self._width - points[:, 0].max()) / 2 + 1j * points[:, 1]
        self._ends = np.r_[ends, ends[:, ::-1]]
        self._size = float(np.interp(np.log(count), np.log([20, 150, 2000]), [10, 7, 4.5]))  # of text
        self._directed, self._key = directed, dict[str, Line2D]()
        self._figure = Figure(dpi=150, facecolor="white")
        self._axes = self._figure.add_axes((0, 0, 1, 1))
        self._axes.set_axis_off()

    def links(
        self, edges: Sequence[Mapping[str, Any]], called: str, colour: str, width: float, dashes: Any = None
    ) -> None:
        if not edges:
            return
        start, stop, way = self._course([(edge["source"], edge["target"]) for edge in edges])
        style, width = (0, dashes) if dashes else "-", width * (self._size / 8) ** 0.5
        self._axes.add_collection(
            LineCollection(_xy(start, stop), colors=colour, lw=width, linestyles=[style])
        )
        self._key[called] = Line2D([], [], color=colour, lw=width * self._zoom, ls=style)
        if self._directed:
            self._heads(stop, way * self._size, np.sign([edge.get("sign") or 0 for edge in edges]), colour)

    def nodes(
        self, ids: Sequence[str], called: str, colour: str, marker: str, scale: float, fill: str
    ) -> None:
        spots, area = self._spots[[self._index[node] for node in ids]], (0.75 * scale * self._size) ** 2
        self._axes.scatter(
            spots.real, spots.imag, area, fill, marker=marker, edgecolors=colour, lw=0.9, zorder=3
        )
        if ids and called:
            self._key[called] = self._sample(colour, marker, fill)

    def names(self, names: Mapping[str, str], stressed: Collection[str]) -> None:
        for node, name in names.items():
            if node in stressed or len(names) <= _NAMED:
                way = self._clearest_way(self._index[node])
                spot = self._spots[self._index[node]] + way * self._size * (0.9 if node in stressed else 0.6)
                bold = node in stressed
                style = {"weight": "bold", "bbox": _box("none")} if bold else {}
                size = self._size * (1.25 if bold and len(names) > 20 else 1)
                self._write(spot, _shortened(name, 28), size, zorder=5 + bold, **_away(way), **style)

    def tag(self, ends: tuple[str, str], text: str, colour: str) -> None:
        (start,), (stop,), _ = self._course([ends])
        spot = 0.55 * start + 0.45 * stop
        self._write(spot, text, 0.85 * self._size, color=colour, ha="center", va="center", bbox=_box("none"))

    def change(
        self, ends: tuple[str, str], tag: str, called: str, colour: str, marker: str, sure: bool
    ) -> None:
        (start,), (stop,), (way,) = self._course([ends])
        middle, fill = (start + stop) / 2, colour if sure else "white"
        self._axes.plot(
            *_xy(start, stop).T, color=colour, lw=3, ls="-" if sure else (0, (1.5, 1)), zorder=2.5
        )
        self._axes.plot(middle.real, middle.imag, marker, ms=10, mec=colour, mfc=fill, mew=1.3, zorder=4)
        aside = middle + 22 * self._zoom * way * (1j if way.real < 0 else -1j)
        self._axes.plot(*_xy(middle, aside).T, color=colour, lw=0.7, zorder=2.5)
        style = {"color": colour, "weight": "bold", "bbox": _box(colour), "zorder": 7}
        self._write(aside, tag, 9 * self._zoom, ha="center", va="center", **style)
        self._key[called] = self._sample(colour, marker, fill)

    def finish(self, title: str, notes: Sequence[str]) -> Figure:
        size, left = 9 * self._zoom, self._margin / 3
        top, line = self._height + self._margin + 2 * size, 1.6 * size
        self._write(left + 1j * (top - line), title, 1.15 * size, weight="bold", va="center")
        bottom = -self._margin
        if self._key:
            self._axes.legend(
                list(self._key.values()),
                list(self._key),
                loc="upper left",
                bbox_to_anchor=(left, bottom),
                bbox_transform=self._axes.transData,
                borderaxespad=0,
                ncols=2,
                frameon=False,
                fontsize=size,
                handlelength=3,
            )
            bottom -= line * ((len(self._key) + 1) // 2 + 0.5)
        for note in notes:
            bottom -= line
            self._write(left + 1j * bottom, _shortened(note, int(1.75 * self._width / size)), size)
        self._axes.set(xlim=(0, self._width), ylim=(bottom - line, top))
        self._figure.set_size_inches(self._width / 72, (top - bottom + line) / 72)
        return self._figure

    def _heads(self, stop: Any, head: Any, sign: Any, colour: str) -> None:
        bars = _xy(stop + 0.55j * head, stop - 0.55j * head)
        arrows = _xy(stop + 0.2 * head, stop - (0.8 + 0.35j) * head, stop - (0.8 - 0.35j) * head)
        self._axes.add_collection(LineCollection(bars[sign < 0], colors=colour, lw=self._size / 4))
        for kept, fill in ((sign > 0, colour), (sign == 0, "white")):
            heads = PolyCollection(arrows[kept], facecolors=fill, edgecolors=colour, lw=0.7, zorder=2.2)
            self._axes.add_collection(heads)
        for value in set(sign.tolist()):
            meaning, marker, fill = _HEADS[value]
            self._key[meaning] = self._sample("black", marker, fill)

    def _course(self, pairs: Sequence[tuple[str, str]]) -> tuple[Any, Any, Any]:
        """Each link's start, end and direction. Directed ones keep to their right, and stop short."""
        start, stop = self._spots[[[self._index[end] for end in pair] for pair in pairs]].T
        way = np.exp(1j * np.angle(stop - start))
        if not self._directed:
            return start, stop, way
        gap = np.minimum(1.9 * self._size, np.abs(stop - start) / 3)
        return start + way * (gap / 3 - 0.3j * self._size), stop - way * (gap + 0.3j * self._size), way

    def _clearest_way(self, node: int) -> complex:
        """The middle of the widest angle between a node's links."""
        angles = np.sort(np.angle(self._spots[self._ends[self._ends[:, 0] == node, 1]] - self._spots[node]))
        if len(angles) < 2:
            return -1j if len(angles) and angles[0] > 0 else 1j
        gaps = np.diff(angles, append=angles[0] + 2 * np.pi)
        return complex(np.exp(1j * (angles + gaps / 2)[gaps.argmax()]))

    def _sample(self, colour: str, marker: str, fill: str) -> Line2D:
        return Line2D([], [], ls="", marker=marker, ms=8 * self._zoom, mec=colour, mfc=fill, mew=1.3)

    def _write(self, spot: complex, text: str, size: float, **style: Any) -> None:
        self._axes.text(spot.real, spot.imag, text, size=size, **(_PLAIN | style))


def _xy(*spots: Any) -> Any:
    """(shapes, corners, 2) from each corner's complex positions."""
    corners = np.stack(spots, axis=-1)
    return np.stack([corners.real, corners.imag], axis=-1)


def _away(way: complex) -> dict[str, str]:
    """The alignment of text that reaches out in this direction."""
    x, y = (int(part > 0.4) - int(part < -0.4) for part in (way.real, way.imag))
    return {"ha": ("center", "left", "right")[x], "va": ("center", "bottom", "top")[y]}


def _box(edge: str) -> dict[str, Any]:
    return {"boxstyle": "round,pad=0.15", "fc": "white", "ec": edge, "alpha": 0.85}


def _shortened(text: str, longest: int) -> str:
    text = printable(text)
    return text if len(text) <= longest else f"{text[: longest - 9]}…{text[-8:]}"
