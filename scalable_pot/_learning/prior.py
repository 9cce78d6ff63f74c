"""The share of positives among unlabeled rows, by best-bin estimation.

For any set of rows A, U(A) >= prior * P(A), with equality where A holds no negatives. So the
ratio U(A) / P(A) over the rows that look most positive is an upper bound on the prior (Garg et al.,
"Mixture Proportion Estimation and PU Learning: A Modern Approach", NeurIPS 2021).
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binomtest, fisher_exact

from scalable_pot._learning.refiner import fit_refiner
from scalable_pot._learning.training import TrainingRows
from scalable_pot._types import Floats

_LEARNERS = "deep trees", "shallow trees", "linear", "kernel"  # those that need no prior
_LOW_PRIOR = 0.01  # under which the blend expects no ceiling on the ratio
_CONFIDENCE = 0.95
_MOST_CONFUSION = 1 / 3  # 0 for classes that separate, 1 for scores that say nothing
_FEWEST_MATCHES = 5
_TOP_SHARES = 0.5, 0.25, 0.125  # of the positives in the best bin
_CLEAR_FALL = 0.8


class BestBin(NamedTuple):
    """An upper bound with its interval, for known positives drawn at random from all positives."""

    prior: float
    low: float
    high: float
    overlapping: bool  # the classes are hard to tell apart; `low` is 0
    falling: bool  # the ratio is lower still among the very best rows; `low` is 0
    unmatched: bool  # U lacks what half of P looks like, as under selection bias; `high` is 1


def best_bin_estimate(sample: Any, positives: Any, seed: int) -> BestBin:
    """Estimate the prior from a random sample of the unlabeled rows."""
    rows = TrainingRows(sample, np.ones(sample.shape[0]), positives)
    _, held_out = fit_refiner(rows, _LOW_PRIOR, seed, learners=_LEARNERS)
    return best_bin(held_out.unlabeled, held_out.positives)


def best_bin(unlabeled: Floats, positives: Floats) -> BestBin:
    """Estimate the prior from held-out scores, at the cut with the least upper bound on it."""
    n, m = len(unlabeled), len(positives)
    cuts = np.unique(positives)
    unlabeled_above = n - np.sort(unlabeled).searchsorted(cuts)
    positives_above = m - np.sort(positives).searchsorted(cuts)
    # The Dvoretzky-Kiefer-Wolfowitz bound on the error of both shares, at all cuts at once.
    # It is doubled because a small bin that is low by chance otherwise wins too often.
    slack = 2 * np.sqrt(np.log(2 / (1 - _CONFIDENCE)) / 2) * (n**-0.5 + m**-0.5)
    best = np.argmin((unlabeled_above / n + slack) / positives_above)
    u, p = binomtest(int(unlabeled_above[best]), n), binomtest(int(positives_above[best]), m)
    u_range, p_range = u.proportion_ci(_CONFIDENCE), p.proportion_ci(_CONFIDENCE)
    prior = min(float(u.statistic / p.statistic), 1.0)
    unmatched = bool(np.sum(unlabeled >= np.median(positives)) < _FEWEST_MATCHES)
    low, high = float(u_range.low / p_range.high), float(u_range.high / p_range.low)
    # An interval that reaches 1 cannot rule out that the scores say nothing at all.
    overlapping = high >= 1 or _overlapping(unlabeled, positives, prior)
    falling = _falling(unlabeled[unlabeled >= cuts[best]], positives[positives >= cuts[best]])
    low, high = 0.0 if overlapping or falling else low, 1.0 if unmatched else min(high, 1.0)
    return BestBin(prior, low, high, overlapping, falling, unmatched)


def _falling(unlabeled: Floats, positives: Floats) -> bool:
    """In a bin free of negatives both kinds of row have the same scores. Has its top fewer of U?"""
    for cut in np.quantile(positives, 1 - np.array(_TOP_SHARES)):
        u, p = int(np.sum(unlabeled > cut)), int(np.sum(positives > cut))
        table = [[u, len(unlabeled) - u], [p, len(positives) - p]]
        is_sure = fisher_exact(table, "less").pvalue < (1 - _CONFIDENCE) / len(_TOP_SHARES)
        if is_sure and u * len(positives) < _CLEAR_FALL * p * len(unlabeled):
            return True
    return False


def _overlapping(unlabeled: Floats, positives: Floats, prior: float) -> bool:
    """Does a cut at this prior miss known positives nearly as often as chance, 1 - prior, would?"""
    missed = np.mean(positives <= np.quantile(unlabeled, 1 - prior))
    return bool(missed >= _MOST_CONFUSION * (1 - prior))
