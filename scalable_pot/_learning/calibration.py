"""From a score to the chance that its row is positive.

By Bayes' rule that chance is prior * p(score) / u(score), for the densities p of the positives and
u of the unlabeled rows. An isotonic fit of "is a known positive" on held-out scores gives p / u.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq, isotonic_regression

from scalable_pot._learning.quality import HeldOut
from scalable_pot._types import Floats

_NEARLY_ALL = 1 - 1e-9


class Calibration(NamedTuple):
    """The knots of a rising, piecewise linear map."""

    scores: Floats
    probabilities: Floats

    def __call__(self, scores: Floats) -> Floats:
        return np.asarray(np.interp(scores, self.scores, self.probabilities))


def calibrate(held_out: HeldOut, prior: float) -> Calibration:
    """Fit probabilities whose mean over the unlabeled rows is the prior."""
    unlabeled, weights, positives = held_out
    scores, place = np.unique(np.concatenate([unlabeled, positives]), return_inverse=True)
    u = np.bincount(place[: len(unlabeled)], weights / weights.sum(), len(scores))
    p = np.bincount(place[len(unlabeled) :], minlength=len(scores)) / len(positives)
    steps = isotonic_regression(p / (p + u), weights=p + u).blocks[:-1]
    # One knot at the middle of each step keeps the order of the rows within it.
    knots = np.add.reduceat(scores * (p + u), steps) / np.add.reduceat(p + u, steps)
    # Half a positive, spread over all rows, leaves no row with a chance of exactly 0.
    ratio = np.add.reduceat(p, steps) / np.add.reduceat(u, steps).clip(min=u[u > 0].min())
    ratio = np.maximum.accumulate(ratio) + 0.5 / len(positives)

    def scaled(log_factor: float) -> Calibration:
        return Calibration(knots, np.minimum(np.exp(log_factor) * ratio, 1))

    def excess(log_factor: float) -> float:
        return float(np.sum(u * scaled(log_factor)(scores))) - prior * _NEARLY_ALL

    return scaled(brentq(excess, np.log(prior / ratio[-1]) - 1, 1 - np.log(ratio[0])))
