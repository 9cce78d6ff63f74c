"""The two yardsticks of a run: the floor of its time, and the peak memory of its processes.

The floor is the time of the bare float32 product U P^T, which any full scan must pay. Nothing here
imports Dask, so that a peer's process can be measured without it.
"""

import itertools
import math
import resource
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from scalable_pot._types import Array

if TYPE_CHECKING:
    from distributed import Client

TILE_ROWS = 64, 128, 256, 512, 1024
TILE_COLUMNS = 256, 1024, 4096
_HELD_CELLS = 2**23  # per core: more than a cache, so that rows stream from memory
_TRIAL_FLOPS, _TIMED_FLOPS = 1e9, 3e10
_REPEATS = 3


def floor_seconds(n: int, m: int, d: int, cores: int = 1) -> float:
    """Seconds for n rows on this many cores, with the fastest tile and the best of three runs.

    The time is linear in n, so a large product is timed in part and scaled.
    """
    share = math.ceil(n / cores)
    trial_rows = min(share, max(int(_TRIAL_FLOPS / (2 * m * d)), max(TILE_ROWS)))
    timed_rows = min(share, max(int(_TIMED_FLOPS / (2 * m * d)), trial_rows))
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((cores, min(timed_rows, _HELD_CELLS // d), d), dtype=np.float32)
    positives = rng.standard_normal((m, d), dtype=np.float32)
    tiles = itertools.product(TILE_ROWS, {min(columns, m) for columns in TILE_COLUMNS})

    with threadpool_limits(1), ThreadPoolExecutor(cores) as pool:

        def seconds(count: int, tile: tuple[int, int]) -> float:
            start = time.perf_counter()
            list(pool.map(lambda held: _multiply(held, count, positives, *tile), rows))
            return time.perf_counter() - start

        best = min(tiles, key=lambda tile: min(seconds(trial_rows, tile) for _ in range(2)))
        return min(seconds(timed_rows, best) for _ in range(_REPEATS)) * share / timed_rows


def _multiply(held: Array, count: int, positives: Array, height: int, width: int) -> None:
    """Multiply `count` rows, going round the held ones, into one reused tile."""
    panels = [
        positives[first : first + width].T.copy() for first in range(0, len(positives), width)
    ]
    tile = np.empty((height, width), np.float32)
    for done in range(0, count, len(held)):
        rows = held[: count - done]
        for first in range(0, len(rows), height):
            strip = rows[first : first + height]
            for panel in panels:
                np.matmul(strip, panel, out=tile[: len(strip), : panel.shape[1]])


@dataclass
class Peaks:
    """In GB. A local scheduler lives in the coordinator's process, so the two are then equal."""

    coordinator: float = 0.0
    scheduler: float = 0.0
    worker: float = 0.0  # the largest

    @property
    def largest(self) -> float:
        return max(self.coordinator, self.scheduler, self.worker)


@contextmanager
def peak_memory(
    client: "Client | None" = None, workers: list[str] | None = None
) -> Iterator[Peaks]:
    """Filled in after the block. Memory that a process held before the block counts."""
    _forget_peak()
    if client:
        client.run_on_scheduler(_forget_peak)
        client.run(_forget_peak, workers=workers)
    yield (peaks := Peaks())
    peaks.coordinator = peak_bytes() / 1e9
    if client:
        peaks.scheduler = client.run_on_scheduler(peak_bytes) / 1e9
        peaks.worker = max(client.run(peak_bytes, workers=workers).values()) / 1e9


def peak_bytes() -> int:
    """This process's peak resident memory, as the kernel records it."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, getrusage would also count the process that this one was forked from.
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def _forget_peak() -> None:
    with suppress(OSError):  # where it cannot be reset, the peak is only overstated
        Path("/proc/self/clear_refs").write_text("5")
