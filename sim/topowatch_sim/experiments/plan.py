"""Repeating a measurement over cases and seeds."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import TypeVar

from rich.console import Console
from rich.progress import track

Key = TypeVar("Key", bound=Hashable)
Result = TypeVar("Result")


@dataclass(frozen=True)
class Plan:
    seeds: range
    jobs: int
    output: Path
    executor: Executor | None = None  # takes the place of the `jobs` processes

    @property
    def caption(self) -> str:
        return f"Mean ± standard deviation over seeds {self.seeds[0]} to {self.seeds[-1]}."

    def repeat(
        self, title: str, measure: Callable[[Key, int], Result], cases: Sequence[Key]
    ) -> dict[Key, list[Result]]:
        """`measure(case, seed)` for every case and seed, behind a progress bar."""
        # Seeds outermost, so that cheap and costly cases mix and the time left can be believed.
        seeds, keys = zip(*product(self.seeds, cases), strict=True)
        found: dict[Key, list[Result]] = {case: [] for case in cases}
        with ExitStack() as stack:
            pool = self.executor
            if pool is None and self.jobs > 1:
                pool = ProcessPoolExecutor(self.jobs, get_context("spawn"))
                stack.callback(pool.shutdown, cancel_futures=True)
            results = pool.map(measure, keys, seeds) if pool else map(measure, keys, seeds)
            for key, result in zip(
                keys, track(results, title, len(keys), console=Console(stderr=True)), strict=True
            ):
                found[key].append(result)
        return found
