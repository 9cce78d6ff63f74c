"""Kernel ridge regression on landmarks, with leave-one-out predictions in closed form."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import eigh
from scipy.spatial.distance import pdist

from scalable_pot._learning.sampling import affordable_rows, at_most
from scalable_pot._types import Array, Floats

_LANDMARKS = 1024
_BANDWIDTH_ROWS = 256
_JITTER = 1e-4  # above the float32 error in the landmarks' kernel matrix
_TILE_ROWS = 256
PENALTIES = np.logspace(-1.5, 2.5, 9)


@dataclass(frozen=True)
class Kernel:
    """k(x, z) = exp(-|x - z| / bandwidth) for each landmark z."""

    landmarks: Floats
    bandwidth: float

    @classmethod
    def fit(cls, points: Floats, rng: np.random.Generator) -> Self:
        """Draw distinct landmarks, and take their median distance as the bandwidth."""
        count = affordable_rows(points.shape[1], _LANDMARKS)
        landmarks = at_most(count, np.unique(at_most(4 * count, points, rng), axis=0), rng)
        distances = pdist(at_most(_BANDWIDTH_ROWS, landmarks, rng))
        return cls(landmarks, float(np.median(distances)) if len(distances) else 1.0)

    def tiles(self, points: Floats) -> Iterator[tuple[slice, Array]]:
        """Yield k for a few rows at a time, so that it stays in the processor's cache."""
        z = self.landmarks
        zz = np.einsum("jd,jd->j", z, z)
        for tile in _tiles(len(points)):
            x = points[tile]
            squared = (-2 * x) @ z.T
            squared += zz
            squared += np.einsum("id,id->i", x, x)[:, None]
            k = squared.astype(np.float32)
            np.sqrt(np.abs(k, out=k), out=k)
            k *= -1 / self.bandwidth
            yield tile, np.exp(k, out=k)


@dataclass(frozen=True)
class Ridge:
    """f(x) = sum_z weights[z] k(x, z), which falls to zero far from all training rows."""

    kernel: Kernel
    weights: Floats

    def predict(self, points: Floats) -> Floats:
        predictions = np.empty(len(points))
        for tile, k in self.kernel.tiles(points):
            # Not BLAS, whose rounding depends on a row's place in the tile.
            predictions[tile] = np.einsum("ij,j->i", k.astype(np.float64), self.weights)
        return predictions


class RidgeSolver:
    """Minimises |f(points) - y|^2 + penalty |f|^2 for many y after one decomposition.

    With K the kernel from points to landmarks and Z that among landmarks, V solves
    K'K V = Z V diag(s). The columns of B = K V are orthogonal, so that the fit is
    B diag(1 / (s + penalty)) B' y.
    """

    def __init__(self, kernel: Kernel, points: Floats) -> None:
        size = len(kernel.landmarks)
        among_landmarks = np.vstack([k for _, k in kernel.tiles(kernel.landmarks)])
        gram = np.zeros((size, size))
        self._basis = np.empty((len(points), size), np.float32)
        for tile, k in kernel.tiles(points):
            self._basis[tile] = k
        for tile in _tiles(len(points), rows=size):
            k = self._basis[tile].astype(np.float64)
            gram += k.T @ k
        self._spectrum, self._vectors = eigh(gram, among_landmarks + _JITTER * np.eye(size))
        for tile in _tiles(len(points), rows=size):
            self._basis[tile] = self._basis[tile] @ self._vectors

    def fit(self, y: Floats) -> tuple[Floats, Floats]:
        """Return the weights with the least leave-one-out error, and those predictions."""
        shrinkage = 1 / (self._spectrum[:, None] + PENALTIES)
        moments = sum(y[tile] @ self._basis[tile] for tile in _tiles(len(y)))
        coefficients = shrinkage * np.reshape(moments, (-1, 1))
        left_out = np.empty((len(y), len(PENALTIES)))
        for tile in _tiles(len(y)):
            b = self._basis[tile].astype(np.float64)
            leverage = b**2 @ shrinkage
            left_out[tile] = (b @ coefficients - leverage * y[tile, None]) / (1 - leverage)
        best = np.argmin(np.sum((left_out - y[:, None]) ** 2, axis=0))
        return self._vectors @ coefficients[:, best], left_out[:, best]


def _tiles(count: int, rows: int = _TILE_ROWS) -> Iterator[slice]:
    return (slice(start, start + rows) for start in range(0, count, rows))
