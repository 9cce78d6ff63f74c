"""From a score to the chance that its row is positive: Platt's scaling, with no known negatives.

The chance is sigmoid(slope * score + intercept). Its mean over the unlabeled rows must be the
prior, which fixes the intercept. By Bayes' rule the positives' scores then have the density of the
unlabeled rows' times chance / prior, and the slope makes the held-out positives most likely.
Verdicts need neither the prior nor typical positives: to them, a plain logistic regression applies.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq, minimize, minimize_scalar
from scipy.special import expit, log_expit, logit

from scalable_pot._learning.quality import HeldOut
from scalable_pot._types import Bools, Floats

STRAYS = 1e-3  # the share of known positives that may lie anywhere, so that none can dominate a fit
_LOG_SLOPES = -5, 4  # per standard deviation of the scores
_LEAST_PRIOR = 1e-9  # and as much short of 1, so that its log-odds are finite
# By how much verdicts may move the known positives' curve, as standard deviations: its log-odds
# nearly at will, and its slope by a half.
_FREEDOM = np.array([3.0, 0.5])


class Calibration(NamedTuple):
    slope: float
    intercept: float

    def __call__(self, scores: Floats) -> Floats:
        return np.asarray(expit(self.log_odds(scores)))

    def log_odds(self, scores: Floats) -> Floats:
        return self.slope * scores + self.intercept


def calibrate(held_out: HeldOut, prior: float | None) -> Calibration:
    """The curve under which the known positives are most likely. Verdicts take no part.

    Without a prior, its mean is fitted too. That gives its shape, but no chances to rely on.
    """
    weights = held_out.positive_weights()

    def fitted(mean: float) -> tuple[float, Calibration]:
        loss = partial(positive_loss, prior=mean, scores=held_out.positives, weights=weights)
        curve = best_curve(held_out, mean, loss)
        return loss(curve), curve

    if not prior:
        ends = -np.log(held_out.weights.sum() + 1), 0
        found = minimize_scalar(lambda x: fitted(np.exp(x))[0], bounds=ends, options={"xatol": 0.1})
        prior = float(np.exp(found.x))
    return fitted(prior)[1]


def best_curve(
    held_out: HeldOut, prior: float, loss: Callable[[Calibration], float]
) -> Calibration:
    """Of the rising curves whose mean over the unlabeled rows is the prior, that of least loss."""
    scores, weights = held_out.unlabeled, held_out.weights
    prior, spread = min(max(prior, _LEAST_PRIOR), 1 - _LEAST_PRIOR), float(scores.std())
    if spread <= 1e-9 * np.abs(scores).max():
        return Calibration(0.0, float(logit(prior)))

    def with_slope(log_slope: float) -> Calibration:
        slope = float(np.exp(log_slope)) / spread

        def excess(intercept: float) -> float:
            return float(np.average(expit(slope * scores + intercept), weights=weights)) - prior

        ends = logit(prior) - slope * np.array([scores.max(), scores.min()]) + [-1, 1]
        return Calibration(slope, float(brentq(excess, *ends)))

    found = minimize_scalar(
        lambda log_slope: loss(with_slope(log_slope)), bounds=_LOG_SLOPES, options={"xatol": 0.01}
    )
    return with_slope(found.x)


def positive_loss(curve: Calibration, prior: float, scores: Floats, weights: Floats) -> float:
    """The negative log-likelihood of the known positives, but for a constant."""
    return -float(weights @ np.log(curve(scores) / prior + STRAYS))


def verdict_loss(curve: Calibration, scores: Floats, confirmed: Bools) -> float:
    """The negative log-likelihood of the verdicts."""
    return -float(log_expit(np.where(confirmed, 1, -1) * curve.log_odds(scores)).sum())


def fit_to_verdicts(
    start: Calibration, scores: Floats, confirmed: Bools
) -> tuple[Calibration, Floats]:
    """The curve that the verdicts follow, and the covariance of its slope and intercept.

    Reviewed rows often have much the same score, and so say little of the slope. It then stays
    near that of `start`.
    """
    centre = float(scores.mean())
    # From a change of level and of slope, each in units of its freedom, to one of the parameters.
    to_parameters = np.array([[0, start.slope], [1, -start.slope * centre]]) * _FREEDOM
    design = np.column_stack([scores, np.ones(len(scores))]) @ to_parameters
    level = logit((confirmed.sum() + 0.5) / (len(scores) + 1))
    origin = np.array([start.slope, level - start.slope * centre])

    def moved(change: Floats) -> Calibration:
        return Calibration(*(origin + to_parameters @ change).tolist())

    def loss(change: Floats) -> tuple[float, Floats]:
        curve = moved(change)
        value = verdict_loss(curve, scores, confirmed) + change @ change / 2
        return float(value), (curve(scores) - confirmed) @ design + change

    least_slope = -1 / _FREEDOM[1]  # a better score never means a worse chance
    found = minimize(loss, np.zeros(2), jac=True, bounds=[(None, None), (least_slope, None)])
    curve = moved(found.x)
    chances = curve(scores)
    information = (design.T * chances * (1 - chances)) @ design + np.eye(2)
    return curve, to_parameters @ np.linalg.solve(information, to_parameters.T)
