"""The topics of one named network."""

import re
from dataclasses import dataclass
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

    def split(self, topic: str) -> tuple[str, str]:
        """A topic's kind, and its node still percent-encoded (empty if it has none)."""
        kind, _, node = topic.removeprefix(self.of("")).partition("/")
        return kind, node
