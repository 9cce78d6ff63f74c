"""One BLAS thread in this process while any run is open.

Blocks are the parallelism, and a sum that is split among threads rounds differently, which would
make the answer depend on the machine.
"""

import threading
from functools import cache

import scipy.linalg  # noqa: F401  (loads the BLAS that kernels call, so that it can be capped)
from threadpoolctl import ThreadpoolController

_native_pools = cache(ThreadpoolController)


class _Cap:
    """A context that runs on several threads may enter and leave in any order."""

    def __init__(self) -> None:
        self._lock, self._holders = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._limits = _native_pools().limit(limits=1, user_api="blas")
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._limits.restore_original_limits()


one_blas_thread = _Cap()
