"""Vectors of float32 lanes for kernels, where a loop must stay in the processor's registers.

They take + - *, `abs` and `math.sqrt`, and a number stands for a vector of its copies. A comparison
gives a uint64 with one bit per lane. LLVM maps them to whatever registers the processor has.
"""

# mypy: disable-error-code="misc, untyped-decorator"

import itertools
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from scalable_pot._types import Array

Vector = Any

# Those that Numba compiles for and keys its cache by, which need not be this processor's.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# Six vectors of this length, and one more to multiply them by, just fit in the registers.
LANES = 64 if "+avx512f" in _FEATURES else 16
_CACHE_LINE = 64
_FLOATS, _BITS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(1), LANES)
_MAY_FUSE = ("contract",)


class _VectorType(types.Type):
    pass


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


_VECTOR = _VectorType(f"float32x{LANES}")


def empty_vectors(count: int) -> Array:
    """A count x LANES array whose rows start on cache lines."""
    raw = np.empty(count * LANES + _CACHE_LINE, np.float32)
    first = -raw.ctypes.data % _CACHE_LINE // raw.itemsize
    return raw[first : first + count * LANES].reshape(count, LANES)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(builder.bitcast(data, _FLOATS.as_pointer()), [args[1]])


def _lanes(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    if numba_type == _VECTOR:
        return value
    number = context.cast(builder, value, numba_type, types.float32)
    first = builder.insert_element(_FLOATS(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


@intrinsic
def load(_: Any, vectors: Any, row: Any) -> Any:
    """A row of an array from `empty_vectors`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4, typ=_FLOATS)

    return _VECTOR(vectors, types.intp), emit


@intrinsic
def store(_: Any, vectors: Any, row: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=4)

    return types.none(vectors, types.intp, _VECTOR), emit


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """A vector of copies."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _lanes(context, builder, number, args[0])

    return _VECTOR(number), emit


@intrinsic
def where(_: Any, bits: Any, yes: Any, no: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = builder.bitcast(builder.trunc(args[0], ir.IntType(LANES)), _BITS)
        return builder.select(
            chosen, _lanes(context, builder, yes, args[1]), _lanes(context, builder, no, args[2])
        )

    return _VECTOR(types.uint64, yes, no), emit


@intrinsic
def lesser(_: Any, a: Any, b: Any) -> Any:
    """The minimum of two vectors, or of two floats of one type, in one instruction."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args), *args)

    return a(a, a), emit


@intrinsic
def first_lane(_: Any, bits: Any) -> Any:
    """The lowest lane for which a comparison held."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.intp(types.uint64), emit


def _define(operation: Any, result: Any, instruction: Callable[..., Any]) -> None:
    """Make a Python operation on vectors one LLVM instruction."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = zip(signature.args, args, strict=True)
        return instruction(builder, *(_lanes(context, builder, *each) for each in operands))

    @type_callable(operation)
    def _(context: Any) -> Any:
        return lambda a, b=None: result if _VECTOR in (a, b) else None

    either = _VectorType, types.Float
    for operands in [(_VectorType,), *itertools.product(either, either)]:
        if _VectorType in operands:
            lower_builtin(operation, *operands)(emit)


def _call(name: str, builder: Any, vector: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, [vector])


def _compare(relation: str, builder: Any, a: Any, b: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered(relation, a, b), ir.IntType(LANES))
    return builder.zext(bits, ir.IntType(64))


_define(operator.add, _VECTOR, partial(ir.IRBuilder.fadd, flags=_MAY_FUSE))
_define(operator.sub, _VECTOR, partial(ir.IRBuilder.fsub, flags=_MAY_FUSE))
_define(operator.mul, _VECTOR, partial(ir.IRBuilder.fmul, flags=_MAY_FUSE))
_define(operator.lt, types.uint64, partial(_compare, "<"))
_define(operator.le, types.uint64, partial(_compare, "<="))
_define(abs, _VECTOR, partial(_call, "fabs"))
_define(math.sqrt, _VECTOR, partial(_call, "sqrt"))
