"""The share of positives among unlabeled rows, by best-bin estimation.

For any set of rows A, U(A) >= prior * P(A), with equality where A holds no negatives. So the
ratio U(A) / P(A) over the rows that look most positive estimates the prior (Garg et al.,
"Mixture Proportion Estimation and PU Learning: A Modern Approach", NeurIPS 2021).
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest, rankdata
from threadpoolctl import threadpool_limits

from scalable_pot._learning.embedding import Embedding
from scalable_pot._learning.forest import fit_forest
from scalable_pot._learning.kernel import Kernel, RidgeSolver
from scalable_pot._learning.sampling import affordable_rows, at_most, stack
from scalable_pot._types import Floats

_SAMPLE_ROWS = 20_000
_CONFIDENCE = 0.95
_MOST_CONFUSION = 1 / 3  # 0 for classes that separate, 1 for scores that say nothing
_FEWEST_MATCHES = 5


class BestBin(NamedTuple):
    """An estimate with its interval, for known positives drawn at random from all positives."""

    prior: float
    low: float
    high: float
    overlapping: bool  # the estimate is only an upper bound, and `low` is 0
    unmatched: bool  # U lacks what half of P looks like, as under selection bias; `high` is 1


def sample_size(columns: int) -> int:
    """Return the most unlabeled rows to estimate from."""
    return affordable_rows(columns, _SAMPLE_ROWS)


def best_bin_estimate(sample: Floats, positives: Floats, seed: int) -> BestBin:
    """Estimate the prior from a random sample of the unlabeled rows."""
    scores = _held_out_scores(sample, positives, np.random.default_rng(seed))
    return best_bin(scores[: len(sample)], scores[len(sample) :])


def _held_out_scores(sample: Floats, positives: Floats, rng: np.random.Generator) -> Floats:
    features = stack(sample, at_most(sample_size(sample.shape[-1]) // 2, positives, rng))
    known = (np.arange(len(features)) >= len(sample)).astype(np.float64)
    with threadpool_limits(1):
        points = Embedding.fit(features)(features)
        _, left_out = RidgeSolver(Kernel.fit(points, rng), points).fit(known)
    _, out_of_bag = fit_forest(points, known, rng)
    return np.asarray(rankdata(left_out) + rankdata(out_of_bag))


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
    low, high = 0.0 if overlapping else low, 1.0 if unmatched else min(high, 1.0)
    return BestBin(prior, low, high, overlapping, unmatched)


def _overlapping(unlabeled: Floats, positives: Floats, prior: float) -> bool:
    """Does a cut at this prior miss known positives nearly as often as chance, 1 - prior, would?"""
    missed = np.mean(positives <= np.quantile(unlabeled, 1 - prior))
    return bool(missed >= _MOST_CONFUSION * (1 - prior))
