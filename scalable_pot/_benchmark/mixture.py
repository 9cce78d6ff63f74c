"""Synthetic rows: unit Gaussians around 8 positive and 8 negative centres, at any size.

Every pass generates its rows again, so they must be cheap. Each value is looked up among the
normal distribution's quantiles by 16 random bits, which is far quicker than a normal variate.
"""

from functools import cache, partial

import dask.array as da
import numpy as np
from scipy.special import ndtri

from scalable_pot._types import Array

PRIOR = 0.3
_CLUSTERS = 8  # of each class
_LEVELS = 2**16
_SLAB_CELLS = 2**15  # stays in the cache


def centres(d: int, seed: int = 0) -> Array:
    """The positive ones first."""
    return np.random.default_rng(seed).normal(0, 0.8, (2 * _CLUSTERS, d)).astype(np.float32)


def positives(m: int, d: int) -> Array:
    return _rows(m, d, prior=1.0, stream=0)


def unlabeled(n: int, d: int, chunk_rows: int) -> da.Array:
    """Generated chunk by chunk, wherever they are read."""
    chunks = da.core.normalize_chunks((chunk_rows, d), (n, d))
    generate = partial(_chunk, n, d, chunk_rows)
    rows: da.Array = da.map_blocks(generate, chunks=chunks, meta=np.empty((0, 0), np.float32))
    return rows


def _chunk(n: int, d: int, chunk_rows: int, block_id: tuple[int, int]) -> Array:
    index = block_id[0]
    return _rows(min(chunk_rows, n - index * chunk_rows), d, PRIOR, stream=1 + index)


def _rows(count: int, d: int, prior: float, stream: int) -> Array:
    bits, around = np.random.SFC64(stream), centres(d)
    draws = _random_levels(bits, count)
    cluster = draws % _CLUSTERS + _CLUSTERS * (draws >= prior * _LEVELS)
    rows = np.empty((count, d), np.float32)
    for first in range(0, count, height := max(_SLAB_CELLS // d, 1)):
        slab = rows[first : first + height]
        _quantiles().take(_random_levels(bits, slab.size), out=slab.ravel(), mode="wrap")
        slab += around.take(cluster[first : first + height], axis=0)
    return rows


def _random_levels(bits: np.random.BitGenerator, count: int) -> Array:
    return np.asarray(bits.random_raw(count // 4 + 1)).view(np.uint16)[:count]


@cache
def _quantiles() -> Array:
    return np.asarray(ndtri((np.arange(_LEVELS) + 0.5) / _LEVELS), np.float32)
