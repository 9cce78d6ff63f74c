"""How kernels are compiled: serial, free of the GIL, and cached where a folder is writable."""

from collections.abc import Callable
from functools import partial
from typing import ParamSpec, TypeVar, cast

import numba

P = ParamSpec("P")
R = TypeVar("R")


def _compile(function: Callable[P, R], fastmath: bool | set[str]) -> Callable[P, R]:
    jit = partial(
        numba.njit, nogil=True, error_model="numpy", fastmath=fastmath, forceinline=bool(fastmath)
    )
    try:
        return cast(Callable[P, R], jit(cache=True)(function))
    except RuntimeError:  # no folder is writable, as in many containers
        return cast(Callable[P, R], jit()(function))


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile with strict floating-point arithmetic."""
    return _compile(function, fastmath=False)


def vector_kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile with leave to reorder sums and to assume no NaN, which lets loops vectorise."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz", "nnan"})
