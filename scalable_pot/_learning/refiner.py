"""The learned second stage, which combines the transport's labels with what classifiers see.

1. A forest and a kernel model learn to tell known positives from unlabeled rows, and a second
   kernel model learns the transport's labels.
2. The three vote, and the best rows, a share `prior` of the sample, are relabelled positive.
3. A last kernel model learns these labels, which no longer count hidden positives as negative.

Half of the score is this last model, which is sharp where the classes separate. The other half is
the first two, which keep the order of rows where the classes overlap. At every step, a sampled row
is judged by models fitted without its target.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.stats import rankdata
from threadpoolctl import threadpool_limits

from scalable_pot._errors import InputError
from scalable_pot._learning.embedding import Embedding
from scalable_pot._learning.forest import Forest, fit_forest
from scalable_pot._learning.kernel import Kernel, Ridge, RidgeSolver
from scalable_pot._learning.sampling import affordable_rows, at_most, stack
from scalable_pot._types import Floats, Ints

_SAMPLE_ROWS = 24_000
_SCORED_ROWS = 16_384
_SHARES = np.array([0.25, 0.25, 0.5])  # of the score: the forest, its kernel twin, the last model
_NO_SPREAD = 1e-9


def sample_size(columns: int) -> int:
    """Return the most unlabeled rows to train on."""
    return affordable_rows(columns, _SAMPLE_ROWS)


class TrainingSet(NamedTuple):
    """All that a fit needs, as plain arrays, so that a store can keep it and refit."""

    rows: Ints  # sorted row numbers of the sampled unlabeled rows
    features: Floats
    labels: Ints  # the transport's, 0 or 1
    scores: Floats  # the transport's; only their order counts
    positives: Floats


@dataclass(frozen=True)
class Refiner:
    """Scores rows, higher for more positive ones. The scores are not probabilities."""

    columns: int
    embedding: Embedding
    forest: Forest
    forest_weight: float
    ridge: Ridge
    training_rows: Ints
    held_out_scores: Floats
    positives_scores: Floats

    @classmethod
    def fit(cls, training: TrainingSet, prior: float, seed: int) -> Self:
        """Fit on one thread. The same arguments give the same model."""
        rng = np.random.default_rng(seed)
        columns = training.features.shape[-1]
        positives = at_most(sample_size(columns) // 2, training.positives, rng)
        features = stack(training.features, positives)
        n = len(training.features)
        known = np.repeat([0.0, 1.0], [n, len(positives)])
        with threadpool_limits(1):
            embedding = Embedding.fit(features)
            points = embedding(features)
            kernel = Kernel.fit(points, rng)
            solver = RidgeSolver(kernel, points)
            forest, by_forest = fit_forest(points, known, rng)
            first_weights, by_kernel = solver.fit(known)
            _, by_transport = solver.fit(np.concatenate([training.labels, known[n:]]))
            voters = np.array([by_forest, by_kernel, by_transport])[:, :n]
            labels = _vote(voters, training.scores, prior, rng)
            last_weights, by_labels = solver.fit(np.concatenate([labels, known[n:]]))
        held_out = np.array([by_forest, by_kernel, by_labels])
        mix = _SHARES * _inverse_spread(held_out[:, :n])
        ridge = Ridge(kernel, mix[1] * first_weights + mix[2] * last_weights)
        held_out_scores = np.sum(mix[:, None] * held_out[:, :n], axis=0)
        known_scores = mix @ held_out[:, n:]
        return cls(
            columns, embedding, forest, mix[0], ridge, training.rows, held_out_scores, known_scores
        )

    def score(self, features: Floats, rows: Ints | None = None) -> Floats:
        """Score each row on its own. Given row numbers, training rows get held-out scores."""
        if features.ndim != 2 or features.shape[1] != self.columns:
            raise InputError(
                f"features has shape {features.shape}; the model needs {self.columns} columns"
            )
        scores = np.empty(len(features))
        unseen = np.arange(len(features))
        if rows is not None:
            places = self.training_rows.searchsorted(rows).clip(max=len(self.training_rows) - 1)
            seen = self.training_rows[places] == rows
            scores[seen] = self.held_out_scores[places[seen]]
            unseen = unseen[~seen]
        step = affordable_rows(2 * self.columns, _SCORED_ROWS)
        for start in range(0, len(unseen), step):
            batch = unseen[start : start + step]
            scores[batch] = self._predict(features[batch])
        return scores

    def _predict(self, features: Floats) -> Floats:
        if not np.isfinite(features).all():
            raise InputError("features holds NaN or infinity; every value must be finite")
        points = self.embedding(features)
        return self.forest_weight * self.forest.predict(points) + self.ridge.predict(points)


def _vote(voters: Floats, tie_breaks: Floats, prior: float, rng: np.random.Generator) -> Floats:
    """Label 1 the share `prior` of rows with the highest sum of ranks."""
    votes = rankdata(voters, axis=1).sum(axis=0)
    best_first = np.lexsort((rng.random(len(votes)), tie_breaks, votes))[::-1]
    labels = np.zeros(len(votes))
    labels[best_first[: round(prior * len(votes))]] = 1
    return labels


def _inverse_spread(predictions: Floats) -> Floats:
    """Put each model on one scale, but do not blow up the round-off of a constant one."""
    spread = predictions.std(axis=1)
    return 1 / np.where(spread > _NO_SPREAD, spread, 1.0)
