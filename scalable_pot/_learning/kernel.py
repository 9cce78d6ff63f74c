"""The learners that go by distance: two kernel ridge regressions and an entropic transport."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.linalg import eigh

from scalable_pot._data.matrices import cells_per_row
from scalable_pot._learning.landmarks import (
    LARGEST_EXPONENT,
    Radial,
    all_distances,
    grid_scale,
    on_grid,
    tiles,
)
from scalable_pot._learning.sampling import affordable_rows, at_most
from scalable_pot._learning.training import Fit, Training, own_fold
from scalable_pot._types import Array, Floats, Ints

_LANDMARKS = 512
_PRODUCT_ROWS = 1024
_PENALTIES = np.logspace(-1.5, 2.5, 9)
_JITTER = 1e-4  # above the float32 error in the landmarks' kernel matrix
_RELABELLING_FOLDS = 20
_TEMPERATURES = 1.0, 0.5, 0.25, 0.125  # times the spread of the distances to a positive
_SPREAD_ROWS = 4_000


def fit_by_distance(
    training: Training, guesses: Floats, rng: np.random.Generator
) -> tuple[Fit, Fit, Fit]:
    """The kernel model, the relabelled one and the transport, on the same landmarks.

    `guesses` are rough scores for the rows, by which the landmarks are placed.
    """
    scale = grid_scale(training.points)
    points = on_grid(training.points, scale)
    rows, senders, places = _landmark_rows(training, points, guesses, rng)
    distances = all_distances(points, points[rows])
    pairs = distances[rows][np.triu_indices(len(rows), 1)]
    bandwidth = float(np.median(pairs)) if pairs.any() else 1.0
    blank = Radial(scale, points[rows], bandwidth or 1.0, np.zeros(len(rows)))
    transport = _fit_transport(training, blank, distances, senders, places)
    kernel = similarities(distances, blank.bandwidth)
    solver = RidgeSolver(kernel, kernel[rows], training.weights, training.groups)
    return *_fit_ridges(training, blank, solver), transport


def _landmark_rows(
    training: Training, points: Any, guesses: Floats, rng: np.random.Generator
) -> tuple[Ints, Ints, Ints]:
    """Distinct rows; the positives that were drawn, with their copies; and those positives' places.

    Detail matters most near the positives, which come last and are up to half, near rejected rows,
    and near the rows that look positive.
    """
    count = affordable_rows(cells_per_row(points), _LANDMARKS)
    marks = points @ rng.integers(2**20, size=points.shape[1])  # which only copies of a row share
    senders = at_most(count // 2, np.flatnonzero(training.known), rng)
    taken, first, places = np.unique(marks[senders], return_index=True, return_inverse=True)
    distinct = rng.permutation(np.unique(marks, return_index=True)[1])
    free = distinct[~np.isin(marks[distinct], taken) & ~training.known[distinct]]
    rejected = free[training.verdicts[free] < 0][: count // 4]
    free, left = free[training.verdicts[free] == 0], count - len(taken) - len(rejected)

    best_first = free[np.argsort(-guesses[free], kind="stable")]
    top = max(round(2 * training.share * len(free)), left // 2)
    likely = at_most(left // 2, best_first[:top], rng)
    others = np.r_[rejected, likely, free[~np.isin(free, likely)][: left - len(likely)]]
    return np.r_[others, senders[first]], senders, len(others) + places


def similarities(distances: Array, bandwidth: float) -> Array:
    """The Laplace kernel, in place."""
    distances *= -1 / bandwidth
    return np.asarray(np.exp(distances, out=distances))


class RidgeSolver:
    """Minimises sum_i w_i (f(x_i) - y_i)^2 + penalty |f|^2 for many y after one decomposition.

    With K the kernel from points to landmarks and Z that among landmarks, V solves
    K'WK V = Z V diag(s). The columns of B = K V are orthogonal under W, so that the fit is H y,
    with H = B diag(1 / (s + penalty)) B'W. Leaving a group G of rows out of the fit multiplies
    their residuals by the inverse of I - H[G, G]. The solver overwrites K.
    """

    def __init__(self, kernel: Array, among_landmarks: Array, weights: Floats, groups: Ints):
        self._weights, self._basis, size = weights, kernel, len(among_landmarks)
        self._together = list(_by_size(groups))
        gram = np.zeros((size, size))
        for tile in tiles(len(weights), _PRODUCT_ROWS):
            k = kernel[tile] * np.sqrt(weights[tile, None])
            gram += k.T @ k
        self._spectrum, self._vectors = eigh(gram, among_landmarks + _JITTER * np.eye(size))
        for tile in tiles(len(weights), _PRODUCT_ROWS):
            self._basis[tile] = kernel[tile] @ self._vectors

    def best_penalty(self, y: Floats) -> float:
        """Return the one with the least held-out error."""
        _, left_out = self.solve(y[:, None], _PENALTIES)
        return float(_PENALTIES[np.argmin(self._weights @ (left_out - y[:, None]) ** 2)])

    def solve(self, y: Floats, penalty: float | Floats) -> tuple[Floats, Floats]:
        """Return landmarks' weights and held-out predictions, by column of y or by penalty."""
        shrinkage, w = 1 / (self._spectrum[:, None] + penalty), self._weights[:, None]
        moments = sum(self._basis[tile].T @ (w[tile] * y[tile]) for tile in tiles(len(y)))
        coefficients = shrinkage * moments
        left_out = np.empty((len(y), coefficients.shape[1]))
        for tile in tiles(len(y)):
            b = self._basis[tile].astype(np.float64)
            leverage = w[tile] * (b**2 @ shrinkage)
            left_out[tile] = (b @ coefficients - leverage * y[tile]) / (1 - leverage)
        for rows in self._together:
            b = self._basis[rows].astype(np.float64)
            by_penalty = np.split(y[rows] - b @ coefficients, shrinkage.shape[1], axis=2)
            residuals = [
                _left_out_residuals(b * np.sqrt(own), w[rows], fitted)
                for own, fitted in zip(shrinkage.T, by_penalty, strict=True)
            ]
            left_out[rows] = y[rows] - np.concatenate(residuals, axis=2)
        return self._vectors @ coefficients, left_out


