"""Vectors for kernels, where a loop must stay in the processor's registers.

They take + - *, `abs` and `math.sqrt`, and a number stands for a vector of its copies. A comparison
gives a uint64 with one bit per lane. LLVM maps them to whatever registers the processor has.

Each operation rounds alike on every kind of processor, since the last bit of a cost or a bound can
decide a tie. So a product is fused into a sum only by `fused`, and then always.
"""

# mypy: disable-error-code="misc, untyped-decorator"

import itertools
import math
import operator
import platform
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from scalable_pot._numerics.jit import CPU_FEATURES, step
from scalable_pot._types import Array

Vector = Any

# Six vectors of this length, and one more to multiply them by, just fit in the registers.
LANES = 64 if "+avx512f" in CPU_FEATURES else 16
DOUBLES = 8  # the lanes of a float64 vector
_SINGLES = 16  # the float32 values in a cache line
_LACKS_FMA = platform.machine() in ("x86_64", "AMD64") and "+fma" not in CPU_FEATURES
_INDEX = ir.IntType(32)


class _VectorType(types.Type):
    def __init__(self, number: Any, lanes: int) -> None:
        super().__init__(f"{number}x{lanes}")
        self.number, self.lanes = number, lanes

    @property
    def llvm(self) -> Any:
        is_single = self.number == types.float32
        return ir.VectorType(ir.FloatType() if is_single else ir.DoubleType(), self.lanes)


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, kind.llvm)


_VECTOR = _VectorType(types.float32, LANES)


def empty_vectors(count: int) -> Array:
    """A count x LANES float32 array whose rows start on cache lines."""
    return _aligned(np.empty, count, LANES)


def padded_zeros(rows: int, width: int) -> Array:
    """A float32 array for `dot`, whose rows are padded to whole cache lines."""
    return _aligned(np.zeros, rows, -(-width // _SINGLES) * _SINGLES)


def _aligned(allocate: Callable[..., Array], rows: int, width: int) -> Array:
    memory = allocate(rows * width + _SINGLES, np.float32)
    first = -memory.ctypes.data // memory.itemsize % _SINGLES
    return memory[first : first + rows * width].reshape(rows, width)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.llvm.as_pointer()), [args[1]])


def _as_vector(context: Any, builder: Any, kind: _VectorType, given: Any, value: Any) -> Any:
    """`value`, whose type is `given`, as a vector of this kind."""
    if given == kind:
        return value
    number = context.cast(builder, value, given, kind.number)
    first = builder.insert_element(kind.llvm(None), number, _INDEX(0))
    return _shuffled(builder, first, [0] * kind.lanes)


def _shuffled(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, len(lanes))(lanes))


@intrinsic
def load(_: Any, vectors: Any, row: Any) -> Any:
    """A row of an array from `empty_vectors`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4, typ=_VECTOR.llvm)

    return _VECTOR(vectors, types.intp), emit


@intrinsic
def store(_: Any, vectors: Any, row: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=4)

    return types.none(vectors, types.intp, _VECTOR), emit


@intrinsic
def load_doubles(_: Any, matrix: Any, i: Any, k: Any) -> Any:
    """matrix[i, k : k + DOUBLES] in float64, from a float32 or float64 matrix in C order."""
    return _slice_of(matrix, _VectorType(types.float64, DOUBLES))


@intrinsic
def _load_singles(_: Any, matrix: Any, i: Any, k: Any) -> Any:
    return _slice_of(matrix, _VectorType(types.float32, _SINGLES))


def _slice_of(matrix: Any, kind: _VectorType) -> Any:
    if matrix.layout != "C" or matrix.dtype not in (types.float32, kind.number):
        return None  # no such signature, which Numba reports
    stored = _VectorType(matrix.dtype, kind.lanes).llvm

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(matrix)(context, builder, args[0])
        offset = builder.add(builder.mul(args[1], builder.extract_value(array.shape, 1)), args[2])
        start = builder.bitcast(builder.gep(array.data, [offset]), stored.as_pointer())
        return builder.fpext(builder.load(start, align=4, typ=stored), kind.llvm)

    return kind(matrix, types.intp, types.intp), emit


@intrinsic
def add_lanes(_: Any, vector: Any) -> Any:
    """The sum of a vector's lanes, in a fixed order: each half is added to the other."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = args[0]
        while (half := sums.type.count // 2) > 0:
            halves = (_shuffled(builder, sums, [*range(k, k + half)]) for k in (0, half))
            sums = builder.fadd(*halves)
        return builder.extract_element(sums, _INDEX(0))

    return vector.number(vector), emit


@intrinsic
def fused(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c with one rounding, for float32 vectors `a` and `c`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x, y, z = args[0], _as_vector(context, builder, a, b, args[1]), args[2]
        if not _LACKS_FMA:
            return _call("fma", builder, x, y, z)
        # The product is exact in float64. Rounding the sum twice matters once in 2^29 times.
        x, y, z = (builder.fpext(v, _VectorType(types.float64, a.lanes).llvm) for v in (x, y, z))
        return builder.fptrunc(builder.fadd(builder.fmul(x, y), z), a.llvm)

    return a(a, b, a), emit


@step
def dot(x: Array, i: int, y: Array, j: int) -> np.float32:
    """x[i] . y[j], for two arrays from `padded_zeros`.

    A short row would spend more on a vectorised loop's set-up and remainder than on arithmetic.
    """
    sums, k = _load_singles(x, i, 0) * _load_singles(y, j, 0), _SINGLES
    while k < x.shape[1]:
        sums, k = fused(_load_singles(x, i, k), _load_singles(y, j, k), sums), k + _SINGLES
    return add_lanes(sums)  # type: ignore[no-any-return]


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """A vector of copies."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_vector(context, builder, _VECTOR, number, args[0])

    return _VECTOR(number), emit


@intrinsic
def where(_: Any, bits: Any, yes: Any, no: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = builder.trunc(args[0], ir.IntType(LANES))
        return builder.select(
            builder.bitcast(mask, ir.VectorType(ir.IntType(1), LANES)),
            _as_vector(context, builder, _VECTOR, yes, args[1]),
            _as_vector(context, builder, _VECTOR, no, args[2]),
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
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.intp(types.uint64), emit


def _define(operation: Any, instruction: Callable[..., Any], result: Any = None) -> None:
    """Make a Python operation on vectors one LLVM instruction. By default it gives a vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, operands = _kind_among(*signature.args), zip(signature.args, args, strict=True)
        vectors = (_as_vector(context, builder, kind, *each) for each in operands)
        return instruction(builder, *vectors)

    @type_callable(operation)
    def _(context: Any) -> Any:
        return lambda a, b=None: (kind := _kind_among(a, b)) and (result or kind)

    either = _VectorType, types.Float
    for operands in [(_VectorType,), *itertools.product(either, either)]:
        if _VectorType in operands:
            lower_builtin(operation, *operands)(emit)


def _kind_among(*operands: Any) -> Any:
    return next((each for each in operands if isinstance(each, _VectorType)), None)


def _call(name: str, builder: Any, *vectors: Any) -> Any:
    kind = vectors[0].type
    full_name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    return builder.call(builder.module.declare_intrinsic(full_name, fnty=signature), vectors)


def _compare(relation: str, builder: Any, a: Any, b: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered(relation, a, b), ir.IntType(a.type.count))
    return builder.zext(bits, ir.IntType(64))


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.lt, partial(_compare, "<"), types.uint64)
_define(operator.le, partial(_compare, "<="), types.uint64)
_define(abs, partial(_call, "fabs"))
_define(math.sqrt, partial(_call, "sqrt"))
