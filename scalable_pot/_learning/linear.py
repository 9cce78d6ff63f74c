"""Logistic regression with balanced classes. One product with the rows serves all folds."""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import issparse

from scalable_pot._learning.embedding import Points
from scalable_pot._learning.training import Fit, Training, own_fold
from scalable_pot._types import Array, Floats

_FOLDS = 10
_PENALTIES = 3.0, 0.5, 0.08  # for rows of length 1; each fit starts from the one before
_SEARCH = {"maxiter": 30, "ftol": 1e-5, "maxcor": 5}
_MOST_COLUMNS = 2**15


class Linear(NamedTuple):
    weights: Floats
    intercept: float

    def __call__(self, points: Points) -> Floats:
        x = points.coordinates
        # Not BLAS, whose rounding depends on a row's place in its block.
        products = x @ self.weights if issparse(x) else np.einsum("ij,j->i", x, self.weights)
        return np.asarray(products + self.intercept)

    def on_stretched(self, stretch: Floats) -> "Linear":
        """The same model, for coordinates that are multiplied by `stretch`."""
        return self._replace(weights=self.weights / stretch)


def fit_linear(training: Training) -> Fit:
    """Take the penalty with the least held-out loss. The model is the mean of the folds'."""
    x, width = training.points.coordinates, training.points.coordinates.shape[1]
    if issparse(x):  # a column with one entry says nothing about any other row
        counts = np.bincount(x.indices, minlength=width)
        columns = np.argsort(-counts, kind="stable")[: np.clip(sum(counts > 1), 1, _MOST_COLUMNS)]
        x, centre = x[:, columns], np.zeros(len(columns))
    else:
        columns, centre = np.arange(width), x.mean(axis=0)
        x = x - centre
    unit = float(np.sqrt((x * x).sum() / x.shape[0])) or 1.0
    x = (x / unit).astype(np.float32)

    weights, folds = training.balanced_weights(1), training.folds(_FOLDS)
    by_fold = (weights[:, None] * (folds[:, None] != np.arange(_FOLDS))).astype(np.float32)
    signs = np.where(training.known, 1, -1).astype(np.float32)[:, None]
    flat, trials = np.zeros((len(columns) + 1) * _FOLDS), []
    for penalty in _PENALTIES:
        arguments = x, signs, by_fold, penalty
        flat = minimize(_loss, flat, arguments, "L-BFGS-B", jac=True, options=_SEARCH).x
        held_out = own_fold(_logits(flat, x), folds)
        trials.append((training.log_loss(held_out, weights), flat, held_out))
    _, flat, held_out = min(trials, key=lambda trial: trial[0])

    mean = flat.reshape(-1, _FOLDS).mean(axis=1)
    slopes = np.zeros(width)
    slopes[columns] = mean[:-1] / unit
    return Fit(Linear(slopes, float(mean[-1] - centre @ slopes[columns])), held_out)


def _logits(flat: Floats, x: Any) -> Array:
    """`flat` holds a row per column of x and then the intercepts, with an entry per fold."""
    coefficients = flat.reshape(-1, _FOLDS).astype(np.float32)
    return np.asarray(x @ coefficients[:-1] + coefficients[-1])


def _loss(
    flat: Floats, x: Any, signs: Array, weights: Array, penalty: float
) -> tuple[float, Floats]:
    odds_against = np.exp(np.clip(-signs * _logits(flat, x), -50, 50))
    residuals = -signs * weights * odds_against / (1 + odds_against)
    slopes = flat[:-_FOLDS]
    loss = (
        np.sum(weights * np.log1p(odds_against), dtype=np.float64) + penalty / 2 * slopes @ slopes
    )
    gradient = (x.T @ residuals).ravel() + penalty * slopes
    return float(loss), np.concatenate([gradient, residuals.sum(axis=0)])
