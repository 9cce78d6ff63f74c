"""The distances that routing compares, in LLVM's portable vector type.

A compiled loop of unknown length spends more on its set-up and its remainder than a short row needs
for the arithmetic. So rows are padded to whole vectors, and the loop is written out here.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import float32, intp
from numba.core import cgutils
from numba.extending import intrinsic

from scalable_pot._types import Array

LANES = 16
_ALIGNMENT = 4 * LANES  # bytes; a vector that straddles two cache lines takes two loads


def padded_zeros(rows: int, width: int) -> Array:
    """A float32 array whose rows are whole, aligned vectors."""
    padded = -(-width // LANES) * LANES
    memory = np.zeros(rows * padded + LANES, np.float32)
    first = -memory.ctypes.data % _ALIGNMENT // memory.itemsize
    return memory[first : first + rows * padded].reshape(rows, padded)


def _difference_of_distances(is_cityblock: bool) -> Any:
    """f(x, i, y, a, b, w) = d(x[i], y[a]) - w d(x[i], y[b]), for C-ordered padded arrays."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        single = ir.FloatType()
        vector = ir.VectorType(single, LANES)

        def array(place: int) -> Any:
            return context.make_array(signature.args[place])(context, builder, arguments[place])

        def call(name: str, returns: Any, *values: Any, **flags: Any) -> Any:
            kind = ir.FunctionType(returns, [value.type for value in values])
            function = cgutils.get_or_insert_function(builder.module, kind, f"{name}.v{LANES}f32")
            return builder.call(function, values, **flags)

        x, y = array(0), array(2)
        width = builder.extract_value(x.shape, 1)

        def load(points: Any, place: int, k: Any) -> Any:
            row = context.cast(builder, arguments[place], signature.args[place], intp)
            start = builder.gep(points.data, [builder.add(builder.mul(row, width), k)])
            return builder.load(builder.bitcast(start, vector.as_pointer()), align=4)

        totals = [cgutils.alloca_once_value(builder, vector(None)) for _ in "ab"]
        with cgutils.for_range_slice(builder, width.type(0), width, width.type(LANES)) as (k, _):
            for place, total in zip((3, 4), totals, strict=True):
                gap, before = builder.fsub(load(x, 1, k), load(y, place, k)), builder.load(total)
                if is_cityblock:
                    builder.store(builder.fadd(before, call("llvm.fabs", vector, gap)), total)
                else:
                    builder.store(call("llvm.fmuladd", vector, gap, gap, before), total)

        weight = builder.insert_element(vector(None), arguments[5], ir.IntType(32)(0))
        weight = builder.shuffle_vector(weight, weight, ir.VectorType(ir.IntType(32), LANES)(None))
        to_a, to_b = map(builder.load, totals)
        lanes = builder.fsub(to_a, builder.fmul(weight, to_b))
        return call("llvm.vector.reduce.fadd", single, single(-0.0), lanes, fastmath=("reassoc",))

    @intrinsic  # type: ignore[untyped-decorator]
    def difference(_: Any, x: Any, i: Any, y: Any, a: Any, b: Any, w: Any) -> Any:
        return float32(x, i, y, a, b, float32), generate

    return difference


squared_difference = _difference_of_distances(is_cityblock=False)
cityblock_difference = _difference_of_distances(is_cityblock=True)
