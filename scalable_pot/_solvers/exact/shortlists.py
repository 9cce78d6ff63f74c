"""Keeping shortlists current as prices move, and reading costs back from them."""

import numpy as np

from scalable_pot._costs.scan import Shortlist
from scalable_pot._numerics.jit import kernel
from scalable_pot._types import Floats, Ints


@kernel
def merge(old: Shortlist, rows: Ints, new: Shortlist, prices: Floats, reach: float) -> Shortlist:
    """Give the sorted `rows` their `new` lists, and keep their old arcs that are within `reach`.

    Remembering old arcs is what keeps prices from swinging back and forth between two scans.
    """
    n = len(old.floor)
    start, floor = np.zeros(n + 1, np.int64), old.floor.copy()
    most = len(old.cost) + len(new.cost)
    column, cost = np.empty(most, np.int32), np.empty(most)
    listed_for = np.full(len(prices), -1)
    k = size = 0
    for i in range(n):
        limit = np.inf
        if k < len(rows) and rows[k] == i:
            for a in range(new.start[k], new.start[k + 1]):
                column[size], cost[size], listed_for[new.column[a]] = new.column[a], new.cost[a], i
                limit = min(limit, min(new.cost[a] - prices[new.column[a]], 0.0) + reach)
                size += 1
            floor[i] = new.floor[k]
            k += 1
        for a in range(old.start[i], old.start[i + 1]):
            if listed_for[old.column[a]] != i and old.cost[a] - prices[old.column[a]] <= limit:
                column[size], cost[size] = old.column[a], old.cost[a]
                size += 1
        start[i + 1] = size
    return Shortlist(start, column[:size].copy(), cost[:size].copy(), floor)


@kernel
def listed_costs(shortlist: Shortlist, row: Ints, column: Ints) -> Floats:
    """The cost of each listed pair, and 0 for the dummy, which no list holds."""
    costs = np.zeros(len(row))
    for k in range(len(row)):
        for a in range(shortlist.start[row[k]], shortlist.start[row[k] + 1]):
            if shortlist.column[a] == column[k]:
                costs[k] = shortlist.cost[a]
                break
    return costs
