"""The score of a method that has prices: how much a row gains by moving to its best positive."""

from typing import NamedTuple

import numpy as np

from scalable_pot._costs import Costs, StoredCosts, point_costs, with_row_costs
from scalable_pot._data.scaling import Scaling
from scalable_pot._solvers.problem import Problem
from scalable_pot._types import Floats

_LOWEST = -1e101  # stands for the margin of a row whose pairs are all forbidden
_CELLS = 2**22  # pairs that are looked at together
_STRIDE = 16
_ANY_COST = 1e200


class MarginScorer(NamedTuple):
    """Scores new rows by their margin.

    Where too many reach the margin `bar` for all to get label 1, those are ranked by shortfall.
    """

    positives: Floats  # scaled; with no columns where new rows are rows of costs
    metric: str | None
    prices: Floats
    step: float  # margins are rounded to this, so that round-off decides nothing
    bar: float | None = None
    nearest: int = 1
    reach: float = 0.0  # the largest shortfall that still adds to a score
    has_row_costs: bool = False  # a row's last column is added to each of its costs

    @staticmethod
    def of(problem: Problem, prices: Floats, step: float) -> "MarginScorer":
        if problem.features is None:
            return MarginScorer(np.zeros((len(prices), 0)), None, prices, step)
        return MarginScorer(problem.features.positives, problem.features.metric, prices, step)

    def __call__(self, rows: Floats) -> Floats:
        margins = rounded(self._costs().margins(rows, self.prices), self.step)
        if self.bar is not None:
            reached = np.flatnonzero(margins >= self.bar)
            margins[reached] = self.bar + np.maximum(self.reach - self.shortfalls(rows[reached]), 0)
        return margins

    def shortfalls(self, rows: Floats) -> Floats:
        """By how much each row's costs exceed the prices of its `nearest` columns, on average.

        A gain counts as 0, so a row that set a price and a new row just inside it look alike.
        """
        if rows.shape[0] == 0:
            return np.empty(0)
        costs = self._costs()
        first, copy_of = costs.distinct_rows(rows)
        height = max(_CELLS // len(costs), 1)
        batches = (rows[first[top : top + height]] for top in range(0, len(first), height))
        least = (_least_reduced(costs, batch, self.prices, self.nearest) for batch in batches)
        means = [np.ma.masked_invalid(each.clip(0)).mean(axis=1).filled(0) for each in least]
        return rounded(np.concatenate(means), self.step)[copy_of]

    def _costs(self) -> Costs:
        if self.metric is None:
            return StoredCosts(len(self.prices))
        costs = point_costs(self.positives, self.metric, Scaling())
        return with_row_costs(costs) if self.has_row_costs else costs


def _least_reduced(costs: Costs, rows: Floats, prices: Floats, count: int) -> Floats:
    """Each row's `count` least C[i, j] - g[j] in order, with infinity for forbidden pairs.

    Every 16th column gives a limit that about enough columns meet, and a scan lists those.
    """
    some, expected = np.arange(0, len(costs), _STRIDE), count / _STRIDE
    rank, limit = int(expected + 3 * expected**0.5 + 1), np.full(rows.shape[0], _ANY_COST)
    if rank < len(some):
        limit = np.partition(costs.take(some).dense(rows) - prices[some], rank)[:, rank].clip(
            max=_ANY_COST
        )

    def below(rows: Floats, limit: Floats | float) -> Floats:
        listed = costs.shortlist(rows, prices, 0.0, len(costs), 0, fall=np.inf, stay=limit)
        size = np.diff(listed.start)
        reduced = np.full((len(size), size.max(initial=count)), np.inf)
        reduced[np.arange(reduced.shape[1]) < size[:, None]] = listed.cost - prices[listed.column]
        return np.sort(reduced)[:, :count]

    least = below(rows, limit)
    if len(short := np.flatnonzero((least[:, -1] == np.inf) & (limit < _ANY_COST))):
        least[short] = below(rows[short], _ANY_COST)
    return least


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
