"""Kernel ridge regression on landmarks, with leave-one-out predictions in closed form."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigh

from scalable_pot._data.matrices import cells_per_row
from scalable_pot._learning.embedding import Points
from scalable_pot._learning.learners.distances import all_distances, distance_tiles, tiles
from scalable_pot._learning.learners.training import Fit, Training, own_fold
from scalable_pot._learning.sampling import affordable_rows, at_most
from scalable_pot._types import Array, Floats, Ints

_LANDMARKS = 768
_PRODUCT_ROWS = 1024
PENALTIES = np.logspace(-1.5, 2.5, 9)
_JITTER = 1e-4  # above the float32 error in the landmarks' kernel matrix
_RELABELLING_FOLDS = 20


class Ridge(NamedTuple):
    """f(x) = sum_z weights[z] exp(-|x - z| / bandwidth), which is zero far from all landmarks z."""

    landmarks: Any
    bandwidth: float
    weights: Floats

    def __call__(self, points: Points) -> Floats:
        predictions = np.empty(len(points.ranks))
        for tile, distances in distance_tiles(points.coordinates, self.landmarks):
            # Not BLAS, whose rounding depends on a row's place in the tile.
            k = _similarities(distances, self.bandwidth).astype(np.float64)
            predictions[tile] = np.einsum("ij,j->i", k, self.weights)
        return predictions


class RidgeSolver:
    """Minimises sum_i w_i (f(x_i) - y_i)^2 + penalty |f|^2 for many y after one decomposition.

    With K the kernel from points to landmarks and Z that among landmarks, V solves
    K'WK V = Z V diag(s). The columns of B = K V are orthogonal under W, so that the fit is
    B diag(1 / (s + penalty)) B'W y.
    """

    def __init__(self, points: Any, weights: Floats, landmarks: Any, bandwidth: float) -> None:
        self._weights, self._landmarks, self._bandwidth = weights, landmarks, bandwidth
        size = landmarks.shape[0]
        among_landmarks = _similarities(all_distances(landmarks, landmarks), bandwidth)
        self._basis = _similarities(all_distances(points, landmarks), bandwidth)
        gram = np.zeros((size, size))
        for tile in tiles(len(weights), _PRODUCT_ROWS):
            k = self._basis[tile] * np.sqrt(weights[tile, None])
            gram += k.T @ k
        self._spectrum, self._vectors = eigh(gram, among_landmarks + _JITTER * np.eye(size))
        for tile in tiles(len(weights), _PRODUCT_ROWS):
            self._basis[tile] = self._basis[tile] @ self._vectors

    def best_penalty(self, y: Floats) -> float:
        """Return the one with the least leave-one-out error."""
        _, left_out = self.solve(y[:, None], PENALTIES)
        return float(PENALTIES[np.argmin(self._weights @ (left_out - y[:, None]) ** 2)])

    def solve(self, y: Floats, penalty: float | Floats) -> tuple[Floats, Floats]:
        """Return landmarks' weights and leave-one-out predictions, by column of y or by penalty."""
        shrinkage, w = 1 / (self._spectrum[:, None] + penalty), self._weights[:, None]
        moments = sum(self._basis[tile].T @ (w[tile] * y[tile]) for tile in tiles(len(y)))
        coefficients = shrinkage * moments
        left_out = np.empty((len(y), coefficients.shape[1]))
        for tile in tiles(len(y)):
            b = self._basis[tile].astype(np.float64)
            leverage = w[tile] * (b**2 @ shrinkage)
            left_out[tile] = (b @ coefficients - leverage * y[tile]) / (1 - leverage)
        return self._vectors @ coefficients, left_out

    def model(self, weights: Floats) -> Ridge:
        return Ridge(self._landmarks, self._bandwidth, weights)


def fit_kernels(training: Training, rng: np.random.Generator) -> tuple[Fit, Fit]:
    """Learn the known positives, and then again with the best unlabeled rows counted among them.

    The second model is the sharper where classes separate, since hidden positives no longer count
    as negative. A known positive must have no say in the labels from which its own score is
    learned, so each fold of them is passed off as unlabeled in turn.
    """
    points, known = training.points.coordinates, training.known
    landmarks = points[_landmark_rows(training, rng)]
    distances = all_distances(landmarks, landmarks)[np.triu_indices(landmarks.shape[0], 1)]
    bandwidth = float(np.median(distances)) if len(distances) else 0.0
    solver = RidgeSolver(points, training.weights, landmarks, bandwidth or 1.0)

    folds = training.folds(_RELABELLING_FOLDS)
    shown = known[:, None] & (folds[:, None] != np.arange(_RELABELLING_FOLDS))
    # Squared error favours a smooth fit, and the top of a ranking gains from a closer one.
    penalty = solver.best_penalty(known.astype(np.float64)) / 2
    weights, left_out = solver.solve(np.column_stack([known, shown]).astype(np.float64), penalty)
    first = Fit(solver.model(weights[:, 0]), left_out[:, 0])

    scores, rows = left_out[:, 1:], training.weights * ~known
    cuts = np.quantile(scores, 1 - training.share, axis=0, weights=rows, method="inverted_cdf")
    labels = (shown | (scores > cuts)).astype(np.float64)
    weights, left_out = solver.solve(labels, solver.best_penalty(labels[:, 0]))
    return first, Fit(solver.model(weights.mean(axis=1)), own_fold(left_out, folds))


def _landmark_rows(training: Training, rng: np.random.Generator) -> Ints:
    """Distinct rows, of which up to half are known positives, where detail matters most."""
    points = training.points.coordinates
    count = affordable_rows(cells_per_row(points), _LANDMARKS)
    marks = points @ rng.integers(2**12, size=points.shape[1])  # which only copies of a row share
    distinct = np.sort(np.unique(marks, return_index=True)[1])
    positives = at_most(count // 2, distinct[training.known[distinct]], rng)
    others = at_most(count - len(positives), distinct[~training.known[distinct]], rng)
    return np.concatenate([others, positives])


def _similarities(distances: Array, bandwidth: float) -> Array:
    """In place."""
    distances *= -1 / bandwidth
    return np.asarray(np.exp(distances, out=distances))
