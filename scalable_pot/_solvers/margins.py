"""The score of a method that has prices: how much a row gains by moving to its best positive."""

import math
from typing import NamedTuple

import numpy as np

from scalable_pot._costs import Costs, StoredCosts, point_costs
from scalable_pot._costs.base import strips
from scalable_pot._data.scaling import Scaling
from scalable_pot._solvers.problem import Problem
from scalable_pot._types import Floats

_LOWEST = -1e101  # stands for the margin of a row whose pairs are all forbidden


class MarginScorer(NamedTuple):
    """Scores new rows by their margin.

    Where a positive takes less than a whole row, many more rows have a margin of at least 0 than
    can move. With `shares`, those rows are ranked by how much of them the positives would take.
    """

    positives: Floats  # scaled; with no columns where new rows are rows of costs
    metric: str | None
    prices: Floats
    step: float  # margins are rounded to this, so that round-off decides nothing
    shares: Floats | None = None  # of a row, that each positive takes

    @staticmethod
    def of(problem: Problem, prices: Floats, step: float) -> "MarginScorer":
        if problem.features is None:
            return MarginScorer(np.zeros((len(prices), 0)), None, prices, step)
        return MarginScorer(problem.features.positives, problem.features.metric, prices, step)

    def with_shares(self, problem: Problem) -> "MarginScorer":
        """For prices that are optimal, and so tell which rows each positive takes."""
        shares = problem.column_weights * (len(problem.rows) / problem.row_total)
        return self._replace(shares=shares) if shares.max() < 1 - 1e-9 else self

    def cut_for(self, score: float) -> float:
        """The cut for new rows, given the lowest of the `ordered_scores` that has label 1."""
        if self.shares is None:
            return math.floor(score / self.step) * self.step
        return score - 1e-6 * self.step

    def __call__(self, rows: Floats) -> Floats:
        costs = self._costs()
        margins = costs.margins(rows, self.prices)
        if self.shares is None:
            return rounded(margins, self.step)
        share, keen = np.zeros(len(margins)), np.flatnonzero(margins >= -self.step / 2)
        for some in strips(len(keen), len(costs)):
            is_taken = costs.dense(rows[keen[some]]) <= self.prices + self.step / 2
            share[keen[some]] = np.minimum((is_taken * self.shares).sum(axis=1), 1)
        return ordered_scores(margins, share, self.step)

    def _costs(self) -> Costs:
        if self.metric is None:
            return StoredCosts(len(self.prices))
        return point_costs(self.positives, self.metric, Scaling())


def rounded(values: Floats, step: float) -> Floats:
    steps = np.where(values == -np.inf, _LOWEST, values) / step
    return np.rint(steps) * step + 0.0  # adding 0 turns -0 into 0


def ordered_scores(margins: Floats, share: Floats, step: float) -> Floats:
    """The margin, ordered first by the share that moved.

    At the optimum the two agree: rows that move gain, rows that stay lose, and split rows break
    even. Those that break even are spread by their share, within one step.
    """
    scores = rounded(margins, step)
    agrees = ((scores > 0) & (share >= 1 - 5e-10)) | ((scores < 0) & (share <= 5e-10))
    even = np.flatnonzero(~agrees)
    scores[even] = (share[even].round(9) - 0.5) * step
    return scores
