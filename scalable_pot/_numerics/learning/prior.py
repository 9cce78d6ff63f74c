"""The share of positives among unlabeled rows, by best-bin estimation.

For any set of rows A, U(A) >= prior * P(A), with equality where A holds no negatives. So the
ratio U(A) / P(A) over the rows that look most positive estimates the prior (Garg et al.,
"Mixture Proportion Estimation and PU Learning: A Modern Approach", NeurIPS 2021).
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata
from threadpoolctl import threadpool_limits

from scalable_pot._numerics.learning.embedding import Embedding
from scalable_pot._numerics.learning.forest import known_positive_share
from scalable_pot._numerics.learning.kernel import Kernel, RidgeSolver
from scalable_pot._numerics.learning.sampling import affordable_rows, at_most, stack
from scalable_pot._types import Floats

_SAMPLE_ROWS = 20_000


class BestBin(NamedTuple):
    prior: float
    low: float
    high: float
    overlapping: bool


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
    return np.asarray(rankdata(left_out) + rankdata(known_positive_share(points, known, rng)))


def best_bin(unlabeled: Floats, positives: Floats) -> BestBin:
    n, m = len(unlabeled), len(positives)
    cuts = np.unique(positives)
    u = 1 - np.sort(unlabeled).searchsorted(cuts) / n
    p = 1 - np.sort(positives).searchsorted(cuts) / m
    slack = np.sqrt(np.log(40) / 2) * (n**-0.5 + m**-0.5)
    best = np.argmin((u + slack) / p)
    prior = min(float(u[best] / p[best]), 1.0)
    error = 1.96 * np.sqrt(u[best] * (1 - u[best]) / n + prior**2 * p[best] * (1 - p[best]) / m)
    error /= p[best]
    return BestBin(prior, max(prior - error, 0.0), min(prior + error, 1.0), bool(p[best] < 0.7))
