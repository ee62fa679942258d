"""Arithmetic on 2 x 2 and 4 x 4 matrices, for compiled code."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from topowatch.arrays import Floats
from topowatch.compiled import compiled_step

Pairs = tuple[float, float, float, float]  # a 2 x 2 matrix, by rows
_ROW = ir.VectorType(ir.DoubleType(), 4)
_item_pointer: Callable[..., Any] = cgutils.get_item_pointer


def _add_product(_: Any, out: Any, scale: Any, left: Any, right: Any) -> Any:
    """It keeps a row in each vector register, which numba does not do unaided."""
    if out.layout != "C" or right.layout != "C":
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target, first, second = (
            context.make_array(signature.args[at])(context, builder, values[at]) for at in (0, 2, 3)
        )
        places = [context.get_constant(types.intp, at) for at in range(4)]

        def row(array: Any, at: int) -> Any:
            return builder.gep(builder.bitcast(array.data, _ROW.as_pointer()), [places[at]])

        def spread(number: Any) -> Any:
            one = builder.insert_element(_ROW(ir.Undefined), number, places[0])
            return builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), 4)([0] * 4))

        rows = [builder.fmul(builder.load(row(second, k), align=8), spread(values[1])) for k in range(4)]
        for i in range(4):
            total = builder.load(row(target, i), align=8)
            for k in range(4):
                cell = _item_pointer(context, builder, left, first, [places[i], places[k]])
                term = builder.fmul(spread(builder.load(cell)), rows[k], flags=["contract"])
                total = builder.fadd(total, term, flags=["contract"])
            builder.store(total, row(target, i), align=8)

    return types.void(out, types.float64, left, right), generate


# out += scale * left @ right
add_product = cast(Callable[[Floats, float, Floats, Floats], None], intrinsic(_add_product))


@compiled_step
def product(a: Pairs, b: Pairs) -> Pairs:
    return (
        a[0] * b[0] + a[1] * b[2],
        a[0] * b[1] + a[1] * b[3],
        a[2] * b[0] + a[3] * b[2],
        a[2] * b[1] + a[3] * b[3],
    )


@compiled_step
def transposed(a: Pairs) -> Pairs:
    return a[0], a[2], a[1], a[3]


@compiled_step
def add_pairs(blocks: Floats, cell: int, a: Pairs) -> None:
    """To the quarter of a flattened 4 x 4 block that begins at this cell."""
    at = np.uint64(cell)  # unsigned, so that no index is tested for a sign
    blocks[at] += a[0]
    blocks[at + np.uint64(1)] += a[1]
    blocks[at + np.uint64(4)] += a[2]
    blocks[at + np.uint64(5)] += a[3]


@compiled_step
def clear(out: Floats) -> None:
    for i in range(4):
        for j in range(4):
            out[i, j] = 0.0


@compiled_step
def invert(m: Floats, out: Floats) -> float:
    """Put the inverse of a symmetric matrix in `out`, by Laplace's expansion in 2 x 2 minors.

    Returns the log of the determinant's size. `out` may be the matrix itself.
    """
    a, b, c, d = m[0, 0], (m[0, 1] + m[1, 0]) / 2, (m[0, 2] + m[2, 0]) / 2, (m[0, 3] + m[3, 0]) / 2
    e, f, g = m[1, 1], (m[1, 2] + m[2, 1]) / 2, (m[1, 3] + m[3, 1]) / 2
    h, i, j = m[2, 2], (m[2, 3] + m[3, 2]) / 2, m[3, 3]
    # The minors of the upper two rows, and of the lower two, by their columns.
    u01, u02, u03 = a * e - b * b, a * f - b * c, a * g - b * d
    u12, u13, u23 = b * f - e * c, b * g - e * d, c * g - f * d
    l02, l03, l12, l13, l23 = c * i - d * h, c * j - d * i, f * i - g * h, f * j - g * i, h * j - i * i
    determinant = u01 * l23 - u02 * l13 + u03 * l12 + u12 * l03 - u13 * l02 + u23 * u23
    scale = 1 / determinant
    out[0, 0] = (e * l23 - f * l13 + g * l12) * scale
    out[0, 1] = out[1, 0] = (c * l13 - b * l23 - d * l12) * scale
    out[0, 2] = out[2, 0] = (g * u23 - i * u13 + j * u12) * scale
    out[0, 3] = out[3, 0] = (h * u13 - f * u23 - i * u12) * scale
    out[1, 1] = (a * l23 - c * l03 + d * l02) * scale
    out[1, 2] = out[2, 1] = (i * u03 - d * u23 - j * u02) * scale
    out[1, 3] = out[3, 1] = (c * u23 - h * u03 + i * u02) * scale
    out[2, 2] = (d * u13 - g * u03 + j * u01) * scale
    out[2, 3] = out[3, 2] = (f * u03 - c * u13 - i * u01) * scale
    out[3, 3] = (c * u12 - f * u02 + h * u01) * scale
    return float(np.log(abs(determinant)))
