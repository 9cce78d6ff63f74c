"""Keeps Ctrl-C away from compiled kernels."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def off_main_thread(function: Callable[P, R]) -> Callable[P, R]:
    """Numba crashes if a signal handler raises while a kernel returns a named tuple.

    Handlers run on the main thread only, so that thread just waits.
    """

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if threading.current_thread() is not threading.main_thread():
            return function(*args, **kwargs)
        pool = ThreadPoolExecutor(1)
        try:
            return pool.submit(function, *args, **kwargs).result()
        finally:
            pool.shutdown(wait=False)

    return call
