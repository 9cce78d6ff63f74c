"""Weighs the learners by how well their held-out scores, together, find the known positives.

With z the weighted sum of the scores, an unlabeled row is taken to be positive with chance
sigmoid(z). The odds that a training row is a known positive are then sigmoid(z) m / (share n)
(Ward et al., "Presence-only data and the EM algorithm", Biometrics 2009). The weights maximise that
likelihood under a Dirichlet prior, which decides where the positives are too few to.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from scalable_pot._learning.calibration import STRAYS
from scalable_pot._learning.learners.training import Training
from scalable_pot._types import Floats

_PRIOR_STRENGTH = 10.0
_LEAST_WEIGHT = 0.025  # below which a learner is not worth its time
_NO_SPREAD = 1e-9


def blend_weights(held_out: Floats, expected: Floats, training: Training) -> Floats:
    """Return a factor for each column of scores. `expected` is the mean of the prior."""
    unlabeled, positives = held_out[~training.known], held_out[training.known]
    centre = unlabeled.mean(axis=0)
    gap = positives.mean(axis=0) - centre
    # Both kinds of row set the scale, or rare positives would lie far out on it.
    spread = np.sqrt(unlabeled.var(axis=0) + positives.var(axis=0) + gap**2 / 2) / 2
    spread[spread < _NO_SPREAD] = 1
    expected = expected / expected.sum()
    arguments = (held_out - centre) / spread, expected, training
    start, bounds = np.append(np.log(expected), -1), [(-20, 4)] * len(expected) + [(None, None)]
    found = minimize(_loss, start, arguments, jac=True, bounds=bounds, options={"ftol": 1e-6})
    weights = np.exp(found.x[:-1]) / np.exp(found.x[:-1]).sum()
    return np.asarray(np.where(weights < _LEAST_WEIGHT, 0, weights) / spread)


def _loss(
    parameters: Floats, scores: Floats, expected: Floats, training: Training
) -> tuple[float, Floats]:
    """The parameters are the logarithms of the weights, and then an intercept."""
    known, weights = training.known, np.exp(parameters[:-1])
    chance = expit(scores @ weights + parameters[-1])
    ratio = chance / training.share + STRAYS
    odds = ratio * known.sum() / (~known).sum()
    shares = weights / weights.sum()
    loss = training.log_loss(np.log(odds), training.weights)
    loss -= _PRIOR_STRENGTH * expected @ np.log(shares)
    slopes = training.weights * (odds / (1 + odds) - known) * (1 - chance) * (1 - STRAYS / ratio)
    by_weight = (slopes @ scores) * weights - _PRIOR_STRENGTH * (expected - shares)
    return float(loss), np.append(by_weight, slopes.sum())
