"""The tree-sliced method's score: over the trees, the mean share of a row's leaf that moved."""

from typing import Any, NamedTuple

import numpy as np

from scalable_pot._solvers.tree_sliced.forest import Forest, Frame, Routed, TrainingSet
from scalable_pot._solvers.tree_sliced.routing import Points, Tree
from scalable_pot._solvers.tree_sliced.transport import moved_shares
from scalable_pot._types import Floats, Ints

_GRADE = 2.0**-10  # the most that nearness to a positive adds to a score


class TreeScorer(NamedTuple):
    """A forest's fields, and the share of each leaf that moved."""

    metric: str
    centre: Floats
    unit: float
    pivots: Points
    nodes: Tree
    roots: Ints
    shares: Floats

    @staticmethod
    def solve(forest: Forest, supply: Floats, demand: Floats, mass: float) -> "TreeScorer":
        """From the weight of the rows, and of the positives, in each node."""
        problems = zip(*map(forest.by_tree, (forest.nodes, supply, demand)), strict=True)
        shares = np.concatenate([moved_shares(*problem, mass) for problem in problems])
        return TreeScorer(*forest.frame, forest.pivots, forest.nodes, forest.roots, shares)

    @property
    def forest(self) -> Forest:
        frame = Frame(self.metric, self.centre, self.unit)
        return Forest(frame, self.pivots, self.nodes, self.roots)

    def __call__(self, rows: Any) -> Floats:
        return score(self.forest.route(rows), self.forest.by_tree(self.shares))


def score(routed: Routed, shares: list[Floats]) -> Floats:
    """From the shares of each tree's nodes."""
    total = np.zeros(len(routed.distance))
    for leaves, own in zip(routed.leaves, shares, strict=True):
        total += own.take(leaves)
    return total / len(shares) + _GRADE / (1 + routed.distance)


def fit_trees(
    unlabeled: Any,
    positives: Any,
    prior: float,
    rng: np.random.Generator,
    trees: int,
    metric: str = "euclidean",
) -> TreeScorer:
    """The whole method in this process, for scaled rows that are in memory."""
    training = TrainingSet.of(unlabeled, positives, metric)
    forest = training.forest([training.grow(rng) for _ in range(trees)])
    rows, known = (forest.count(forest.route(some).leaves) for some in (unlabeled, positives))
    supply, demand = rows / unlabeled.shape[0], known * (prior / positives.shape[0])
    return TreeScorer.solve(forest, supply, demand, prior)
