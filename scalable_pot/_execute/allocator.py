"""Lets a worker reuse freed memory for the length of a run.

Dask starts workers with MALLOC_TRIM_THRESHOLD_ set. That also makes glibc map every large array
afresh, and faulting in those pages takes longer than most passes spend on arithmetic.
"""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h
_DEFAULT_MMAP_BYTES = 2**17
_MMAP_BYTES, _TRIM_BYTES = 2**25, 2**27


def reuse_memory(reuse: bool) -> None:
    """Runs on a worker. Without `reuse`, puts back what its environment asked for."""
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim.isdigit() or "MALLOC_MMAP_THRESHOLD_" in os.environ:
        return
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, _MMAP_BYTES if reuse else _DEFAULT_MMAP_BYTES)
        libc.mallopt(_TRIM_THRESHOLD, _TRIM_BYTES if reuse else int(trim))
        if not reuse:
            libc.malloc_trim(0)
