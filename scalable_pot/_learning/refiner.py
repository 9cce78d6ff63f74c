"""The learned second stage: several learners, blended by their record on held-out positives."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from scalable_pot._data.matrices import cells_per_row, dense, sparse
from scalable_pot._execute.blas import one_blas_thread
from scalable_pot._learning.blend import blend_weights
from scalable_pot._learning.embedding import DenseEmbedding, Embedding, SparseEmbedding, unit_rows
from scalable_pot._learning.explain import typical_rows
from scalable_pot._learning.learners.boosting import FOLDS, fit_boosted
from scalable_pot._learning.learners.kernel import Ridge, fit_kernels
from scalable_pot._learning.learners.linear import fit_linear
from scalable_pot._learning.learners.training import Fit, Model, Training
from scalable_pot._learning.learners.transport import fit_entropic, fit_tree_slices
from scalable_pot._learning.quality import HeldOut
from scalable_pot._learning.repeats import common_rows, row_groups, with_ties, without_repeats
from scalable_pot._learning.sampling import affordable_rows, at_most, one_table, sample_size
from scalable_pot._learning.storage import flatten
from scalable_pot._types import Array, Bools, Floats

# Each learner's share of the blend before the held-out positives have had their say.
EXPECTED_WEIGHTS = {
    "deep trees": 0.15,
    "shallow trees": 0.1,
    "linear": 0.15,
    "kernel": 0.35,
    "relabelled kernel": 0.1,
    "entropic transport": 0.1,
    "tree-sliced transport": 0.05,
}
_DEEP, _SHALLOW = 5, 2
_SCORED_ROWS = 8_192


class TrainingRows(NamedTuple):
    """Scaled rows to learn from, dense or CSR."""

    unlabeled: Any
    weights: Floats  # how many rows of the input each unlabeled row stands for
    positives: Any
    reviewed: Any = None
    confirmed: Bools | None = None  # the verdict on each reviewed row
    ids: Array | None = None  # of the unlabeled rows, the positives and the reviewed rows in turn


Sample = TrainingRows


@dataclass(frozen=True)
class Refiner:
    """Scores each row on its own, higher for more positive ones."""

    by_direction: bool  # the lengths of rows do not count
    embedding: Embedding
    models: tuple[Model, ...]
    weights: Floats
    typical: Any = None  # scaled rows, against which reasons are given; earlier releases kept none

    def __call__(self, rows: Any) -> Floats:
        is_sparse = isinstance(self.embedding, SparseEmbedding)
        rows = sparse(rows) if is_sparse or issparse(rows) else dense(rows)
        step = _SCORED_ROWS if is_sparse else affordable_rows(8 * rows.shape[1], _SCORED_ROWS)
        scores = np.zeros(rows.shape[0])
        for batch in (slice(start, start + step) for start in range(0, len(scores), step)):
            points = self.embedding(unit_rows(rows[batch]) if self.by_direction else rows[batch])
            for model, weight in zip(self.models, self.weights, strict=True):
                scores[batch] += weight * model(points)
        return scores

    def _asdict(self) -> dict[str, Any]:
        return flatten(vars(self))


def fit_refiner(
    sample: TrainingRows,
    share: float,
    seed: int,
    by_direction: bool = False,
    learners: Collection[str] = EXPECTED_WEIGHTS,
) -> tuple[Refiner, HeldOut]:
    """Learn to find the best `share` of the rows. The same arguments give the same model."""
    rng = np.random.default_rng(seed)
    size = sample_size(sample.positives.shape[1], cells_per_row(sample.positives))
    positives = at_most(size // 2, sample.positives, rng)
    n = len(sample.weights)
    table = without_repeats(one_table(sample.unlabeled, positives), n)
    table = unit_rows(table) if by_direction else table
    m = table.shape[0] - n
    known = np.arange(n + m) >= n
    embedding = SparseEmbedding.fit(table, known) if issparse(table) else DenseEmbedding.fit(table)
    training = Training(
        embedding(table),
        known,
        np.concatenate([sample.weights / sample.weights.mean(), np.ones(m)]),
        np.concatenate([rng.permutation(n), rng.permutation(m)]),
        share,
    )

    with one_blas_thread:
        embedding, fits = _fit_learners(training, embedding, table, learners, rng)
        scores = np.column_stack([fit.held_out for fit in fits.values()])
        expected = np.array([EXPECTED_WEIGHTS[name] for name in fits])
        weights = blend_weights(scores, expected, training)
    blended = np.einsum("ij,j->i", scores, weights)
    typical = typical_rows(sample.unlabeled, blended[:n], sample.weights)
    refiner = Refiner(by_direction, embedding, *_terms(fits.values(), weights), typical)
    held_out, groups = HeldOut(blended[:n], sample.weights, blended[n:]), row_groups(table)
    if len(common := common_rows(groups[:n])):
        held_out = with_ties(held_out, groups, common, refiner(sample.unlabeled[common]), rng)
    return refiner, held_out


def _fit_learners(
    training: Training,
    embedding: Embedding,
    table: Any,
    learners: Collection[str],
    rng: np.random.Generator,
) -> tuple[Embedding, dict[str, Fit]]:
    """The trees go first, since the columns that they find useful set the others' metric."""
    fits, m = {}, int(training.known.sum())
    if min(m, len(training.known) - m) >= FOLDS:
        deep, shallow = (fit_boosted(training, depth, rng) for depth in (_DEEP, _SHALLOW))
        fits = {"deep trees": deep, "shallow trees": shallow, "linear": fit_linear(training)}
        if isinstance(embedding, DenseEmbedding):
            width = len(embedding.columns)
            gains = deep.model.gain_by_column(width) + shallow.model.gain_by_column(width)
            embedding = embedding.stretched(training.points, gains, trust=m / (m + width))
            training = training._replace(points=embedding(table))
            linear = fits["linear"].model.on_stretched(embedding.stretch)
            fits["linear"] = fits["linear"]._replace(model=linear)
        if "tree-sliced transport" in learners:
            fits["tree-sliced transport"] = fit_tree_slices(training, rng)
    fits["kernel"], fits["relabelled kernel"] = fit_kernels(training, rng)
    fits["entropic transport"] = fit_entropic(training, rng)
    return embedding, {name: fit for name, fit in fits.items() if name in learners}


def _terms(fits: Iterable[Fit], weights: Floats) -> tuple[tuple[Model, ...], Floats]:
    """The models that have weight, with the kernel models, which share landmarks, as one."""
    terms = [(fit.model, weight) for fit, weight in zip(fits, weights, strict=True) if weight]
    ridges = [(model, weight) for model, weight in terms if isinstance(model, Ridge)]
    terms = [(model, weight) for model, weight in terms if not isinstance(model, Ridge)]
    if ridges:
        total = np.sum([weight * ridge.weights for ridge, weight in ridges], axis=0)
        terms.append((ridges[0][0]._replace(weights=total), 1.0))
    models, factors = zip(*terms, strict=True)
    return models, np.array(factors)
