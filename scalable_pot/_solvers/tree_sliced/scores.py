"""The tree-sliced method's score: how much of a row's leaves moved, and how near positives are."""

from typing import Any, NamedTuple

import numpy as np

from scalable_pot._solvers.tree_sliced.forest import Forest, Frame, Routed, TrainingSet
from scalable_pot._solvers.tree_sliced.routing import Points, Tree
from scalable_pot._solvers.tree_sliced.transport import moved_shares
from scalable_pot._types import Floats, Ints

_NEARNESS = 0.5  # the most that it adds to a score
_TYPICAL_ROWS = 2048


class TreeScorer(NamedTuple):
    """A forest's fields, and what the solve adds to them."""

    metric: str
    centre: Floats
    unit: float
    pivots: Points
    nodes: Tree
    roots: Ints
    shares: Floats  # of each leaf, that moved
    typical_distance: float

    @staticmethod
    def solve(
        forest: Forest, supply: Floats | Ints, demand: Floats, mass: float, sample: Any
    ) -> "TreeScorer":
        """From the rows in each node, how many its positives can take, and some scaled rows."""
        problems = zip(*map(forest.by_tree, (forest.nodes, supply, demand)), strict=True)
        shares = np.concatenate([moved_shares(tree, p, q, mass) for tree, p, q in problems])
        distance = forest.route(sample[:: sample.shape[0] // _TYPICAL_ROWS + 1]).distance
        typical = float(np.median(distance[distance > 0])) if distance.any() else 1.0
        return TreeScorer(*forest.frame, *forest[1:], shares, typical)

    @property
    def forest(self) -> Forest:
        frame = Frame(self.metric, self.centre, self.unit)
        return Forest(frame, self.pivots, self.nodes, self.roots)

    def __call__(self, rows: Any) -> Floats:
        return score(
            self.forest.route(rows), self.forest.by_tree(self.shares), self.typical_distance
        )


def score(routed: Routed, shares: list[Floats], typical_distance: float) -> Floats:
    """The square root lets several trees that move some of a leaf outweigh one that moves all."""
    total = np.zeros(len(routed.distance))
    for leaves, own in zip(routed.leaves, shares, strict=True):
        total += np.sqrt(own.take(leaves))
    return total / len(shares) + _NEARNESS / (1 + routed.distance / typical_distance)


def fit_trees(
    unlabeled: Any,
    positives: Any,
    prior: float,
    rng: np.random.Generator,
    trees: int,
    metric: str = "euclidean",
) -> TreeScorer:
    """The whole method in this process, for scaled rows that are in memory."""
    training = TrainingSet.of(unlabeled, positives, metric, prior)
    forest = training.forest([training.grow(rng) for _ in range(trees)])
    rows, known = (forest.occupancy(forest.route(some).leaves) for some in (unlabeled, positives))
    mass = prior * unlabeled.shape[0]
    return TreeScorer.solve(forest, rows, known * (mass / positives.shape[0]), mass, unlabeled)
