"""Plain data and arrays as MessagePack. Reading it runs no code."""

from typing import Any

import msgspec
import numpy as np

_ARRAY = 1  # the extension type; it holds [dtype, shape, bytes in C order]


def pack(plain: Any) -> bytes:
    return msgspec.msgpack.encode(plain, enc_hook=_from_numpy)


def unpack(packed: bytes | bytearray) -> Any:
    """Tuples and sets come back as lists."""
    return msgspec.msgpack.decode(packed, ext_hook=_to_array)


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
