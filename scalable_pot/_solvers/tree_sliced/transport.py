"""Exact partial transport on a tree, and the score that a forest's solutions give a row.

The distance between two leaves is the height at which their paths to the root meet: 0 within a
leaf, and one more for each level above the deepest. So greed is optimal: match mass within each
leaf, pass what is left to the parent, and stop when enough has moved.
"""

from typing import Any, NamedTuple

import numpy as np

from scalable_pot._numerics.coupling import couple
from scalable_pot._numerics.hashing import lottery
from scalable_pot._solvers.cell_plan import Queue
from scalable_pot._solvers.tree_sliced.forest import Coordinates, Forest, Routed
from scalable_pot._solvers.tree_sliced.routing import CHILD, Points, Tree
from scalable_pot._types import Array, Floats, Ints

_NEARNESS = 0.5  # the most that lying near the leaves' positives adds to a score; it breaks ties
_TYPICAL_ROWS = 2048
_ROUND_OFF = 1e-12


class TreeScorer(NamedTuple):
    """Scores a row by how much of its leaves moved. The first six fields are the forest."""

    metric: str
    centre: Floats
    unit: float
    pivots: Points
    nodes: Tree
    roots: Ints
    shares: Floats  # of each leaf, that moved
    typical_distance: float
    # Rows that the trees were not grown on score too high, and lose the difference.
    sampled: Ints | None = None  # the sorted fingerprints of the rows that they were grown on
    handicap: Floats | None = None  # the bias, by its stored name: scores, and how high each is

    @staticmethod
    def solve(
        forest: Forest, supply: Floats | Ints, demand: Floats, mass: float, sample: Any
    ) -> "TreeScorer":
        """Solve each tree, given by node how many rows it holds and its positives can take."""
        problems = zip(*map(forest.by_tree, (forest.nodes, supply, demand)), strict=True)
        shares = np.concatenate([moved_shares(tree, p, q, mass) for tree, p, q in problems])
        distance = forest.route(sample[:: sample.shape[0] // _TYPICAL_ROWS + 1]).distance
        return TreeScorer(*forest.coordinates, *forest[1:], shares, typical_distance(distance))

    @property
    def forest(self) -> Forest:
        coordinates = Coordinates(self.metric, self.centre, self.unit)
        return Forest(coordinates, self.pivots, self.nodes, self.roots)

    def __call__(self, rows: Any) -> Floats:
        return self.of_routed(self.forest.route(rows))

    def of_routed(self, routed: Routed) -> Floats:
        scores = score(routed, self.forest.by_tree(self.shares), self.typical_distance)
        if self.sampled is None or self.handicap is None:
            return scores
        own = fingerprints(routed.leaves)
        is_new = self.sampled[self.sampled[:-1].searchsorted(own)] != own
        return np.asarray(scores - is_new * np.interp(scores, *self.handicap))


def typical_distance(distances: Floats) -> float:
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


def fingerprints(leaves: Ints) -> Ints:
    """A number that rows share only if they share all leaves, so that rounding rarely alters it."""
    factors = (lottery(np.arange(len(leaves)), seed=0) * 2.0**52).astype(np.uint64)
    return np.asarray(np.einsum("i,ij->j", factors, leaves).view(np.int64))


def score(routed: Routed, shares: list[Floats], typical_distance: float) -> Floats:
    """The mean root of the share of each row's leaf that moved, plus a term for nearness.

    The root lets several trees that move some of a leaf outweigh one that moves all of it.
    """
    total = np.zeros(len(routed.distance))
    for leaves, own in zip(routed.leaves, shares, strict=True):
        total += np.sqrt(own.take(leaves))
    return total / len(shares) + _NEARNESS / (1 + routed.distance / typical_distance)


def moved_shares(tree: Tree, supply: Floats, demand: Floats, mass: float) -> Floats:
    """For each leaf, the share of its supply that moves. Arrays are by node.

    Mass is counted in rows, and what is equally cheap to move does so in proportion. A leaf with no
    rows gets the share of one new row that its demand could take.
    """
    supply, demand = supply.astype(np.float64), demand.astype(np.float64)
    parents, levels = _parents(tree), _splits_by_level(tree)
    shares = np.zeros(len(tree))  # at first, of the supply that reaches each node
    for nodes in np.flatnonzero(tree[:, CHILD] == 0), *reversed(levels):
        offered, wanted = supply[nodes], demand[nodes]
        matched = np.minimum(offered, wanted)
        part = 1.0 if matched.sum() <= mass else mass / matched.sum()
        share = np.divide(matched, offered, out=np.minimum(wanted, 1), where=offered > 0)
        shares[nodes] = part * share
        mass -= matched.sum()
        if mass <= 0:
            break
        np.add.at(supply, parents[nodes], offered - matched)
        np.add.at(demand, parents[nodes], wanted - matched)

    for nodes in levels:
        for children in tree[nodes, CHILD], tree[nodes, CHILD] + 1:
            shares[children] += (1 - shares[children]) * shares[nodes]
    return shares


def match_greedily(tree: Tree, leaves: Ints, capacities: Floats, supply: Floats) -> Queue:
    """Which positives, in these `leaves`, receive all of each leaf's supply."""
    parents, sources = _parents(tree), np.flatnonzero(supply)
    rows, positives = _Rising(sources, supply[sources]), _Rising(leaves, capacities)
    level_starts = [0, *(tree[nodes[0], CHILD] for nodes in _splits_by_level(tree))]
    entries = []
    for level_start in reversed(level_starts):
        senders, takers = rows.on_level(level_start), positives.on_level(level_start)
        i, j, amounts = couple(
            rows.left[senders], positives.left[takers], rows.nodes[senders], positives.nodes[takers]
        )
        entries.append((senders[i], takers[j], amounts))
        rows.rise(senders, np.bincount(i, amounts, len(senders)), parents)
        positives.rise(takers, np.bincount(j, amounts, len(takers)), parents)
    source, columns, amounts = map(np.concatenate, zip(*entries, strict=True))
    order = np.argsort(source, kind="stable")
    return Queue(columns[order], amounts[order])


class _Rising:
    """Amounts on their way from the leaves to the root."""

    def __init__(self, leaves: Ints, amounts: Floats) -> None:
        self.nodes, self.left = leaves.astype(np.intp), amounts.copy()
        self._round_off = _ROUND_OFF * amounts

    def on_level(self, level_start: int) -> Ints:
        """The amounts that are left on this level, by node. Deeper levels must have risen."""
        here = np.flatnonzero((self.nodes >= level_start) & (self.left > self._round_off))
        return here[np.argsort(self.nodes[here], kind="stable")]

    def rise(self, which: Ints, matched: Array, parents: Ints) -> None:
        self.left[which] -= matched
        self.nodes[which] = parents[self.nodes[which]]


def _parents(tree: Tree) -> Ints:
    """Each node's parent. The root is its own."""
    return np.append(0, np.repeat(np.flatnonzero(tree[:, CHILD]), 2))


def _splits_by_level(tree: Tree) -> list[Ints]:
    """The nodes that have children, from the root down."""
    levels: list[Ints] = []
    start, stop = 0, 1
    while len(splits := start + np.flatnonzero(tree[start:stop, CHILD])):
        levels.append(splits)
        start, stop = stop, stop + 2 * len(splits)
    return levels
