"""The dot product that routing spends its time in, in LLVM's portable vector type.

A compiled loop of unknown length spends more on its set-up and its remainder than a short row needs
for the arithmetic. So rows are padded to whole vectors, and the loop is written out here.
"""

# mypy: disable-error-code="misc, untyped-decorator"

from typing import Any

import numpy as np
from llvmlite import ir
from numba import float32, intp
from numba.core import cgutils
from numba.extending import intrinsic

from scalable_pot._types import Array

_LANES = 16
_CACHE_LINE = 64
_FLOAT = ir.FloatType()
_VECTOR = ir.VectorType(_FLOAT, _LANES)


def padded_zeros(rows: int, width: int) -> Array:
    """A float32 array whose rows are whole vectors, each within one cache line."""
    padded = -(-width // _LANES) * _LANES
    memory = np.zeros(rows * padded + _LANES, np.float32)
    first = -memory.ctypes.data % _CACHE_LINE // memory.itemsize
    return memory[first : first + rows * padded].reshape(rows, padded)


@intrinsic
def dot(_: Any, x: Any, i: Any, y: Any, j: Any) -> Any:
    """x[i] . y[j], for two arrays from `padded_zeros`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = (
            context.make_array(signature.args[k])(context, builder, args[k]) for k in (0, 2)
        )
        width = builder.extract_value(left.shape, 1)

        def load(array: Any, row: Any, k: Any) -> Any:
            start = builder.gep(array.data, [builder.add(builder.mul(row, width), k)])
            return builder.load(builder.bitcast(start, _VECTOR.as_pointer()), align=4, typ=_VECTOR)

        def product(k: Any) -> Any:
            return builder.fmul(load(left, args[1], k), load(right, args[3], k), flags=["contract"])

        total, step = cgutils.alloca_once_value(builder, product(width.type(0))), width.type(_LANES)
        with cgutils.for_range_slice(builder, step, width, step) as (k, _):
            builder.store(builder.fadd(builder.load(total), product(k), flags=["contract"]), total)

        kind, name = (
            ir.FunctionType(_FLOAT, [_FLOAT, _VECTOR]),
            f"llvm.vector.reduce.fadd.v{_LANES}f32",
        )
        add_lanes = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(add_lanes, [_FLOAT(-0.0), builder.load(total)], fastmath=["reassoc"])

    return float32(x, intp, y, intp), emit
