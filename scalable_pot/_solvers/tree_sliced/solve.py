"""Tree-sliced transport, after Le, Yamada, Fukumizu and Cuturi, NeurIPS 2019.

1. Grow random trees on the positives and a sample of the rows.
2. Count all rows and positives into the leaves, in one pass.
3. Solve the transport problem on each tree exactly.
4. Score a row by how much of its leaves moved.
5. Pair the best rows with the positives along the first tree.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from scalable_pot._checks import check_count
from scalable_pot._data.scaling import Scaling
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._solvers.cell_plan import Scored, build_plan, capacities, moving_rows
from scalable_pot._solvers.problem import Features, Problem, Solution
from scalable_pot._solvers.tree_sliced.forest import Forest, Routed, TrainingSet
from scalable_pot._solvers.tree_sliced.routing import Tree
from scalable_pot._solvers.tree_sliced.transport import (
    TreeScorer,
    fingerprints,
    match_greedily,
    moved_shares,
    score,
    typical_distance,
)
from scalable_pot._types import Floats, Ints

_MOST_POSITIVES = 2**14  # that trees are grown on; the leaves count them all
_LEAST_ROWS, _ROWS_PER_POSITIVE = 20_000, 10
_SAMPLE_CELLS, _LEAST_SAMPLE = 2**24, 256
_STREAM, _FOLD_STREAM = 15, 16  # of random numbers

# For the bias of rows outside the sample: see `_without_bias`.
_FOLDS = 4
_BIAS_ROWS, _BIAS_SHARE = 100, 0.05  # the least sample, and its least share of all rows
_BIAS_PICKS = 5  # with this many picks for each positive, the bias no longer shows
_FEWEST_ABOVE = 10  # sampled rows above a quantile, for it to be worth matching


@dataclass(frozen=True, kw_only=True)
class TreeSliced:
    """Solve the problem on random trees, and score each row by how much of its leaves moved.

    The work per row grows with the logarithm of the number of positives. The labels are often more
    accurate than the optimal plan's, but the plan's cost is well above the optimum.

    Parameters
    ----------
    trees
        How many trees are grown. The time grows in proportion, and the accuracy ever more slowly.

    Examples
    --------
    >>> from scalable_pot import solve_pu
    >>> method = TreeSliced(trees=32)
    >>> solve_pu([[0.1], [5.0], [0.9], [7.0]], [[0.0], [1.0]], 0.5, method=method).labels.tolist()
    [1, 0, 1, 0]
    """

    trees: int = 16

    def __post_init__(self) -> None:
        object.__setattr__(self, "trees", check_count("trees", self.trees))


class _Grown(NamedTuple):
    tree: Tree


class _FoldScores(NamedTuple):
    scores: Floats


def solve_tree_sliced(problem: Problem, options: TreeSliced, runner: Runner) -> Solution:
    """Needs features. All rows must have one weight, and so must all positives."""
    features = problem.features
    assert features is not None
    sample, positives = _draw_samples(problem, features, runner)
    training = TrainingSet.of(sample, positives, features.metric, problem.mass)
    forest = _grow_forest(training, options.trees, problem.seed, runner)
    shared = runner.share(forest)
    routed = problem.rows.values.map(_route, shared, runner.share(features.scaling))
    routed = runner.saved(routed, "leaves", Routed)
    supply = runner.fold(
        "Routing", routed.map(lambda own, trees: trees.occupancy(own.leaves), shared)
    )

    known = forest.route(features.positives).leaves
    demand = forest.occupancy(known) * capacities(problem).mean()
    scorer = TreeScorer.solve(forest, supply, demand, moving_rows(problem), sample)
    if _bias_matters(problem, sample.shape[0], training.m):
        scorer = _without_bias(scorer, training, problem, runner)
    scored = runner.saved(routed.map(_score, runner.share(scorer)), "tree-scores", Scored)

    tree = forest.by_tree(forest.nodes)[0]  # the plan follows the first
    line_up = partial(match_greedily, tree, known[0], capacities(problem))
    return build_plan(problem, scored, len(tree), line_up, scorer, runner)


def _draw_samples(problem: Problem, features: Features, runner: Runner) -> tuple[Any, Any]:
    """The scaled rows and positives that the trees are grown on."""
    most = max(_SAMPLE_CELLS // problem.rows.cells, _LEAST_SAMPLE)
    rng = np.random.default_rng([problem.seed, _STREAM])
    chosen = rng.permutation(len(problem.costs))[: min(_MOST_POSITIVES, most)]
    size = min(max(_LEAST_ROWS, _ROWS_PER_POSITIVE * len(chosen)), most)
    return features.scaling(problem.rows.sample(size, runner).values), features.positives[chosen]


def _grow_forest(training: TrainingSet, trees: int, seed: int, runner: Runner) -> Forest:
    grown = Blocks.of(range(trees)).map(_grow, runner.share(training), seed)
    grown = runner.saved(grown, "trees", _Grown)
    return training.forest([tree for (tree,) in runner.gather("Growing trees", grown)])


def _grow(number: int, training: TrainingSet, seed: int) -> _Grown:
    return _Grown(training.grow(np.random.default_rng([seed, _STREAM, 1 + number])))


def _route(values: Any, forest: Forest, scaling: Scaling) -> Routed:
    return forest.route(scaling(values) if scaling.kind else values)


def _score(routed: Routed, scorer: TreeScorer) -> Scored:
    return Scored(scorer.of_routed(routed), routed.leaves[0].copy())


def _bias_matters(problem: Problem, sampled: int, positives: int) -> bool:
    """Whether the sample is large enough for its bias to be measured, and to move the cut.

    The sample loses about one pick for every four positives, which a long list does not notice.
    """
    n = len(problem.rows)
    is_large = sampled >= max(_BIAS_ROWS, _BIAS_SHARE * n)
    return is_large and problem.mass * n < _BIAS_PICKS * positives


def _without_bias(
    scorer: TreeScorer, training: TrainingSet, problem: Problem, runner: Runner
) -> TreeScorer:
    """The scorer, corrected so that new rows pass the cut as often as the sample's rows do.

    A sampled row near a positive is often drawn as a pivot, and the split then parts the two. A new
    row in its place is parted less often, so at a rare prior over twice as many can pass the cut.
    Small forests that each leave out a fold of the sample measure this, as a shift in rank.
    Together they have about as many trees as the whole forest.
    """
    own = scorer.forest.route_points(training.points[training.m :])
    trees, size = own.leaves.shape
    folds = np.random.default_rng([problem.seed, _FOLD_STREAM]).permutation(size) % _FOLDS
    capacity = float(capacities(problem).sum()) / len(problem.rows)
    shared = runner.share(training), runner.share(folds)
    scored = Blocks.of(range(_FOLDS)).map(
        _score_fold, *shared, math.ceil(trees / _FOLDS), capacity, problem.seed
    )
    scored = runner.saved(scored, "fold-scores", _FoldScores)
    by_fold = np.array([scores for (scores,) in runner.gather("Holding out rows", scored)])
    bias = _fit_bias(scorer.of_routed(own), by_fold, folds, problem.mass)
    return scorer._replace(sampled=np.unique(fingerprints(own.leaves)), handicap=bias)


def _score_fold(
    fold: int, training: TrainingSet, folds: Ints, trees: int, capacity: float, seed: int
) -> _FoldScores:
    """The whole sample's scores by a forest that was grown without one fold of it.

    The positives can take the share `capacity` of the rows.
    """
    rng = np.random.default_rng([seed, _FOLD_STREAM, 1 + fold])
    m, kept = training.m, np.flatnonzero(folds != fold)
    rest = training._replace(points=training.points[np.r_[:m, m + kept]])
    forest = rest.forest([rest.grow(rng) for _ in range(trees)])
    leaves, distance = forest.route_points(training.points)
    supply = forest.occupancy(leaves[:, m + kept])
    demand = forest.occupancy(leaves[:, :m]) * (capacity * len(kept) / m)
    problems = zip(*map(forest.by_tree, (forest.nodes, supply, demand)), strict=True)
    shares = [moved_shares(tree, p, q, training.prior * len(kept)) for tree, p, q in problems]
    routed = Routed(leaves[:, m:], distance[m:])
    return _FoldScores(score(routed, shares, typical_distance(routed.distance)))


def _fit_bias(scores: Floats, by_fold: Floats, folds: Ints, prior: float) -> Floats:
    """Some scores of new rows, and how far each lies above the sample's at the same rank.

    `scores` are the sample's by the whole forest, and `by_fold` by each forest that lacks a fold.
    """
    is_held_out = folds == np.arange(_FOLDS)[:, None]
    shares = prior * 2.0 ** np.arange(40, -20, -1)  # doubled and halved, further than is needed
    shares = np.append(1, shares[(shares < 1) & (shares * len(scores) >= _FEWEST_ABOVE)])
    cuts = np.quantile(by_fold[is_held_out], 1 - shares)
    seen = np.sort(by_fold[~is_held_out])
    seen_above = 1 - seen.searchsorted(cuts) / len(seen)
    new, own = (np.quantile(scores, 1 - at) for at in (np.minimum(seen_above, shares), shares))
    return np.array([new, new - own])
