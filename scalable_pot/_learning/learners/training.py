"""What a learner is given, and what it returns."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from scalable_pot._learning.embedding import Points
from scalable_pot._types import Bools, Floats, Ints

Model: TypeAlias = Callable[[Points], Floats]  # a named tuple of arrays, so that it can be stored


class Training(NamedTuple):
    """The sampled unlabeled rows, and below them the known positives."""

    points: Points
    known: Bools
    weights: Floats  # undo unequal sampling; 1 for a known positive, and on average for the others
    order: Ints  # a random rank among the rows of the same kind
    share: float  # of the unlabeled rows that are wanted

    def folds(self, count: int) -> Ints:
        return self.order % count

    def balanced_weights(self, ratio: float) -> Floats:
        """Weights under which the unlabeled rows count for at most `ratio` times the positives."""
        factor = min(ratio * self.known.sum() / (~self.known).sum(), 1.0)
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
