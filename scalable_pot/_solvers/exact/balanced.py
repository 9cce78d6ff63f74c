"""The partial problem as a balanced one, with equal positives merged.

A dummy column takes the mass that the rows keep, and a dummy row fills what the columns do not
receive. No arc joins the two. Mass is counted in average rows, so that equal weights add exactly.
"""

from dataclasses import dataclass

import numpy as np

from scalable_pot._costs import Costs
from scalable_pot._solvers.problem import Problem
from scalable_pot._types import Floats, Ints


@dataclass(frozen=True)
class Balanced:
    costs: Costs  # to the distinct positives
    group: Ints  # the distinct positive that each given one equals
    unit: float  # the mass of an average row
    # These three are per unit of row mass, so that they serve a sample of any size.
    columns: Floats
    moved: float
    spare: float  # the dummy row

    @staticmethod
    def of(problem: Problem) -> "Balanced":
        (costs, group), total = problem.costs.distinct(), problem.row_total
        columns = np.bincount(group, problem.column_weights) / total
        moved = min(problem.mass / total, 1.0, columns.sum())
        spare = columns.sum() - moved
        spare = spare if spare > 1e-13 * moved else 0.0
        return Balanced(costs, group, total / len(problem.rows), columns, moved, spare)

    def capacity(self, mass: float) -> Floats:
        """Of each column and of the dummy, for rows of this total mass."""
        return np.append(self.columns * mass, (1 - self.moved) * mass)

    def bound(self, prices: Floats, mass: float, gain: float) -> float:
        """The dual's value, where `gain` is the rows' weighted sum of max(margin, 0)."""
        return float(mass * (self.columns @ prices[:-1] - self.spare * prices[:-1].max()) - gain)
