"""The user's ids and names, as they are shown to a person."""

from collections.abc import Iterable


def counted(n: int, noun: str) -> str:
    return f"{n} {noun}{('es' if noun.endswith(('s', 'ch')) else 's') * (n != 1)}"


def first_few(names: Iterable[str], most: int = 5) -> str:
    every = list(names)
    return ", ".join(map(repr, every[:most])) + ", ..." * (len(every) > most)


def printable(text: str) -> str:
    """Ids come from a file, and must not reach a terminal or a picture as control codes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
