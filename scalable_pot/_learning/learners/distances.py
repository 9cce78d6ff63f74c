"""Euclidean distances from rows to landmarks, a few rows at a time, to stay in the cache."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import issparse

from scalable_pot._types import Array, Floats

_TILE_ROWS = 128


def tiles(count: int, rows: int = _TILE_ROWS) -> Iterator[slice]:
    return (slice(start, start + rows) for start in range(0, count, rows))


def distance_tiles(points: Any, landmarks: Any) -> Iterator[tuple[slice, Array]]:
    """Yield float32 tiles, which the caller may overwrite. Both inputs are dense, or both CSR."""
    for tile, squares in (_sparse_squares if issparse(points) else _squares)(points, landmarks):
        distances = squares.astype(np.float32)
        yield tile, np.sqrt(np.abs(distances, out=distances), out=distances)


def all_distances(points: Any, landmarks: Any) -> Array:
    distances = np.empty((points.shape[0], landmarks.shape[0]), np.float32)
    for tile, found in distance_tiles(points, landmarks):
        distances[tile] = found
    return distances


def _squares(x: Floats, z: Floats) -> Iterator[tuple[slice, Floats]]:
    """|x - z|^2 = (x, |x|^2, 1) . (-2 z, 1, |z|^2), which whole numbers give with no rounding."""
    right = np.vstack([-2 * z.T, np.ones(len(z)), np.einsum("jd,jd->j", z, z)])
    left = np.column_stack([x, np.einsum("id,id->i", x, x), np.ones(len(x))])
    return ((tile, left[tile] @ right) for tile in tiles(len(x)))


def _sparse_squares(x: Any, z: Any) -> Iterator[tuple[slice, Floats]]:
    right, xx, zz = (-2 * z).T.tocsr(), (x * x).sum(axis=1), (z * z).sum(axis=1)
    return ((tile, (x[tile] @ right).toarray() + zz + xx[tile, None]) for tile in tiles(len(xx)))
