"""The learned second stage: several learners, blended by their record on held-out positives.

With z the weighted sum of their scores, a background row is taken to be positive with chance
sigmoid(z). The odds that a training row is one of the m positives, and not one of the n others, are
then sigmoid(z) m / (share n) (Ward et al., "Presence-only data and the EM algorithm", Biometrics
2009). The weights maximise that likelihood under a Dirichlet prior, which decides where the
positives are too few to. A learner that gets no weight is left out, and costs no time in scoring.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import issparse
from scipy.special import expit, softmax

from scalable_pot._data.matrices import dense, sparse
from scalable_pot._execute.blas import one_blas_thread
from scalable_pot._learning.boosting import FOLDS, fit_boosted
from scalable_pot._learning.calibration import STRAYS
from scalable_pot._learning.embedding import (
    DenseEmbedding,
    Embedding,
    Points,
    SparseEmbedding,
    unit_rows,
)
from scalable_pot._learning.explain import typical_rows
from scalable_pot._learning.kernel import Radial, fit_by_distance, tiles
from scalable_pot._learning.linear import fit_linear
from scalable_pot._learning.quality import HeldOut
from scalable_pot._learning.repeats import common_rows, row_groups, with_ties
from scalable_pot._learning.sampling import affordable_rows, one_table
from scalable_pot._learning.storage import flatten
from scalable_pot._learning.training import Fit, Training, TrainingRows, arrange
from scalable_pot._types import Floats

# Each learner's share of the blend before the held-out positives have had their say.
EXPECTED_WEIGHTS = {
    "deep trees": 0.15,
    "shallow trees": 0.1,
    "linear": 0.15,
    "kernel": 0.35,
    "relabelled kernel": 0.1,
    "entropic transport": 0.15,
}
_PRIOR_STRENGTH, _FAINT_PRIOR = 6.0, 0.05
_LEAST_SHARE = 0.025  # of the blend, below which a learner is not worth its time
_NO_SPREAD = 1e-9
_TOP_POSITIVES = 0.25  # the part of the known ones from which a lift is measured
_DEEP, _SHALLOW = 5, 2
_DENSE_BATCH, _SPARSE_BATCH = 2_048, 8_192  # rows that are scored at once


@dataclass(frozen=True)
class Refiner:
    """Scores each row on its own, higher for more positive ones."""

    by_direction: bool  # the lengths of rows do not count
    embedding: Embedding
    models: tuple[Callable[[Points], Floats], ...]
    weights: Floats
    typical: Any = None  # scaled rows, against which reasons are given; earlier releases kept none

    def __call__(self, rows: Any) -> Floats:
        is_sparse = isinstance(self.embedding, SparseEmbedding)
        rows = sparse(rows) if is_sparse or issparse(rows) else dense(rows)
        step = _SPARSE_BATCH if is_sparse else affordable_rows(8 * rows.shape[1], _DENSE_BATCH)
        scores = np.zeros(rows.shape[0])
        for batch in tiles(len(scores), step):
            points = self.embedding(unit_rows(rows[batch]) if self.by_direction else rows[batch])
            for model, weight in zip(self.models, self.weights, strict=True):
                scores[batch] += weight * model(points)
        return scores

    def _asdict(self) -> dict[str, Any]:
        return flatten(vars(self))


def fit_refiner(
    rows: TrainingRows,
    prior: float,
    seed: int,
    by_direction: bool = False,
    learners: Collection[str] = EXPECTED_WEIGHTS,
) -> tuple[Refiner, HeldOut]:
    """Learn to find the positives, a share `prior` of the rows. The seed fixes the model."""
    rng, n = np.random.default_rng(seed), len(rows.weights)
    with one_blas_thread:
        table, embedding, training = arrange(rows, prior, by_direction, rng)
        embedding, fits = _fit_learners(table, embedding, training, rng)
        fits = {name: fit for name, fit in fits.items() if name in learners}
        scores = np.column_stack([fit.held_out for fit in fits.values()])
        expected = np.array([EXPECTED_WEIGHTS[name] for name in fits])
        weights = blend_weights(scores, expected, training)
    blended = np.einsum("ij,j->i", scores, weights)
    typical = typical_rows(rows.unlabeled, blended[:n], rows.weights)
    refiner = Refiner(by_direction, embedding, *_terms(fits.values(), weights), typical)

    original = np.flatnonzero(training.known & (training.verdicts == 0))
    reviewed = blended[n : n + len(rows.confirmed)]
    held_out = HeldOut(
        blended[:n],
        rows.weights,
        blended[original],
        reviewed,
        rows.confirmed,
        training.groups[original],
    )
    copies = row_groups(table)[np.r_[:n, original]]
    if len(common := common_rows(copies[:n])):
        held_out = with_ties(held_out, copies, common, refiner(rows.unlabeled[common]), rng)
    return refiner, held_out


def implied_prior(rows: TrainingRows, share: float, seed: int, by_direction: bool) -> float:
    """A rough prior from the verdicts, and at least `share`: precision over lift, near the top.

    The lift is that of a model which knows nothing of the verdicts.
    """
    n, reviews = len(rows.weights), len(rows.confirmed)
    ids = rows.ids
    if ids is not None:
        ids = np.concatenate([ids[:n], ids[-reviews:], ids[n:-reviews]])
    everyone, weights = one_table(rows.unlabeled, rows.reviewed), np.r_[rows.weights, [1] * reviews]
    blind = TrainingRows(everyone, weights, rows.positives, ids=ids)
    _, held_out = fit_refiner(blind, share, seed, by_direction)
    cut = np.quantile(held_out.positives, 1 - _TOP_POSITIVES, method="lower")
    is_top = held_out.unlabeled >= cut
    # One more verdict, as good as the average one, steadies the precision of a few.
    verdicts = np.r_[rows.confirmed[is_top[n:]], rows.confirmed.mean()]
    positives = verdicts.mean() * weights[is_top].sum() / np.mean(held_out.positives >= cut)
    return float(np.clip((positives - rows.confirmed.sum()) / rows.weights.sum(), share, 1))


def _fit_learners(
    table: Any, embedding: Embedding, training: Training, rng: np.random.Generator
) -> tuple[Embedding, dict[str, Fit]]:
    """The trees go first, since the columns that they find useful set the others' metric."""
    fits = {}
    if training.can_fill(FOLDS):
        deep, shallow = (fit_boosted(training, depth, rng) for depth in (_DEEP, _SHALLOW))
        fits = {"deep trees": deep, "shallow trees": shallow, "linear": fit_linear(training)}
        if isinstance(embedding, DenseEmbedding):
            width = len(embedding.columns)
            gains = deep.model.gain_by_column(width) + shallow.model.gain_by_column(width)
            embedding = embedding.stretched(training.points, gains, training.trust)
            training = training._replace(points=embedding(table))
            linear = fits["linear"].model.on_stretched(embedding.stretch)
            fits["linear"] = fits["linear"]._replace(model=linear)
    guesses = sum((fit.held_out for fit in fits.values()), np.zeros(table.shape[0]))
    names = "kernel", "relabelled kernel", "entropic transport"
    return embedding, fits | dict(zip(names, fit_by_distance(training, guesses, rng), strict=True))


