"""What every learner is given, and what it returns.

A learner tells positives from a background of unlabeled rows. Where the known positives are typical
of all, the odds that it finds are proportional to a row's chance of being positive.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from scalable_pot._data.matrices import cells_per_row
from scalable_pot._learning.embedding import (
    DenseEmbedding,
    Embedding,
    Points,
    SparseEmbedding,
    unit_rows,
)
from scalable_pot._learning.repeats import related_rows, unrepeated
from scalable_pot._learning.sampling import at_most, one_table, sample_size
from scalable_pot._types import Array, Bools, Floats, Ints

# An id that more of the unlabeled rows share, in number and as a part, is a placeholder.
_PLACEHOLDER_ROWS, _PLACEHOLDER_PART = 100, 0.05
_LEAST_REJECTED_WEIGHT = 10.0  # in unlabeled rows


class TrainingRows(NamedTuple):
    """Scaled rows to learn from, dense or CSR."""

    unlabeled: Any
    weights: Floats  # how many rows of the input each unlabeled row stands for
    positives: Any
    reviewed: Any = None
    confirmed: Bools = np.empty(0, bool)  # the verdict on each reviewed row
    ids: Array | None = None  # of the unlabeled rows, the positives and the reviewed rows in turn


class Training(NamedTuple):
    """The background rows, and below them the positives.

    The background is the unlabeled rows and then the reviewed ones. The positives are the known
    ones and then the confirmed rows, which thus appear twice.
    """

    points: Points
    known: Bools  # which rows are the positives
    weights: Floats  # 1 for a positive, and on average for an unlabeled row
    verdicts: Ints  # 1 for a confirmed row, -1 for a rejected one, 0 for all others
    groups: Ints  # the rows of a group are held out together; numbered at random, positives' first
    share: float  # of the background's weight that is taken to be positive

    @property
    def trust(self) -> float:
        """From 0 to 1: how far the positives suffice to tell which columns matter."""
        m = int(self.known.sum())
        return m / (m + int(self.points.ranks.shape[1]))

    def folds(self, count: int) -> Ints:
        return self.groups % count

    def can_fill(self, folds: int) -> bool:
        """Whether each of so many folds would get rows of both kinds."""
        of_row = self.folds(folds)
        return all(len(np.unique(of_row[kind])) == folds for kind in (self.known, ~self.known))

    def balanced_weights(self, ratio: float) -> Floats:
        """Weights under which the background counts for at most `ratio` times the positives."""
        factor = min(ratio * self.known.sum() / self.weights[~self.known].sum(), 1.0)
        return np.where(self.known, 1.0, factor * self.weights)

    def log_loss(self, logits: Floats, weights: Floats) -> float:
        return float(np.sum(weights * np.logaddexp(0, np.where(self.known, -logits, logits))))


class Fit(NamedTuple):
    """A model for new rows, and scores for the training rows from models that did not see them.

    Rows of both kinds must be held out in just the same way. Any difference, even in the noise of
    their scores, would pass for skill when learners are weighed and quality is estimated.
    """

    model: Any
    held_out: Floats


def own_fold(by_fold: Floats, folds: Ints) -> Floats:
    """From a column of scores per fold, each row's score by the model that left it out."""
    return np.asarray(by_fold[np.arange(len(folds)), folds], np.float64)


def arrange(
    rows: TrainingRows, prior: float, by_direction: bool, rng: np.random.Generator
) -> tuple[Any, Embedding, Training]:
    """The table to learn from, its embedding, and what the learners are given."""
    n, reviews = len(rows.weights), len(rows.confirmed)
    table, ids = _distinct_table(rows, rng)
    table = unit_rows(table) if by_direction else table
    m = table.shape[0] - n - reviews
    related = _without_placeholders(related_rows(table, n, ids), n)

    reviewed = n + m + np.arange(reviews)
    order = np.r_[:n, reviewed, n : n + m, reviewed[rows.confirmed]]
    known = np.arange(len(order)) >= n + reviews
    verdicts = np.r_[np.zeros(n + m, int), np.where(rows.confirmed, 1, -1)][order]
    background, share = _background_weights(rows, prior, m)
    weights = np.r_[background, np.ones(known.sum())]
    groups = _shuffled(related[order], known, rng)
    table = table[order] if reviews else table
    embedding = SparseEmbedding.fit(table, known) if issparse(table) else DenseEmbedding.fit(table)
    return table, embedding, Training(embedding(table), known, weights, verdicts, groups, share)


def _background_weights(rows: TrainingRows, prior: float, known: int) -> tuple[Floats, float]:
    """The weights of the unlabeled and the reviewed rows, and the share of them that is positive.

    Among unlabeled rows, each known positive stands for so many hidden ones. A verdict hides none,
    so a reviewed row must count for that many rows if its odds are to be on the same scale. A
    rejected row counts for several in any case, since it also shows where the known ones mislead.
    """
    n, unit = len(rows.weights), rows.weights.mean()
    per_known = max((prior * n + rows.confirmed.sum() / unit) / known, 1.0)
    reviewed = np.where(rows.confirmed, per_known, max(per_known, _LEAST_REJECTED_WEIGHT))
    share = (prior * n + reviewed @ rows.confirmed) / (n + reviewed.sum())
    return np.r_[rows.weights / unit, reviewed], float(share)


def _distinct_table(rows: TrainingRows, rng: np.random.Generator) -> tuple[Any, Array | None]:
    """Unlabeled rows, a bounded number of known positives and reviewed rows, with their ids."""
    n, listed = len(rows.weights), rows.positives.shape[0]
    most = sample_size(rows.positives.shape[1], cells_per_row(rows.positives)) // 2
    drawn = at_most(most, np.arange(listed), rng)
    table = one_table(rows.unlabeled, rows.positives[drawn])
    kept = unrepeated(table, n)
    table = table[kept]
    if len(rows.confirmed):
        table = one_table(table, rows.reviewed)
    places = np.r_[np.r_[:n, n + drawn][kept], n + listed + np.arange(len(rows.confirmed))]
    return table, None if rows.ids is None else rows.ids[places]


def _without_placeholders(groups: Ints, n: int) -> Ints:
    """Part the groups that are too large to hold out, since the rest would not resemble them."""
    sizes = np.bincount(groups[:n], minlength=groups.max() + 1)
    is_large = sizes[groups] > max(_PLACEHOLDER_ROWS, _PLACEHOLDER_PART * n)
    return np.where(is_large, len(sizes) + np.arange(len(groups)), groups)


def _shuffled(groups: Ints, known: Bools, rng: np.random.Generator) -> Ints:
    """Number the groups at random, those with a positive first, so that folds share them evenly."""
    _, groups = np.unique(groups, return_inverse=True)
    has_none = np.bincount(groups, known) == 0
    return np.asarray(np.lexsort((rng.random(len(has_none)), has_none)).argsort()[groups])
