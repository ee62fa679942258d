"""Frames as a user hands them to `predict` and `simulate`, and results in the same form."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from topowatch.arrays import Floats
from topowatch.errors import InputError


class Given:
    """An array goes by the order of the estimate's nodes, and a DataFrame by its labels."""

    def __init__(self, name: str, given: Any, nodes: list[str]) -> None:
        if isinstance(given, Mapping):
            given = given.get("value")
        if hasattr(given, "to_frame"):
            given = given.to_frame().T
        self.table = table = given if hasattr(given, "columns") else None
        if table is not None:
            labels = {str(label).strip(): label for label in table.columns}
            absent = [node for node in nodes if node not in labels]
            if absent and list(table.columns) != list(range(len(nodes))):
                raise InputError(f"{name} has no column {absent[0]!r}; give a column for each node")
            self.labels = list(table.columns) if absent else [labels[node] for node in nodes]
            given = table[self.labels]
        advice = f"{name} must be numbers, (frames, {len(nodes)}), in the order of the estimate's nodes"
        try:
            numbers = given if table is None else given.to_numpy(float, na_value=np.nan)
            self.values: Floats = np.atleast_2d(np.asarray(numbers, float))
        except (TypeError, ValueError):
            raise InputError(advice) from None
        if self.values.shape[1:] != (len(nodes),) or not len(self.values):
            raise InputError(f"{advice}; its shape is {self.values.shape}")

    def series(self) -> list[Any]:
        """The rows of each series."""
        if self.table is None or "series" not in self.table or "series" in self.labels:
            return [slice(None)]
        return list(self.table.groupby("series", dropna=False).indices.values())

    def times(self) -> Floats | None:
        """In seconds if they are dates. None if the rows are only numbered."""
        if (table := self.table) is None:
            return None
        named = [label for label in ("t", "time") if label in table and label not in self.labels]
        times = table[named[0]] if named else table.index.to_series()
        if times.dtype.kind == "M":
            return np.asarray((times - times.iloc[0]).dt.total_seconds())
        return np.asarray(times, float) if times.dtype.kind in "fiu" and (named or table.index.name) else None

    def in_place(self, values: Floats) -> Any:
        """`values` in place of the given ones."""
        if self.table is None:
            return values
        table = self.table.copy()
        table[self.labels] = values
        return table

    def following(self, values: Floats) -> Any:
        """`values` as new rows, with the nodes' columns in the given order."""
        if self.table is None:
            return values
        table = type(self.table)(values, columns=self.labels)
        return table[[label for label in self.table.columns if label in table]]
