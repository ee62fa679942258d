"""The topics of one named network.

RabbitMQ delivers each dot in a topic as a slash. A slash in an id is percent-encoded, so the levels of a
topic past its kind can only have been one id with dots.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote

from topowatch.errors import InputError

READINGS = ("obs/+", "frames")
INPUTS = (*READINGS, "reply/+", "acknowledge")


@dataclass(frozen=True)
class Topics:
    name: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w.-]{1,64}", self.name) or not self.name.strip("."):  # it names a folder
            raise InputError(f"{self.name!r} cannot be a name; use 1 to 64 letters, digits, '.', '-' or '_'")

    def of(self, kind: str, node: str | None = None) -> str:
        topic = f"topowatch/{self.name}/{kind}"
        return topic if node is None else f"{topic}/{quote(node, safe='')}"

    def dotted(self, kinds: tuple[str, ...]) -> list[str]:
        """For each of these kinds that ends in a node, the filter for the ids that RabbitMQ has cut up."""
        return [self.of(f"{kind}/+/#") for kind in kinds if kind.endswith("+")]

    def split(self, topic: str) -> tuple[str, str] | None:
        """A topic's kind, and its node still percent-encoded (empty if it has none). None if not ours."""
        if not topic.startswith(self._prefixes):
            return None
        kind, _, node = topic[len(self._prefixes[0]) :].partition("/")
        return kind, node.replace("/", ".")

    @cached_property
    def _prefixes(self) -> tuple[str, str]:
        return self.of(""), self.of("").replace(".", "/")
