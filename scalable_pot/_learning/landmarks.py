"""Scores from a row's distances to some landmark rows, which three learners share.

Distances are the dear part of scoring, so they are found once, by a float32 product. Its rounding
would depend on a row's place in its block and on the processor. Dense rows are therefore put on a
grid of whole numbers so small that the product rounds nothing.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from scalable_pot._learning.embedding import Points
from scalable_pot._numerics.jit import kernel, step
from scalable_pot._types import Array, Floats

LARGEST_EXPONENT = 40.0  # keeps float32 clear of overflow, and of slow subnormal numbers
_RADIUS = 2_000.0  # of the grid, whose squared diameter is under 2^24
_USUAL_ROWS, _REACH = 0.9, 8  # the grid reaches at most so many times as far as that part of them
_TILE_ROWS = 128
_TAYLOR = tuple(np.float32(math.log(2) ** k / math.factorial(k)) for k in range(5, -1, -1))


class Radial(NamedTuple):
    """The sum of a kernel model and an entropic transport, for the distances d_j to landmarks j.

    The kernel model is sum_j weights[j] exp(-d_j / bandwidth). The last landmarks are positives,
    which send a row the mass r = sum_j exp((potentials[j] - d_j) / temperature). That adds
    transport_weight r / (1 + r).
    """

    scale: float  # from coordinates to the grid
    landmarks: Any
    bandwidth: float
    weights: Floats
    potentials: Floats = np.empty(0)
    temperature: float = 1.0
    transport_weight: float = 0.0

    def __call__(self, points: Points) -> Floats:
        scores = np.empty(len(points.ranks))
        terms = (np.asarray(each, np.float32) for each in (self.weights, self.potentials))
        fields = *terms, float(self.bandwidth), float(self.temperature)
        for tile, squares in squared_distances(on_grid(points, self.scale), self.landmarks):
            fitted, received = _sum_terms(squares, *fields)
            scores[tile] = fitted + self.transport_weight * received / (1 + received)
        return scores

    @staticmethod
    def combined(models: list["Radial"], factors: Floats) -> "Radial":
        """The weighted sum of models that have the same landmarks, and at most one transport."""
        total = max(models, key=lambda model: model.transport_weight)
        weights = factors @ np.array([model.weights for model in models])
        transport_weight = float(factors @ [model.transport_weight for model in models])
        first = 0 if weights.any() or not transport_weight else -len(total.potentials)
        return total._replace(
            landmarks=total.landmarks[first:],
            weights=weights[first:],
            transport_weight=transport_weight,
        )


def grid_scale(points: Points) -> float:
    """As fine a grid as leaves room for new rows, unless a few wild rows would coarsen it."""
    if issparse(points.coordinates):
        return 1.0
    lengths = np.linalg.norm(np.add(*np.hsplit(points.coordinates, 2)), axis=1)
    if not lengths.any():
        return 1.0
    usual = np.quantile(lengths[lengths > 0], _USUAL_ROWS)
    return float(_RADIUS / min(2 * lengths.max(), _REACH * usual))


def on_grid(points: Points, scale: float) -> Any:
    """Sparse rows stay as they are, since a sparse product treats each row on its own."""
    return points.coordinates if issparse(points.coordinates) else _snap(points.coordinates, scale)


@kernel
def _snap(coordinates: Floats, scale: float) -> Array:
    """Add each column's rank to its plain value, which halves the work. Pull far rows in."""
    width = coordinates.shape[1] // 2
    grid = np.empty((len(coordinates), width), np.float32)
    for i in range(len(grid)):
        row, square = coordinates[i], 0.0
        for k in range(width):
            square += (row[k] + row[width + k]) ** 2
        factor = min(scale, _RADIUS / math.sqrt(square))
        for k in range(width):
            grid[i, k] = np.rint((row[k] + row[width + k]) * factor)
    return grid


def tiles(count: int, rows: int = _TILE_ROWS) -> Iterator[slice]:
    """A few rows at a time, so that their distances stay in the cache."""
    return (slice(start, start + rows) for start in range(0, count, rows))


def squared_distances(x: Any, z: Any) -> Iterator[tuple[slice, Array]]:
    """Yield float32 tiles, with a row for each of z and a column for each of some rows of x."""
    xx, zz = (x * x).sum(axis=1), (z * z).sum(axis=1)
    if issparse(x):
        right = (-2 * z).T.tocsr()
        for tile in tiles(len(xx)):
            squares = np.abs((x[tile] @ right).toarray() + zz + xx[tile, None])
            yield tile, np.ascontiguousarray(squares.T, np.float32)
    else:  # |x - z|^2 = (-2 z, 1, |z|^2) . (x, |x|^2, 1)
        left = np.column_stack([-2 * z, np.ones_like(zz), zz])
        right = np.column_stack([x, xx, np.ones_like(xx)])
        for tile in tiles(len(xx)):
            yield tile, (left @ right[tile].T).astype(np.float32, copy=False)


def all_distances(x: Any, z: Any) -> Array:
    """A row for each of x and a column for each of z."""
    distances = np.empty((x.shape[0], z.shape[0]), np.float32)
    for tile, squares in squared_distances(x, z):
        distances[tile] = np.sqrt(np.abs(squares)).T
    return distances


@kernel
def _sum_terms(
    squares: Array, weights: Array, potentials: Array, bandwidth: float, temperature: float
) -> tuple[Floats, Floats]:
    """The inner loops run over rows, so they vectorise with no change in the order of any sum."""
    count, rows = squares.shape
    fitted, received = np.zeros(rows, np.float32), np.zeros(rows, np.float32)
    distances, first_sender = np.empty(rows, np.float32), count - len(potentials)
    decay, cooling = np.float32(-1 / bandwidth), np.float32(1 / temperature)
    for j in range(count):
        own, weight = squares[j], weights[j]
        for i in range(rows):
            distances[i] = np.sqrt(abs(own[i]))
            fitted[i] += weight * _exp(decay * distances[i])
        if j >= first_sender:
            potential = potentials[j - first_sender]
            for i in range(rows):
                received[i] += _exp(cooling * (potential - distances[i]))
    return fitted.astype(np.float64), received.astype(np.float64)


@step
def _exp(x: np.float32) -> np.float32:
    """2^whole times a polynomial in the rest, since the library's function does not vectorise."""
    limit = np.float32(LARGEST_EXPONENT)
    x = x if x > -limit else -limit
    power = (x if x < limit else limit) * np.float32(1 / math.log(2))
    whole = np.rint(power)
    f = power - whole
    c5, c4, c3, c2, c1, c0 = _TAYLOR
    value = (c0 + c1 * f) + f * f * ((c2 + c3 * f) + f * f * (c4 + c5 * f))
    return value * np.int32((np.int32(whole) + 127) << 23).view(np.float32)
