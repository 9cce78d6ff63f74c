"""The tree-sliced method's score: how much of a row's leaves moved, and how near positives are."""

from typing import Any, NamedTuple

import numpy as np

from scalable_pot._numerics.hashing import lottery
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
    sampled: Ints | None = None  # the sorted fingerprints of the rows that the trees were grown on
    handicap: Floats | None = None  # of all other rows: some scores, and by how much each is high

    @staticmethod
    def solve(
        forest: Forest, supply: Floats | Ints, demand: Floats, mass: float, sample: Any
    ) -> "TreeScorer":
        """From the rows in each node, how many its positives can take, and some scaled rows."""
        problems = zip(*map(forest.by_tree, (forest.nodes, supply, demand)), strict=True)
        shares = np.concatenate([moved_shares(tree, p, q, mass) for tree, p, q in problems])
        distance = forest.route(sample[:: sample.shape[0] // _TYPICAL_ROWS + 1]).distance
        return TreeScorer(*forest.frame, *forest[1:], shares, typical_distance(distance))

    @property
    def forest(self) -> Forest:
        frame = Frame(self.metric, self.centre, self.unit)
        return Forest(frame, self.pivots, self.nodes, self.roots)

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
