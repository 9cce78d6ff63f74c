"""Fitted models as plain arrays and JSON values by path, so that opening a store runs nothing.

The models that only earlier releases made are here too. They score to the bit as they did then,
since a stored cut may lie exactly on the score of a common row.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from scipy.spatial.distance import pdist

from scalable_pot._errors import InputError
from scalable_pot._execute.blas import one_blas_thread
from scalable_pot._learning.boosting import Boosted
from scalable_pot._learning.embedding import DenseEmbedding, Points, SparseEmbedding
from scalable_pot._learning.kernel import (
    LARGEST_EXPONENT,
    Radial,
    RidgeSolver,
    all_distances,
    similarities,
)
from scalable_pot._learning.linear import Linear
from scalable_pot._learning.sampling import affordable_rows, at_most, one_table
from scalable_pot._solvers.tree_sliced import TreeScorer
from scalable_pot._types import Array, Floats, Ints


class Ridge(NamedTuple):
    """The kernel half of `Radial`, from the second release."""

    landmarks: Any
    bandwidth: float
    weights: Floats

    def __call__(self, points: Points) -> Floats:
        kernel = similarities(all_distances(points.coordinates, self.landmarks), self.bandwidth)
        return np.asarray(np.einsum("ij,j->i", kernel.astype(np.float64), self.weights))


class Entropic(NamedTuple):
    """The transport half of `Radial`, from the second release."""

    positives: Any
    potentials: Array
    temperature: float

    def __call__(self, points: Points) -> Floats:
        exponents = all_distances(points.coordinates, self.positives)
        exponents -= self.potentials
        exponents *= -1 / self.temperature
        sent = np.exp(exponents.clip(-LARGEST_EXPONENT, LARGEST_EXPONENT))
        received = sent.sum(axis=1).astype(np.float64)
        return np.asarray(received / (1 + received))


class TreeSlices(NamedTuple):
    """The mean of several tree-sliced transports, from the second release."""

    folds: tuple[TreeScorer, ...]

    def __call__(self, points: Points) -> Floats:
        x = points.coordinates
        rows = x if issparse(x) else np.add(*np.hsplit(x, 2))
        return np.asarray(sum(scorer(rows) for scorer in self.folds) / len(self.folds))


# Stores hold these names, and those of the types' fields.
_KINDS: dict[str, Any] = {
    "sequence": tuple,
    "dense embedding": DenseEmbedding,
    "sparse embedding": SparseEmbedding,
    "boosted": Boosted,
    "linear": Linear,
    "radial": Radial,
    "ridge": Ridge,
    "entropic": Entropic,
    "tree slices": TreeSlices,
    "trees": TreeScorer,
}
_NAMES = {kind: name for name, kind in _KINDS.items()}


def flatten(values: Mapping[str, Any]) -> dict[str, Any]:
    """A value with parts becomes `name/kind`, and its parts under `name/`."""
    fields: dict[str, Any] = {}
    for name, value in values.items():
        if type(value) in _NAMES:
            parts = {"kind": _NAMES[type(value)], **flatten(_parts(value))}
            fields |= {f"{name}/{path}": part for path, part in parts.items()}
        else:
            fields[name] = value
    return fields


def unflatten(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `flatten`."""
    values, nested = {}, dict[str, dict[str, Any]]()
    for path, value in fields.items():
        name, _, rest = path.partition("/")
        if rest:
            nested.setdefault(name, {})[rest] = value
        else:
            values[name] = value
    return values | {name: _joined(**unflatten(parts)) for name, parts in nested.items()}


def _parts(value: Any) -> Mapping[str, Any]:
    names = getattr(value, "_fields", map(str, range(len(value))))
    return dict(zip(names, value, strict=True))


def _joined(kind: str, **parts: Any) -> Any:
    if kind == "sequence":
        return tuple(parts[str(index)] for index in range(len(parts)))
    if kind not in _KINDS:
        raise InputError(f"the stored model has a part of kind {kind!r}; upgrade scalable-pot")
    return _KINDS[kind](**parts)


def train_again(
    prior: float,
    seed: int,
    features: Floats,
    labels: Ints,
    scores: Floats,
    positives: Floats,
    **_: Any,
) -> dict[str, Any]:
    """The refiner's fields for a store of the first release, which holds a training sample.

    The same random draws give the scores that the stored cut was made for. A forest, a kernel model
    and the transport vote, and a last kernel model learns the vote.
    """
    from scipy.stats import rankdata  # slow to import

    rng, n = np.random.default_rng(seed), len(features)
    positives = at_most(affordable_rows(features.shape[1], 24_000) // 2, positives, rng)
    table = one_table(features, positives)
    known = np.repeat([0.0, 1.0], [n, len(positives)])
    embedding = DenseEmbedding.fit(table)
    points = embedding(table)
    with one_blas_thread:
        solver, ridge = _first_solver(points.coordinates, rng)

        def learn(targets: Array) -> tuple[Floats, Floats]:
            y = np.concatenate([targets, known[n:]])
            weights, left_out = solver.solve(y[:, None], solver.best_penalty(y))
            return weights[:, 0], left_out[:n, 0]

        forest = _first_forest(points, known, rng)
        by_forest = forest.oob_prediction_[:n]
        first, by_kernel = learn(known[:n])
        votes = rankdata([by_forest, by_kernel, learn(labels)[1]], axis=1).sum(axis=0)
        best_first = np.lexsort((rng.random(n), scores, votes))[::-1]
        last, by_vote = learn(np.isin(np.arange(n), best_first[: round(prior * n)]))
    spread = np.std([by_forest, by_kernel, by_vote], axis=1)
    mix = np.array([0.25, 0.25, 0.5]) / np.where(spread > 1e-9, spread, 1.0)
    ridge = ridge._replace(weights=mix[1] * first + mix[2] * last)
    models = _FirstForest(forest), ridge
    return {"embedding": embedding, "models": models, "weights": np.array([mix[0], 1.0])}


class _FirstForest(NamedTuple):
    trees: Any

    def __call__(self, points: Points) -> Floats:
        return np.asarray(self.trees.predict(points.ranks))


def _first_solver(points: Floats, rng: np.random.Generator) -> tuple[RidgeSolver, Ridge]:
    count, n = affordable_rows(points.shape[1], 1024), len(points)
    landmarks = at_most(count, np.unique(at_most(4 * count, points, rng), axis=0), rng)
    distances = pdist(at_most(256, landmarks, rng))
    bandwidth = float(np.median(distances)) if len(distances) else 1.0
    kernel, among_landmarks = (
        similarities(all_distances(rows, landmarks), bandwidth) for rows in (points, landmarks)
    )
    solver = RidgeSolver(kernel, among_landmarks, np.ones(n), np.arange(n))
    return solver, Ridge(landmarks, bandwidth, np.zeros(len(landmarks)))


def _first_forest(points: Points, known: Floats, rng: np.random.Generator) -> Any:
    from sklearn.ensemble import ExtraTreesRegressor  # slow to import

    return ExtraTreesRegressor(
        120,
        min_samples_leaf=int(np.ceil(min(1 / known.mean(), np.sqrt(len(known)) / 2))),
        max_features="sqrt",
        bootstrap=True,
        oob_score=True,
        n_jobs=1,
        random_state=int(rng.integers(2**32)),
    ).fit(points.ranks, known)
