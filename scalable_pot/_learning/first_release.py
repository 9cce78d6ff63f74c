"""The refined model of version 0.1, whose stores hold a training sample in place of a fitted model.

Training on it again, with the same random draws, gives the scores that the stored cut was made for.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist
from scipy.stats import rankdata
from sklearn.ensemble import ExtraTreesRegressor

from scalable_pot._execute.blas import one_blas_thread
from scalable_pot._learning.embedding import DenseEmbedding, Points
from scalable_pot._learning.learners.kernel import RidgeSolver
from scalable_pot._learning.learners.training import Model
from scalable_pot._learning.refiner import Refiner
from scalable_pot._learning.sampling import affordable_rows, at_most, one_table
from scalable_pot._types import Array, Floats, Ints


def train_again(
    prior: float,
    seed: int,
    features: Floats,
    labels: Ints,
    scores: Floats,
    positives: Floats,
    **_: Any,
) -> Refiner:
    """A forest, a kernel model and the transport vote, and a last kernel model learns the vote."""
    rng, n = np.random.default_rng(seed), len(features)
    positives = at_most(affordable_rows(features.shape[1], 24_000) // 2, positives, rng)
    table = one_table(features, positives)
    known = np.repeat([0.0, 1.0], [n, len(positives)])
    embedding = DenseEmbedding.fit(table)
    points = embedding(table)
    with one_blas_thread:
        solver = _solver(points.coordinates, rng)

        def learn(targets: Array) -> tuple[Floats, Floats]:
            y = np.concatenate([targets, known[n:]])
            weights, left_out = solver.solve(y[:, None], solver.best_penalty(y))
            return weights[:, 0], left_out[:n, 0]

        forest, by_forest = _forest(points, known, rng)
        first, by_kernel = learn(known[:n])
        voters = by_forest[:n], by_kernel, learn(labels)[1]
        best_first = np.lexsort((rng.random(n), scores, rankdata(voters, axis=1).sum(axis=0)))[::-1]
        last, by_vote = learn(np.isin(np.arange(n), best_first[: round(prior * n)]))
    spread = np.std([by_forest[:n], by_kernel, by_vote], axis=1)
    mix = np.array([0.25, 0.25, 0.5]) / np.where(spread > 1e-9, spread, 1.0)
    ridge = solver.model(mix[1] * first + mix[2] * last)
    return Refiner(False, embedding, (forest, ridge.__call__), np.array([mix[0], 1.0]))


def _solver(points: Floats, rng: np.random.Generator) -> RidgeSolver:
    count = affordable_rows(points.shape[1], 1024)
    landmarks = at_most(count, np.unique(at_most(4 * count, points, rng), axis=0), rng)
    distances = pdist(at_most(256, landmarks, rng))
    bandwidth = float(np.median(distances)) if len(distances) else 1.0
    return RidgeSolver(points, np.ones(len(points)), landmarks, bandwidth)


def _forest(points: Points, known: Floats, rng: np.random.Generator) -> tuple[Model, Floats]:
    trees = ExtraTreesRegressor(
        120,
        min_samples_leaf=int(np.ceil(min(1 / known.mean(), np.sqrt(len(known)) / 2))),
        max_features="sqrt",
        bootstrap=True,
        oob_score=True,
        n_jobs=1,
        random_state=int(rng.integers(2**32)),
    ).fit(points.ranks, known)
    return partial(_predict, trees), trees.oob_prediction_


def _predict(trees: ExtraTreesRegressor, points: Points) -> Floats:
    return np.asarray(trees.predict(points.ranks))