def _terms(fits: Iterable[Fit], weights: Floats) -> tuple[tuple[Any, ...], Floats]:
    """The models that have weight, with those that share landmarks as one."""
    terms = [(fit.model, weight) for fit, weight in zip(fits, weights, strict=True) if weight]
    radial = [term for term in terms if isinstance(term[0], Radial)]
    terms = [term for term in terms if not isinstance(term[0], Radial)]
    if radial:
        models, factors = zip(*radial, strict=True)
        terms.append((Radial.combined(list(models), np.array(factors)), 1.0))
    models, factors = zip(*terms, strict=True)
    return models, np.array(factors)


def blend_weights(held_out: Floats, expected: Floats, training: Training) -> Floats:
    """Return a factor for each column of scores. `expected` is the mean of the prior."""
    unlabeled, positives = held_out[~training.known], held_out[training.known]
    centre = unlabeled.mean(axis=0)
    gap = positives.mean(axis=0) - centre
    # Both kinds of row set the scale, or rare positives would lie far out on it.
    spread = np.sqrt(unlabeled.var(axis=0) + positives.var(axis=0) + gap**2 / 2) / 2
    spread[spread < _NO_SPREAD] = 1
    expected = expected / expected.sum()
    scores = (held_out - centre) / spread
    shares, by_data = (
        _best_shares(scores, expected, training, strength)
        for strength in (_PRIOR_STRENGTH, _FAINT_PRIOR)
    )
    # A learner is dropped if the positives have no use for it, and are enough to sway the prior.
    is_idle = (by_data < _LEAST_SHARE) & (shares < expected / 2)
    return np.asarray(np.where(is_idle | (shares < _LEAST_SHARE), 0, shares) / spread)


def _best_shares(scores: Floats, expected: Floats, training: Training, strength: float) -> Floats:
    arguments = scores, expected, training, strength
    start, bounds = np.append(np.log(expected), -1), [(-20, 4)] * len(expected) + [(None, None)]
    found = minimize(_loss, start, arguments, jac=True, bounds=bounds, options={"ftol": 1e-6})
    return np.asarray(softmax(found.x[:-1]))


def _loss(
    parameters: Floats, scores: Floats, expected: Floats, training: Training, strength: float
) -> tuple[float, Floats]:
    """The parameters are the logarithms of the weights, and then an intercept."""
    known, weights = training.known, np.exp(parameters[:-1])
    chance = expit(scores @ weights + parameters[-1])
    ratio = chance / training.share + STRAYS
    odds = ratio * known.sum() / training.weights[~known].sum()
    shares = weights / weights.sum()
    loss = training.log_loss(np.log(odds), training.weights)
    loss -= strength * expected @ np.log(shares)
    slopes = training.weights * (odds / (1 + odds) - known) * (1 - chance) * (1 - STRAYS / ratio)
    by_weight = (slopes @ scores) * weights - strength * (expected - shares)
    return float(loss), np.append(by_weight, slopes.sum())
