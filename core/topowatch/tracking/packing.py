"""Plain data and arrays as MessagePack. Reading it runs no code."""

from typing import Any, TypeVar

import msgspec
import numpy as np

Saved = TypeVar("Saved")

_ARRAY = 1  # the extension type; it holds [dtype, shape, bytes in C order]


def pack(plain: Any) -> bytes:
    return msgspec.msgpack.encode(plain, enc_hook=_from_numpy)


def unpack(packed: bytes | bytearray) -> Any:
    """Tuples and sets come back as lists."""
    return msgspec.msgpack.decode(packed, ext_hook=_to_array)


def typed(plain: Any, kind: type[Saved]) -> Saved:
    """What was unpacked, as its Struct. Raises `msgspec.ValidationError` if it has another shape."""
    return msgspec.convert(plain, kind, dec_hook=_as_array)


def _as_array(kind: Any, value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        raise TypeError(f"a {type(value).__name__} is not an array")
    return value


def _from_numpy(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise NotImplementedError(f"a {type(value).__name__} is neither plain data nor an array")
    content = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
    return msgspec.msgpack.Ext(_ARRAY, msgspec.msgpack.encode((value.dtype.str, value.shape, content)))


def _to_array(code: int, data: memoryview) -> Any:
    dtype, shape, content = msgspec.msgpack.decode(data, type=tuple[str, list[int], memoryview])
    return np.frombuffer(content, dtype).reshape(shape).copy()
