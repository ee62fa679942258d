"""The nodes and columns that a store holds, in the order of their first readings."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.errors import InputError
from topowatch.frames import MAX_COLUMNS, MAX_NODES, BoundedCache, Column

MAX_BRANCHES = 500  # at one node, so that one device cannot use up the limit on columns
_HASHED = 4  # a longer list of columns is remembered by its identity

Places = Ints | slice  # a slice is several times quicker to index with
Known = TypeVar("Known")


class Sample(NamedTuple):
    """Readings of one time."""

    t: float
    columns: tuple[Column, ...]
    values: Floats  # (fields, columns)

    @property
    def bulk(self) -> int:
        return len(self.columns) + 5


class PerLayout(Generic[Known]):
    """What has been worked out about each list of columns that a feed sends again and again."""

    def __init__(self) -> None:
        self._known = BoundedCache[tuple[tuple[Column, ...], Known]]()

    def get(self, columns: tuple[Column, ...], tag: Hashable = None) -> Known | None:
        found = self._known.get((columns if len(columns) <= _HASHED else id(columns), tag))
        return None if found is None else found[1]

    def put(self, columns: tuple[Column, ...], known: Known, tag: Hashable = None) -> Known:
        key = columns if len(columns) <= _HASHED else id(columns), tag
        return self._known.put(key, (columns, known), len(columns))[1]


class Subsets(PerLayout[tuple[Column, ...]]):
    def of(self, sample: Sample, kept: Bools) -> Sample:
        """Part of a sample. The same part of the same layout is the same tuple, so caches know it."""
        if (columns := self.get(sample.columns, tag := kept.tobytes())) is None:
            chosen = tuple(sample.columns[at] for at in np.flatnonzero(kept).tolist())
            columns = self.put(sample.columns, chosen, tag)
        return Sample(sample.t, columns, sample.values[:, kept])


class Columns:
    def __init__(self, nodes: Iterable[str] = (), most_nodes: int = MAX_NODES) -> None:
        self._most_nodes = most_nodes
        self.nodes = list(nodes)
        self.node_index = {node: at for at, node in enumerate(self.nodes)}
        self.columns: list[Column] = []
        self.columns_of: list[list[int]] = [[] for _ in self.nodes]  # per node
        self.column_index: dict[Column, int] = {}
        self._owner = np.empty(0, np.int64)
        self._places = PerLayout[Places]()

    @property
    def owner(self) -> Ints:
        """Each column's node."""
        if len(self._owner) != len(self.columns):
            self._owner = np.array([self.node_index[column.node] for column in self.columns], np.int64)
        return self._owner

    def locate(self, columns: Sequence[Column]) -> Ints:
        """Where each column is kept. New ones are appended."""
        if new := self.check_room(columns):
            self._append(new)
        return np.array([self.column_index[column] for column in columns], np.int64)

    def relocate(self, columns: Sequence[Column | None]) -> tuple[Bools, Ints]:
        """Of saved columns under their present names: which still have a place, and where it is."""
        kept = np.array([column is not None for column in columns], bool)
        return kept, self.locate([column for column in columns if column is not None])

    def place(self, columns: tuple[Column, ...]) -> Places:
        """Like `locate`, and quick for the columns that a feed lists again and again."""
        if (places := self._places.get(columns)) is None:
            at = self.locate(columns)
            places = slice(int(at[0]), int(at[-1]) + 1) if (np.diff(at) == 1).all() else at
            self._places.put(columns, places)
        return places

    def has_placed(self, columns: tuple[Column, ...]) -> bool:
        return self._places.get(columns) is not None

    def find(self, sample: Sample) -> tuple[Places, Floats]:
        """The places and values of those of a sample's columns that are held. It appends none."""
        if (places := self._places.get(sample.columns)) is not None:
            return places, sample.values
        at = np.array([self.column_index.get(column, -1) for column in sample.columns], np.int64)
        return at[at >= 0], sample.values[:, at >= 0]

    def check_room(self, columns: Sequence[Column]) -> list[Column]:
        """The new ones among these columns, which must be within the limits."""
        new = [column for column in columns if column not in self.column_index]
        counts = Counter(column.node for column in new)
        strangers = [node for node in counts if node not in self.node_index]
        too_many = strangers and len(self.nodes) + len(strangers) > self._most_nodes
        if too_many or len(self.columns) + len(new) > MAX_COLUMNS:
            raise InputError(
                f"node {new[-1].node!r} is past the limit of {self._most_nodes:,} nodes or {MAX_COLUMNS:,} "
                "channels; split the network into areas"
            )
        for node, count in counts.items():
            held = len(self.columns_of[self.node_index[node]]) if node in self.node_index else 0
            if held + count > 1 + MAX_BRANCHES:
                raise InputError(f"node {node!r} is past the limit of {MAX_BRANCHES} branches; check its ids")
        return new

    def _append(self, columns: Sequence[Column]) -> None:
        for column in columns:
            node = self.node_index.setdefault(column.node, len(self.nodes))
            if node == len(self.nodes):
                self.nodes.append(column.node)
                self.columns_of.append([])
            self.column_index[column] = len(self.columns)
            self.columns_of[node].append(len(self.columns))
            self.columns.append(column)


def indices(places: Places) -> Ints:
    return np.arange(places.start, places.stop) if isinstance(places, slice) else places
