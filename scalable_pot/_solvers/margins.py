"""The score of a method that has prices: how much a row gains by moving to its best positive."""

from typing import NamedTuple

import numpy as np

from scalable_pot._costs.costs import feature_costs, stored_costs
from scalable_pot._data.scaling import Scaling
from scalable_pot._solvers.problem import Problem
from scalable_pot._types import Floats


class MarginScorer(NamedTuple):
    positives: Floats  # scaled; with no columns where new rows are rows of costs
    metric: str | None
    prices: Floats
    step: float  # margins are rounded to this, so that round-off decides nothing

    @staticmethod
    def of(problem: Problem, prices: Floats, step: float) -> "MarginScorer":
        if problem.features is None:
            return MarginScorer(np.zeros((len(prices), 0)), None, prices, step)
        return MarginScorer(problem.features.positives, problem.features.metric, prices, step)

    def __call__(self, rows: Floats) -> Floats:
        if self.metric is None:
            costs = stored_costs(rows)
        else:
            costs = feature_costs(self.positives, self.metric, Scaling())
        return rounded(costs.margins(costs.embed(rows), self.prices), self.step)


def rounded(values: Floats, step: float) -> Floats:
    return np.round(values / step) * step + 0.0  # adding 0 turns -0 into 0


def ordered_scores(margins: Floats, share: Floats, step: float) -> Floats:
    """The margin, ordered first by the share that moved.

    At the optimum the two agree: rows that move gain, rows that stay lose, and split rows break
    even. Those that break even are spread by their share, within one step.
    """
    margins, share = rounded(margins, step), share.round(9)
    scores = np.where(share == 1, np.maximum(margins, 0), np.minimum(margins, 0) * (share == 0))
    return np.where(scores == 0, (share - 0.5) * step, scores)
