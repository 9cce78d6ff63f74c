"""Scores from the last gradient: how much a row gains by moving to its best positive."""

from typing import NamedTuple

import numpy as np

from scalable_pot._costs import LowRankCosts
from scalable_pot._solvers.gromov.moments import PlanMoments, RowFactor
from scalable_pot._solvers.gromov.spaces import Spaces
from scalable_pot._solvers.margins import ordered_scores, rounded
from scalable_pot._solvers.problem import Answer, Entries
from scalable_pot._types import Floats

_STEP = 1e-12


class GromovScorer(NamedTuple):
    """Margins per unit of mass, in units where the positives are about 1 apart."""

    unit: float
    centre: Floats
    form: Floats
    mix: Floats
    factors: Floats
    prices: Floats

    @staticmethod
    def of(at: PlanMoments, prices: Floats, spaces: Spaces, some_rows: Floats) -> "GromovScorer":
        row_factor, factors = at.gradient().factors(some_rows, spaces.positives)
        return GromovScorer(spaces.rows.unit, *row_factor, factors / at.mass, prices / at.mass)

    def __call__(self, rows: Floats) -> Floats:
        costs = LowRankCosts(RowFactor(self.centre, self.form, self.mix).embed, self.factors)
        return rounded(costs.margins(rows / self.unit, self.prices), _STEP)


def answer(plan: Entries, margins: Floats, row_weight: float) -> Answer:
    share = np.bincount(plan.row, plan.flow, len(margins)) / row_weight
    return Answer(ordered_scores(margins, share, _STEP), *plan)
