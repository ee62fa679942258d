"""Messages that must be refused, made by spoiling a good one."""

import random
from collections.abc import Iterator
from typing import Any

import msgspec

_NOT_NUMBERS: list[Any] = ["high", "", "1.5", True, [], [0.1], {}, {"value": 1}, 1e300, -1e300, 10**400]
_NOT_JSON = [b"NaN", b"Infinity", b"-Infinity", b"1e999", b"0x10", b"\xff", b"[" * 5000]
_NOT_IDS: list[Any] = ["", None, 1.5, True, [], {}, "x" * 300]


def bad_messages(frame: dict[str, Any], seed: int) -> Iterator[tuple[str, bytes]]:
    """Topics and payloads, without end. `frame` is a good one, at a time that has not yet been sent."""
    rng, encode = random.Random(seed), msgspec.json.encode
    fields, good = [name for name in frame if name not in ("t", "nodes", "branches")], encode(frame)

    def with_cell(name: str, cell: Any) -> bytes:
        cells = list(frame[name])
        cells[rng.randrange(len(cells))] = cell
        return encode(frame | {name: cells})

    while True:
        field, node, t = rng.choice(fields), rng.choice(frame["nodes"]), frame["t"]
        other: Any = rng.choice(_NOT_NUMBERS)
        match rng.randrange(14):
            case 0:
                yield "frames", good[: rng.randrange(len(good))]
            case 1:
                yield rng.choice(["frames", f"obs/{node}", f"reply/{node}", "acknowledge"]), rng.randbytes(40)
            case 2:
                yield "frames", with_cell(field, other)
            case 3:
                yield "frames", with_cell(field, msgspec.Raw(rng.choice(_NOT_JSON)))
            case 4:
                yield "frames", with_cell("nodes", rng.choice(_NOT_IDS))
            case 5:
                yield "frames", encode(frame | {"t": rng.choice([*_NOT_NUMBERS, None])})
            case 6:
                name = rng.choice([field, "nodes"])
                yield "frames", encode(frame | {name: frame[name][: rng.randrange(len(frame[name]))]})
            case 7:
                yield "frames", encode({key: frame[key] for key in frame if key not in fields})
            case 8:
                yield f"obs/{rng.choice([node, f'new{rng.random()}'])}", encode({"t": t, field: other})
            case 9:
                yield f"obs/{node}", encode({"t": t, field: msgspec.Raw(rng.choice(_NOT_JSON))})
            case 10:  # well formed, but on a clock that is years off
                yield f"obs/{frame['nodes'][0]}", encode({"t": t + rng.uniform(1e7, 1e9), field: 1.0})
            case 11:
                yield f"reply/{node}", encode({"id": "a1", "t": [t - 1], field: [rng.choice([other, 1e9])]})
            case 12:
                yield "acknowledge", encode({"changes": rng.choice([["c0"], "c1", [1], None])})
            case _:
                yield rng.choice(["frames", f"obs/{node}"]), encode(other)
