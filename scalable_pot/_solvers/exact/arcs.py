"""The rows whose choice is still open, with the arcs that they choose between.

Column m is the dummy: its arcs cost 0, and its price, the last of m + 1, is always 0.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scalable_pot._numerics.jit import kernel
from scalable_pot._types import Floats, Ints


class Arcs(NamedTuple):
    """Open rows in compressed sparse row form, and the mass of the rows that are settled."""

    start: Ints
    column: Ints
    cost: Floats
    weight: Floats  # per open row
    origin: Ints  # per open row: its index among the rows that it was picked from
    settled: Floats  # per column

    @property
    def row(self) -> Ints:
        """The open row of each arc."""
        return np.repeat(np.arange(len(self.weight), dtype=np.int32), np.diff(self.start))


@kernel
def cheapest(start: Ints, column: Ints, cost: Floats, prices: Floats) -> tuple[Ints, Floats]:
    """Each row's arc of least reduced cost, and that reduced cost."""
    arc, reduced = start[:-1].copy(), np.full(len(start) - 1, np.inf)
    for i in range(len(arc)):
        for a in range(start[i], start[i + 1]):
            if cost[a] - prices[column[a]] < reduced[i]:
                arc[i], reduced[i] = a, cost[a] - prices[column[a]]
    return arc, reduced


@kernel
def open_rows(
    start: Ints,
    column: Ints,
    cost: Floats,
    weight: Floats,
    prices: Floats,
    window: float,
    add_dummy: bool,
) -> Arcs:
    """Keep the arcs within `window` of their row's cheapest. A row with just one is settled."""
    n, dummy = len(weight), len(prices) - 1
    kept_start, origin = np.zeros(n + 1, np.int64), np.empty(n, np.int32)
    kept_column, kept_cost = np.empty(len(column) + n, np.int32), np.empty(len(column) + n)
    settled = np.zeros(len(prices))
    rows = size = 0
    for i in range(n):
        best = 0.0 if add_dummy else np.inf
        for a in range(start[i], start[i + 1]):
            best = min(best, cost[a] - prices[column[a]])
        for a in range(start[i], start[i + 1]):
            kept_column[size], kept_cost[size] = column[a], cost[a]
            size += cost[a] - prices[column[a]] <= best + window
        if add_dummy and best + window >= 0:
            kept_column[size], kept_cost[size] = dummy, 0.0
            size += 1
        if size == kept_start[rows] + 1 or weight[i] == 0:
            size = kept_start[rows]
            settled[kept_column[size]] += weight[i]
        else:
            origin[rows], kept_start[rows + 1] = i, size
            rows += 1
    return Arcs(
        kept_start[: rows + 1].copy(),
        kept_column[:size].copy(),
        kept_cost[:size].copy(),
        weight[origin[:rows]],
        origin[:rows].copy(),
        settled,
    )


def pick(arcs: Arcs, rows: Ints) -> Arcs:
    """Some of the open rows, in the given order, and no settled mass."""
    start, taken = arcs_of(arcs.start, rows.astype(np.int64))
    weight, origin, nothing = arcs.weight[rows], arcs.origin[rows], np.zeros_like(arcs.settled)
    return Arcs(start, arcs.column[taken], arcs.cost[taken], weight, origin, nothing)


def load(arcs: Arcs, prices: Floats) -> Floats:
    """The mass in each column if every row takes its cheapest arc."""
    arc, _ = cheapest(arcs.start, arcs.column, arcs.cost, prices)
    return np.asarray(arcs.settled + np.bincount(arcs.column[arc], arcs.weight, len(prices)))


def narrow(arcs: Arcs, prices: Floats, window: float) -> Arcs:
    """Settle more rows, by a smaller window. Origins still refer to the same rows."""
    kept = open_rows(arcs.start, arcs.column, arcs.cost, arcs.weight, prices, window, False)
    return kept._replace(origin=arcs.origin[kept.origin], settled=kept.settled + arcs.settled)


def join(parts: Sequence[Arcs]) -> Arcs:
    """The rows of all parts, in order."""
    start = np.cumsum(np.concatenate([[0], *(np.diff(part.start) for part in parts)]))
    return Arcs(
        start,
        np.concatenate([part.column for part in parts]),
        np.concatenate([part.cost for part in parts]),
        np.concatenate([part.weight for part in parts]),
        np.concatenate([part.origin for part in parts]),
        sum((part.settled for part in parts[1:]), parts[0].settled),
    )


@kernel
def arcs_of(start: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """The compressed form of the given rows alone: its `start`, and which arcs it holds."""
    new_start = np.zeros(len(rows) + 1, np.int64)
    for k, i in enumerate(rows):
        new_start[k + 1] = new_start[k] + start[i + 1] - start[i]
    taken = np.empty(new_start[-1], np.int64)
    for k, i in enumerate(rows):
        for step in range(start[i + 1] - start[i]):
            taken[new_start[k] + step] = start[i] + step
    return new_start, taken
