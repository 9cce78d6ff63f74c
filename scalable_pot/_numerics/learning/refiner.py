"""The learned second stage: relabel a sample by a vote, then learn those labels.

1. Three models vote on each sampled row: a forest and a kernel model that tell known positives
   from unlabeled rows, and a kernel model of the transport's labels. The top rows, a share
   `prior` of the sample, become positive.
2. A forest and a kernel model learn these labels, which no longer count hidden positives as
   negative. The score is their mean.

In both steps a sampled row is judged by models fitted without it.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.stats import rankdata
from threadpoolctl import threadpool_limits

from scalable_pot._errors import InputError
from scalable_pot._numerics.learning.embedding import Embedding
from scalable_pot._numerics.learning.forest import Forest, fit_forest, known_positive_share
from scalable_pot._numerics.learning.kernel import Kernel, Ridge, RidgeSolver
from scalable_pot._numerics.learning.sampling import affordable_rows, at_most, stack
from scalable_pot._types import Floats, Ints

_SAMPLE_ROWS = 24_000
_SCORED_ROWS = 16_384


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
    """Scores rows: near 1 for a clear positive, near 0 for a clear negative."""

    columns: int
    embedding: Embedding
    forest: Forest
    ridge: Ridge
    training_rows: Ints
    held_out_scores: Floats

    @classmethod
    def fit(cls, training: TrainingSet, prior: float, seed: int) -> Self:
        """Fit on one thread. The same arguments give the same model."""
        rng = np.random.default_rng(seed)
        columns = training.features.shape[-1]
        positives = at_most(sample_size(columns) // 2, training.positives, rng)
        features = stack(training.features, positives)
        with threadpool_limits(1):
            embedding = Embedding.fit(features)
            points = embedding(features)
            solver = RidgeSolver(Kernel.fit(points, rng), points)
            targets = _relabel(training, prior, points, solver, rng)
            forest, out_of_bag = fit_forest(points, targets, rng)
            ridge, left_out = solver.fit(targets)
        held_out = (out_of_bag + left_out)[: len(training.rows)] / 2
        return cls(columns, embedding, forest, ridge, training.rows, held_out)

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
        return (self.forest.predict(points) + self.ridge.predict(points)) / 2


def _relabel(
    training: TrainingSet,
    prior: float,
    points: Floats,
    solver: RidgeSolver,
    rng: np.random.Generator,
) -> Floats:
    """Return a target for each point: the vote's label if it is unlabeled, else 1."""
    n = len(training.rows)
    known = (np.arange(len(points)) >= n).astype(np.float64)
    transported = np.concatenate([training.labels, known[n:]])
    forest_vote = rankdata(known_positive_share(points, known, rng)[:n])
    kernel_vote = rankdata(solver.fit(known)[1][:n])
    transport_vote = rankdata(solver.fit(transported)[1][:n])
    votes = forest_vote + kernel_vote + transport_vote
    best_first = np.lexsort((rng.random(n), training.scores, votes))[::-1]
    targets = known.copy()
    targets[best_first[: round(prior * n)]] = 1
    return targets
