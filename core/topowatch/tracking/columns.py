"""The nodes and columns that the window holds, in the order of their first readings."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from topowatch.arrays import Ints
from topowatch.errors import InputError
from topowatch.frames import MAX_COLUMNS, MAX_NODES, Column

MAX_BRANCHES = 500  # at one node, so that one device cannot use up the limit on columns
_HASHED = 32  # a longer list of columns is remembered by its identity

Places = Ints | slice  # a slice is several times quicker to index with


class Columns:
    def __init__(self) -> None:
        self.forget_columns()

    def forget_columns(self) -> None:
        self.nodes: list[str] = []
        self.node_index: dict[str, int] = {}
        self.columns: list[Column] = []
        self.columns_of: list[list[int]] = []  # per node
        self.column_index: dict[Column, int] = {}
        self._owner = np.empty(0, np.int64)
        self._found: dict[object, tuple[Sequence[Column], Places]] = {}
        self._remembered = 0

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

    def place(self, columns: tuple[Column, ...]) -> Places:
        """Like `locate`, and quick for the columns that a feed lists again and again."""
        key = columns if len(columns) <= _HASHED else id(columns)
        if (found := self._found.get(key)) is None:
            at = self.locate(columns)
            if (remembered := self._remembered + len(at)) > 4 * MAX_COLUMNS:
                self._found, remembered = {}, len(at)
            places = slice(int(at[0]), int(at[-1]) + 1) if (np.diff(at) == 1).all() else at
            self._found[key] = found = columns, places
            self._remembered = remembered
        return found[1]

    def has_placed(self, columns: tuple[Column, ...]) -> bool:
        return (columns if len(columns) <= _HASHED else id(columns)) in self._found

    def check_room(self, columns: Sequence[Column]) -> list[Column]:
        """The new ones among these columns, which must be within the limits."""
        new = [column for column in columns if column not in self.column_index]
        counts = Counter(column.node for column in new)
        nodes = len(self.nodes) + sum(node not in self.node_index for node in counts)
        if nodes > MAX_NODES or len(self.columns) + len(new) > MAX_COLUMNS:
            raise InputError(
                f"node {new[0].node!r} is past the limit of {MAX_NODES:,} nodes or {MAX_COLUMNS:,} "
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