def _by_size(groups: Ints) -> Iterator[Ints]:
    """Batches of groups that have one size above 1, with a line of row numbers for each group."""
    sizes = np.bincount(groups)[groups]
    order = np.argsort(groups, kind="stable")
    for size in np.unique(sizes[sizes > 1]):
        rows = order[sizes[order] == size].reshape(-1, size)
        yield from (rows[tile] for tile in tiles(len(rows), _PRODUCT_ROWS // size + 1))


def _left_out_residuals(u: Floats, w: Floats, residuals: Floats) -> Floats:
    """Solve (I - U U'W) r = residuals for each group, by Woodbury's identity if that is smaller."""
    _, rows, landmarks = u.shape
    right = (u * w).transpose(0, 2, 1)
    if rows <= landmarks:
        return np.linalg.solve(np.eye(rows) - u @ right, residuals)
    return residuals + u @ np.linalg.solve(np.eye(landmarks) - right @ u, right @ residuals)


def _fit_ridges(training: Training, blank: Radial, solver: RidgeSolver) -> tuple[Fit, Fit]:
    """Learn the positives, and then again with the best background rows counted among them.

    The second model is the sharper where classes separate, since hidden positives no longer count
    as negative. A row's label must have no say in the labels from which its own score is learned,
    so each fold of the rows is passed off as unlabeled in turn.
    """
    known, folds = training.known, training.folds(_RELABELLING_FOLDS)
    is_shown = folds[:, None] != np.arange(_RELABELLING_FOLDS)
    shown = known[:, None] & is_shown
    # Squared error favours a smooth fit, and the top of a ranking gains from a closer one.
    penalty = solver.best_penalty(known.astype(np.float64)) / 2
    weights, left_out = solver.solve(np.column_stack([known, shown]).astype(np.float64), penalty)
    first = Fit(blank._replace(weights=weights[:, 0]), left_out[:, 0])

    scores, rows = left_out[:, 1:], training.weights * ~known
    cuts = np.quantile(scores, 1 - training.share, axis=0, weights=rows, method="inverted_cdf")
    verdicts = training.verdicts[:, None] * is_shown
    labels = np.where(verdicts, verdicts > 0, shown | (scores > cuts)).astype(np.float64)
    weights, left_out = solver.solve(labels, solver.best_penalty(labels[:, 0]))
    return first, Fit(blank._replace(weights=weights.mean(axis=1)), own_fold(left_out, folds))


def _fit_transport(
    training: Training, blank: Radial, to_landmarks: Array, senders: Ints, places: Ints
) -> Fit:
    """Entropic transport with no limit on what a row takes, which has a closed form.

    Each sender's potential makes it send its due in all, and it sends nothing to its own group.
    The temperature is that at which the positives get most from the others.
    """
    known, share, distances = training.known, training.share, to_landmarks[:, places]
    spread = float(np.median(distances[:: len(known) // _SPREAD_ROWS + 1].std(axis=0))) or 1.0
    farthest = distances.max(axis=0)
    distances[training.groups[:, None] == training.groups[senders]] = np.inf
    nearest = np.minimum(distances.min(axis=0), farthest)
    distances -= nearest
    # Positives take part as rows too, or the two kinds would not be held out alike.
    masses = (training.weights / training.weights.sum()).astype(np.float32)

    trials, sent = [], np.empty_like(distances)
    for temperature in (spread * factor for factor in _TEMPERATURES):
        similarities(np.minimum(distances, LARGEST_EXPONENT * temperature, out=sent), temperature)
        factors = share / len(senders) / (masses @ sent)
        received = (sent @ factors).astype(np.float64)
        exponents = np.full(places.max() - places.min() + 1, -np.inf)
        np.logaddexp.at(exponents, places - places.min(), nearest / temperature + np.log(factors))
        model = blank._replace(
            potentials=temperature * exponents, temperature=temperature, transport_weight=1.0
        )
        likelihood = np.mean(np.log(received[known].clip(max=1) + share / 10))
        trials.append((likelihood, Fit(model, received / (1 + received))))
    return max(trials, key=lambda trial: trial[0])[1]
