"""The partial problem as a balanced one, with equal positives merged.

A dummy column takes the mass that the rows keep, and a dummy row fills what the columns do not
receive. No arc joins the two. Mass is counted in average rows, so that equal weights add exactly.
"""

from dataclasses import dataclass

import numpy as np

from scalable_pot._costs.costs import Costs
from scalable_pot._numerics.hashing import distinct_rows
from scalable_pot._solvers.exact.arcs import Arcs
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
        costs, total = problem.costs, problem.row_total
        group: Ints = np.arange(len(costs))
        if not costs.is_stored:
            first, group = distinct_rows(costs.columns.exact)
            costs = costs.take(first)
        columns = np.bincount(group, problem.column_weights) / total
        moved = min(problem.mass / total, 1.0, columns.sum())
        spare = columns.sum() - moved
        spare = spare if spare > 1e-13 * moved else 0.0
        return Balanced(costs, group, total / len(problem.rows), columns, moved, spare)

    def capacity(self, mass: float) -> Floats:
        """Of each column and of the dummy, for rows of this total mass."""
        return np.append(self.columns * mass, (1 - self.moved) * mass)

    def dummy_row(self, mass: float) -> Arcs:
        m = len(self.columns)
        weight, origin = np.array([self.spare * mass]), np.zeros(1, np.int32)
        column = np.arange(m, dtype=np.int32)
        return Arcs(np.array([0, m]), column, np.zeros(m), weight, origin, np.zeros(m + 1))

    def bound(self, prices: Floats, mass: float, gain: float) -> float:
        """The dual's value, where `gain` is the rows' weighted sum of max(margin, 0)."""
        return float(mass * (self.columns @ prices[:-1] - self.spare * prices[:-1].max()) - gain)
