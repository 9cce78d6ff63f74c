"""Two more transports, in the learned metric, from which known positives can be held out."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from scalable_pot._data.matrices import cells_per_row
from scalable_pot._learning.embedding import Points
from scalable_pot._learning.learners.distances import all_distances, distance_tiles
from scalable_pot._learning.learners.training import Fit, Training
from scalable_pot._learning.sampling import affordable_rows, at_most
from scalable_pot._solvers.tree_sliced import TreeScorer, fit_trees
from scalable_pot._types import Array, Floats

_FOLDS, _TREES, _TREE_ROWS = 5, 6, 4_000
_MOST_POSITIVES, _SPREAD_ROWS = 768, 4_000
_TEMPERATURES = 1.0, 0.5, 0.25, 0.125  # times the spread of the distances to a positive
_LARGEST_EXPONENT = 40.0  # keeps float32 clear of overflow, and of slow subnormal numbers


class TreeSlices(NamedTuple):
    folds: tuple[TreeScorer, ...]

    def __call__(self, points: Points) -> Floats:
        rows = _folded(points)
        return np.asarray(sum(scorer(rows) for scorer in self.folds) / len(self.folds))


def fit_tree_slices(training: Training, rng: np.random.Generator) -> Fit:
    """Tree-sliced partial transport, once for each fold of the rows."""
    rows, known, folds = _folded(training.points), training.known, training.folds(_FOLDS)
    # Rows that were sampled more often than others are thinned to the same rate.
    is_uniform = rng.random(len(known)) * training.weights[~known].max() < training.weights
    is_uniform |= training.order < 2  # so that no fold is left with none
    scorers, held_out = [], np.empty(len(known))
    for fold in range(_FOLDS):
        unlabeled = at_most(_TREE_ROWS, np.flatnonzero((folds != fold) & ~known & is_uniform), rng)
        positives = at_most(_TREE_ROWS // 2, np.flatnonzero((folds != fold) & known), rng)
        scorers.append(fit_trees(rows[unlabeled], rows[positives], training.share, rng, _TREES))
        held_out[folds == fold] = scorers[-1](rows[np.flatnonzero(folds == fold)])
    return Fit(TreeSlices(tuple(scorers)), held_out)


def _folded(points: Points) -> Any:
    """The sum of a dense row's ranks and plain values, which halves the work of each split."""
    x = points.coordinates
    return x if issparse(x) else np.add(*np.hsplit(x, 2))


class Entropic(NamedTuple):
    """Entropic transport with no limit on the rows, which has a closed form.

    Positive j sends row x the mass exp((g_j - |x - z_j|) / temperature), in units of the row's own,
    where the potential g_j makes it send its due in all. A row that gets r scores r / (1 + r).
    """

    positives: Any
    potentials: Array
    temperature: float

    def __call__(self, points: Points) -> Floats:
        received = np.empty(len(points.ranks))
        for tile, distances in distance_tiles(points.coordinates, self.positives):
            received[tile] = _sent(distances, self.potentials, self.temperature).sum(axis=1)
        return received / (1 + received)


def fit_entropic(training: Training, rng: np.random.Generator) -> Fit:
    """Take the temperature at which known positives get most from the others."""
    points, known, share = training.points.coordinates, training.known, training.share
    count = affordable_rows(cells_per_row(points), _MOST_POSITIVES)
    senders = at_most(count, np.flatnonzero(known), rng)
    distances = all_distances(points, points[senders])
    spread = float(np.median(distances[:: len(known) // _SPREAD_ROWS + 1].std(axis=0))) or 1.0
    distances[senders, np.arange(len(senders))] = np.inf
    nearest = distances.min(axis=0)
    # Known positives take part as rows too, or the two kinds would not be held out alike.
    masses = (training.weights / training.weights.sum()).astype(np.float32)

    trials = []
    for temperature in (spread * factor for factor in _TEMPERATURES):
        sent = _sent(distances.copy(), nearest, temperature)
        factors = share / len(senders) / (masses @ sent)
        received = (sent @ factors).astype(np.float64)
        model = Entropic(points[senders], nearest + temperature * np.log(factors), temperature)
        likelihood = np.mean(np.log(received[known].clip(max=1) + share / 10))
        trials.append((likelihood, Fit(model, received / (1 + received))))
    return max(trials, key=lambda trial: trial[0])[1]


def _sent(distances: Array, potentials: Array, temperature: float) -> Array:
    """In place."""
    distances -= potentials
    distances *= -1 / temperature
    np.clip(distances, -_LARGEST_EXPONENT, _LARGEST_EXPONENT, out=distances)
    return np.asarray(np.exp(distances, out=distances))
