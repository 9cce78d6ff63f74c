"""The learners that go by distance: two kernel ridge regressions and an entropic transport.

Distances are the dear part of scoring, so all three share the same landmark rows, and one float32
product with them. Its rounding would depend on a row's place in its block and on the processor.
Dense rows are therefore put on a grid of whole numbers so small that the product rounds nothing.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import issparse

from scalable_pot._data.matrices import cells_per_row
from scalable_pot._learning.embedding import Points
from scalable_pot._learning.sampling import affordable_rows, at_most
from scalable_pot._learning.training import Fit, Training, own_fold
from scalable_pot._numerics.jit import kernel, step
from scalable_pot._types import Array, Floats, Ints

_LANDMARKS = 512
_PRODUCT_ROWS = 1024
_PENALTIES = np.logspace(-1.5, 2.5, 9)
_JITTER = 1e-4  # above the float32 error in the landmarks' kernel matrix
_RELABELLING_FOLDS = 20
_TEMPERATURES = 1.0, 0.5, 0.25, 0.125  # times the spread of the distances to a positive
_SPREAD_ROWS = 4_000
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
        weights, potentials = self.weights.astype(np.float32), self.potentials.astype(np.float32)
        fields = weights, potentials, float(self.bandwidth), float(self.temperature)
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
    bandwidth = float(np.median(pairs)) if len(pairs) else 0.0
    blank = Radial(scale, points[rows], bandwidth or 1.0, np.zeros(len(rows)))
    transport = _fit_transport(training, blank, distances, senders, places)
    k = similarities(distances, blank.bandwidth)
    solver = RidgeSolver(k, k[rows], training.weights, training.groups)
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

    def __init__(self, k: Array, among_landmarks: Array, weights: Floats, groups: Ints) -> None:
        self._weights, self._basis, size = weights, k, len(among_landmarks)
        self._together = list(_by_size(groups))
        gram = np.zeros((size, size))
        for tile in tiles(len(weights), _PRODUCT_ROWS):
            weighted = k[tile] * np.sqrt(weights[tile, None])
            gram += weighted.T @ weighted
        self._spectrum, self._vectors = eigh(gram, among_landmarks + _JITTER * np.eye(size))
        for tile in tiles(len(weights), _PRODUCT_ROWS):
            self._basis[tile] = k[tile] @ self._vectors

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


def _left_out_residuals(u: Floats, w: Floats, residuals: Floats) -> Array:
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
    power_of_two = np.int32((np.int32(whole) + 127) << 23).view(np.float32)  # by its exponent bits
    return np.float32(value * power_of_two)
