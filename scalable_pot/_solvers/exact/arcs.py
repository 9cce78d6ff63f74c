"""Rows with the columns that they choose between.

Column m is the dummy: its arcs cost 0, and its price, the last of m + 1, is always 0.
"""

from typing import NamedTuple

import numpy as np

from scalable_pot._numerics.jit import kernel
from scalable_pot._types import Floats, Ints


class Arcs(NamedTuple):
    """In compressed sparse row form."""

    start: Ints  # int64
    column: Ints  # int32
    cost: Floats

    @property
    def size(self) -> Ints:
        """The number of arcs of each row."""
        return np.diff(self.start)

    def cheapest(self, prices: Floats, ceiling: float = np.inf) -> tuple[Ints, Floats]:
        """Each row's first arc of least reduced cost, and that cost, or else -1 and `ceiling`."""
        return _cheapest(self.start, self.column, self.cost, prices, ceiling)

    def of_rows(self, rows: Ints) -> "Arcs":
        """The arcs of some rows, in the given order."""
        start = starts(self.size[rows])
        some = Arcs(start, np.empty(start[-1], np.int32), np.empty(start[-1]))
        _copy_rows(self.start[rows], self.column, self.cost, *some)
        return some

    def union(self, rows: Ints, new: "Arcs", m: int) -> "Arcs":
        """Give the sorted `rows` the `new` arcs that they lack, last."""
        start, column, cost = _union(*self, rows, *new, m)
        return Arcs(start, column, cost.copy())


def starts(size: Ints) -> Ints:
    start = np.zeros(len(size) + 1, np.int64)
    start[1:] = size
    return np.cumsum(start, out=start)


@kernel
def _cheapest(
    start: Ints, column: Ints, cost: Floats, prices: Floats, ceiling: float
) -> tuple[Ints, Floats]:
    arc, reduced = np.empty(len(start) - 1, np.int64), np.empty(len(start) - 1)
    for i in range(len(arc)):
        best, least = -1, ceiling
        for a in range(start[i], start[i + 1]):
            here = cost[a] - prices[column[a]]
            best = a if here < least else best
            least = here if here < least else least
        arc[i], reduced[i] = best, least
    return arc, reduced


@kernel
def _copy_rows(
    first: Ints, column: Ints, cost: Floats, new_start: Ints, new_column: Ints, new_cost: Floats
) -> None:
    for i in range(len(first)):
        offset = first[i] - new_start[i]
        for a in range(new_start[i], new_start[i + 1]):
            new_column[a], new_cost[a] = column[a + offset], cost[a + offset]


@kernel
def _union(
    start: Ints,
    column: Ints,
    cost: Floats,
    rows: Ints,
    new_start: Ints,
    new_column: Ints,
    new_cost: Floats,
    m: int,
) -> tuple[Ints, Ints, Floats]:
    most, all_start = len(cost) + len(new_cost), np.empty(len(start), np.int64)
    all_column, all_cost = np.empty(most, np.int32), np.empty(most)
    listed_for = np.empty(m, np.int64)
    for j in range(m):
        listed_for[j] = -1
    k = total = all_start[0] = 0
    for i in range(len(start) - 1):
        for a in range(start[i], start[i + 1]):
            all_column[total], all_cost[total], listed_for[column[a]] = column[a], cost[a], i
            total += 1
        if k < len(rows) and rows[k] == i:
            for a in range(new_start[k], new_start[k + 1]):
                all_column[total], all_cost[total] = new_column[a], new_cost[a]
                total += listed_for[new_column[a]] != i
            k += 1
        all_start[i + 1] = total
    return all_start, all_column[:total], all_cost[:total]
