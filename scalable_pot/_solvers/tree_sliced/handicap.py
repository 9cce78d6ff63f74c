"""By how much rows that the trees were not grown on outscore those that they were.

A sampled row near a positive is often drawn as a pivot, and the split then parts the two. A new row
in its place is parted less often, so at a rare prior up to twice as many would pass the cut. Small
forests that each leave out a fold of the sample measure this, as a shift in rank.
"""

import numpy as np

from scalable_pot._solvers.tree_sliced.forest import Routed, TrainingSet
from scalable_pot._solvers.tree_sliced.scores import score, typical_distance
from scalable_pot._solvers.tree_sliced.transport import moved_shares
from scalable_pot._types import Floats, Ints

FOLDS = 4
_FEWEST_ABOVE = 10  # sampled rows, for a quantile to be worth matching


def score_without_fold(
    training: TrainingSet,
    folds: Ints,
    fold: int,
    trees: int,
    capacity: float,
    rng: np.random.Generator,
) -> Floats:
    """Scores for the whole sample. The positives can take the share `capacity` of the rows."""
    m, kept = training.m, np.flatnonzero(folds != fold)
    rest = training._replace(points=training.points[np.r_[:m, m + kept]])
    forest = rest.forest([rest.grow(rng) for _ in range(trees)])
    leaves, distance = forest.route_points(training.points)
    supply = forest.occupancy(leaves[:, m + kept])
    demand = forest.occupancy(leaves[:, :m]) * (capacity * len(kept) / m)
    problems = zip(*map(forest.by_tree, (forest.nodes, supply, demand)), strict=True)
    shares = [moved_shares(tree, p, q, training.prior * len(kept)) for tree, p, q in problems]
    return score(Routed(leaves[:, m:], distance[m:]), shares, typical_distance(distance[m:]))


def fit_handicap(scores: Floats, by_fold: Floats, folds: Ints, prior: float) -> Floats:
    """From the sample's `scores` by the whole forest, and by each forest that lacks a fold.

    Returns some scores of new rows, and how far each lies above the sample's at the same rank.
    """
    is_held_out = folds == np.arange(FOLDS)[:, None]
    shares = prior * 2.0 ** np.arange(40, -20, -1)  # doubled and halved, further than is needed
    shares = np.append(1, shares[(shares < 1) & (shares * len(scores) >= _FEWEST_ABOVE)])
    cuts = np.quantile(by_fold[is_held_out], 1 - shares)
    seen = np.sort(by_fold[~is_held_out])
    seen_above = 1 - seen.searchsorted(cuts) / len(seen)
    new, own = (np.quantile(scores, 1 - at) for at in (np.minimum(seen_above, shares), shares))
    return np.array([new, new - own])
