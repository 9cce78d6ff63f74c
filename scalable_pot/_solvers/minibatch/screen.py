"""Solves a batch on the rows that are likely to move, and proves that the others need not.

The simplex takes time in proportion to its rows, and most of them stay where the prior is small.
"""

import numpy as np

from scalable_pot._numerics.jit import kernel
from scalable_pot._solvers.simplex import Transport, solve_partial
from scalable_pot._types import Floats, Ints

_MEMORY = 10  # batches
_SPARE = 0.03  # of a batch's rows


class Screen:
    """Learns from a run of batches how far down the likely rows their plans reach."""

    def __init__(self, tolerance: float) -> None:
        self._tolerance = tolerance  # a margin up to this is round-off
        self._reaches: list[float] = []

    def solve(
        self, costs: Floats, row_weight: float, capacity: Floats, mass: float
    ) -> tuple[Transport, Floats]:
        """An optimal plan for the whole batch, and each row's margin."""
        size, order = len(costs), _draft(costs)
        share = max(self._reaches[-_MEMORY:], default=1.0) + _SPARE
        kept = max(int(share * size), int(mass / row_weight) + 1)
        for rows in order[:kept], order:
            rows = np.sort(rows)  # so that the draft does not also decide ties
            plan = solve_partial(costs[rows], np.full(len(rows), row_weight), capacity, mass)
            margins = (plan.prices - costs).max(axis=1)
            wanted = margins > self._tolerance
            wanted[rows[plan.row]] = True
            reach = int(np.flatnonzero(wanted[order])[-1]) + 1
            if reach <= len(rows):
                break
        self._reaches.append(reach / size)
        return plan._replace(row=rows[plan.row]), margins


@kernel
def _draft(costs: Floats) -> Ints:
    """The rows in the order that they go, if the columns take turns to pick their cheapest."""
    n, m = costs.shape
    by_column = np.ascontiguousarray(costs[:, :n].T)
    order = np.arange(n)
    for turn in range(n):
        column = by_column[turn % m]
        best, least = turn, np.inf
        for k in range(turn, n):
            if column[order[k]] < least:
                best, least = k, column[order[k]]
        order[turn], order[best] = order[best], order[turn]
    return order
