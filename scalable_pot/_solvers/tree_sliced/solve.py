"""The tree-sliced method: grow trees on a sample, count all rows into the leaves, and solve."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from scalable_pot._data.scaling import Scaling
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._solvers.cell_plan import Scored, build_plan, capacities, moving_rows
from scalable_pot._solvers.problem import Features, Problem, Solution
from scalable_pot._solvers.tree_sliced.forest import Forest, Routed, TrainingSet
from scalable_pot._solvers.tree_sliced.handicap import FOLDS, fit_handicap, score_without_fold
from scalable_pot._solvers.tree_sliced.options import TreeSliced
from scalable_pot._solvers.tree_sliced.routing import Tree
from scalable_pot._solvers.tree_sliced.scores import TreeScorer, fingerprints
from scalable_pot._solvers.tree_sliced.transport import match_greedily
from scalable_pot._types import Floats, Ints

_MOST_POSITIVES = 2**14  # that trees are grown on; the leaves count them all
_LEAST_ROWS, _ROWS_PER_POSITIVE = 20_000, 10
_SAMPLE_CELLS, _LEAST_SAMPLE = 2**24, 256
_STREAM, _FOLD_STREAM = 15, 16
_HANDICAP_ROWS, _HANDICAP_PART = 100, 0.05  # the least sample, and its least share of the rows
_HANDICAP_PICKS = 5  # the most, per positive


class _Grown(NamedTuple):
    tree: Tree


class _FoldScores(NamedTuple):
    scores: Floats


def solve_tree_sliced(problem: Problem, options: TreeSliced, runner: Runner) -> Solution:
    """For features, with equal row weights and equal column weights."""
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
    if _needs_handicap(problem, sample.shape[0], training.m):
        scorer = _with_handicap(scorer, training, problem, runner)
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


def _needs_handicap(problem: Problem, sampled: int, positives: int) -> bool:
    """The sample must be large enough to measure it, and to move the cut.

    Splits cost the sample about one pick for every four positives, which many picks do not notice.
    """
    n = len(problem.rows)
    is_large = sampled >= max(_HANDICAP_ROWS, _HANDICAP_PART * n)
    return is_large and problem.mass * n < _HANDICAP_PICKS * positives


def _with_handicap(
    scorer: TreeScorer, training: TrainingSet, problem: Problem, runner: Runner
) -> TreeScorer:
    """The forests that each lack a fold have about as many trees between them as the whole one."""
    own = scorer.forest.route_points(training.points[training.m :])
    trees, size = own.leaves.shape
    folds = np.random.default_rng([problem.seed, _FOLD_STREAM]).permutation(size) % FOLDS
    capacity = float(capacities(problem).sum()) / len(problem.rows)
    shared = runner.share(training), runner.share(folds)
    scored = Blocks.of(range(FOLDS)).map(
        _score_fold, *shared, math.ceil(trees / FOLDS), capacity, problem.seed
    )
    scored = runner.saved(scored, "fold-scores", _FoldScores)
    by_fold = np.array([scores for (scores,) in runner.gather("Holding out rows", scored)])
    handicap = fit_handicap(scorer.of_routed(own), by_fold, folds, problem.mass)
    return scorer._replace(sampled=np.unique(fingerprints(own.leaves)), handicap=handicap)


def _score_fold(
    fold: int, training: TrainingSet, folds: Ints, trees: int, capacity: float, seed: int
) -> _FoldScores:
    rng = np.random.default_rng([seed, _FOLD_STREAM, 1 + fold])
    return _FoldScores(score_without_fold(training, folds, fold, trees, capacity, rng))


def _route(values: Any, forest: Forest, scaling: Scaling) -> Routed:
    return forest.route(scaling(values) if scaling.kind else values)


def _score(routed: Routed, scorer: TreeScorer) -> Scored:
    return Scored(scorer.of_routed(routed), routed.leaves[0].copy())
