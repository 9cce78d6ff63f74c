"""From a score to the chance that its row is positive: Platt's scaling, with no known negatives.

The chance is sigmoid(slope * score + intercept). Its mean over the unlabeled rows must be the
prior, which fixes the intercept. By Bayes' rule the positives' scores then have the density of the
unlabeled rows' times chance / prior, and the slope makes the held-out positives most likely.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.special import expit, logit

from scalable_pot._learning.quality import HeldOut
from scalable_pot._types import Floats

STRAYS = 1e-3  # the share of known positives that may lie anywhere, so that none can dominate a fit
_LOG_SLOPES = -5, 4  # per standard deviation of the scores
_NEARLY_ALL = 1 - 1e-9


class Calibration(NamedTuple):
    slope: float
    intercept: float

    def __call__(self, scores: Floats) -> Floats:
        return np.asarray(expit(self.slope * scores + self.intercept))


def calibrate(held_out: HeldOut, prior: float) -> Calibration:
    """Fit probabilities whose mean over the unlabeled rows is the prior."""
    unlabeled, weights, positives = held_out[:3]
    prior, spread = min(prior, _NEARLY_ALL), float(unlabeled.std())
    if spread <= 1e-9 * np.abs(unlabeled).max():
        return Calibration(0.0, float(logit(prior)))

    def with_slope(log_slope: float) -> Calibration:
        slope = float(np.exp(log_slope)) / spread

        def excess(intercept: float) -> float:
            return float(np.average(expit(slope * unlabeled + intercept), weights=weights)) - prior

        ends = logit(prior) - slope * np.array([unlabeled.max(), unlabeled.min()]) + [-1, 1]
        return Calibration(slope, float(brentq(excess, *ends)))

    def loss(log_slope: float) -> float:
        return -float(np.log(with_slope(log_slope)(positives) / prior + STRAYS).sum())

    return with_slope(minimize_scalar(loss, bounds=_LOG_SLOPES, options={"xatol": 0.01}).x)
