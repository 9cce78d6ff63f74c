"""A basis of the simplex, and how it is carried over to the same rows with more arcs."""

from typing import NamedTuple

import numpy as np

from scalable_pot._solvers.exact.arcs import Arcs
from scalable_pot._solvers.exact.pivots import HIGH_WALL, LOW_WALL, Tree
from scalable_pot._types import Floats, Ints


class Basis(NamedTuple):
    """For each column, the dummy and then each row: its arc or wall to the root, and the flow."""

    arc: Ints
    flow: Floats

    @staticmethod
    def greedy(arcs: Arcs, chosen: Ints, weight: Floats, capacity: Floats) -> "Basis":
        """Each row hangs from its choice, and each column from the wall that takes its excess."""
        excess = np.bincount(arcs.column[chosen], weight, len(capacity)) - capacity
        walls = np.where(excess >= 0, LOW_WALL, HIGH_WALL)
        return Basis(np.append(walls, chosen), np.append(np.abs(excess), weight))

    def tree(self, arcs: Arcs) -> Tree:
        nodes = len(self.arc)
        m = nodes - len(arcs.start)
        owner = np.searchsorted(arcs.start, self.arc[: m + 1], "right") + m
        parent = np.append(
            np.where(self.arc[: m + 1] < 0, m, owner), arcs.column[self.arc[m + 1 :]]
        )
        inner = np.union1d(np.arange(m), parent[:m][parent[:m] != m])
        # Sorted by parent, each list's members follow its head, and the last points back to it.
        heads = np.unique(parent[inner])
        owners, members = np.append(heads, parent[inner]), np.append(heads + nodes, inner)
        order = np.argsort(owners, kind="stable")
        owners, members = owners[order], members[order]
        following = np.where(np.diff(owners, append=-1) == 0, np.roll(members, -1), owners + nodes)
        after, before = np.arange(2 * nodes, dtype=np.uint32), np.arange(2 * nodes, dtype=np.uint32)
        after[members], before[following] = following, members
        return Tree(parent.astype(np.uint32), self.arc, self.flow, np.zeros(nodes), after, before)

    def by_pairs(self, arcs: Arcs, number: Ints, weight: Floats) -> tuple[Ints, Floats]:
        """Arcs as pairs of a row's `number` and a column, but for rows wholly on their first."""
        columns = len(self.arc) - len(weight)
        is_plain = (self.arc[columns:] == arcs.start[:-1]) & (self.flow[columns:] == weight)
        hung = self.arc[:columns][self.arc[:columns] >= 0]
        is_plain[np.searchsorted(arcs.start, hung, "right") - 1] = False
        nodes = np.append(np.arange(columns), columns + np.flatnonzero(~is_plain))
        pair, real = self.arc[nodes], self.arc[nodes] >= 0
        row = np.searchsorted(arcs.start, pair[real], "right") - 1
        pair[real] = number[row] * columns + arcs.column[pair[real]]
        return pair, self.flow[nodes]

    @staticmethod
    def of_pairs(
        pair: Ints, flow: Floats, arcs: Arcs, number: Ints, weight: Floats, capacity: Floats
    ) -> "Basis | None":
        """The reverse of `by_pairs`, for ascending numbers. None if it does not suit these arcs."""
        columns, real = len(capacity), pair >= 0
        row = np.searchsorted(number, pair[real] // columns).clip(max=len(number) - 1)
        some, taken = arcs.of_rows(rows := np.unique(row))
        known = np.repeat(number[rows], some.size) * columns + some.column
        found = np.flatnonzero(np.isin(known, pair))
        if len(found) != real.sum():
            return None
        arc = pair.copy()
        found = found[np.argsort(known[found])]
        arc[real] = taken[found[np.searchsorted(known[found], pair[real])]]
        basis = Basis(np.append(arc[:columns], arcs.start[:-1]), np.append(flow[:columns], weight))
        nodes = columns + row[real[:columns].sum() :]
        basis.arc[nodes], basis.flow[nodes] = arc[columns:], flow[columns:]

        used = basis.arc >= 0
        load = np.bincount(arcs.column[basis.arc[used]], basis.flow[used], columns)
        overflow = np.select([arc == LOW_WALL, arc == HIGH_WALL], [flow, -flow])[:columns]
        error = np.abs(load - overflow - capacity)[:-1].max()
        sent = np.bincount(row, flow[real], len(weight))[rows]
        is_feasible = error <= 1e-14 * weight.sum() and np.allclose(sent, weight[rows], 1e-12, 0)
        return basis if is_feasible else None
