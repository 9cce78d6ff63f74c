"""The sliced method's passes: count the rows by bin, score them, and couple the best with P."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from scalable_pot._costs import embedding
from scalable_pot._data.scaling import Scaling
from scalable_pot._execute.progress import log
from scalable_pot._execute.runner import Runner
from scalable_pot._solvers.cell_plan import Queue, Scored, build_plan, moving_rows
from scalable_pot._solvers.problem import Problem, Solution
from scalable_pot._solvers.sliced.cells import Cells, halve_together
from scalable_pot._solvers.sliced.directions import choose_directions
from scalable_pot._solvers.sliced.options import Sliced
from scalable_pot._solvers.sliced.scores import SlicedScorer, score_table
from scalable_pot._solvers.sliced.slices import Slices, quantile_slices
from scalable_pot._types import Array, Floats

_SAMPLE_ROWS = 2**13
_SAMPLE_CELLS = 2**23
_CELL_DEPTH = 8
_STREAM = 14

Embed = Callable[[Array], Floats]


class _Counts(NamedTuple):
    by_bin: Array


def solve_sliced(problem: Problem, options: Sliced, runner: Runner) -> Solution:
    """For features, with equal row weights and equal column weights."""
    rows, features = problem.rows, problem.features
    assert features is not None
    log.warning(
        "The sliced method loses accuracy where the classes form many interleaved clusters; "
        'method "tree-sliced" does not'
    )
    positives = embedding(features.metric, Scaling())(features.positives)
    to_points = embedding(features.metric, features.scaling)
    rng = np.random.default_rng([problem.seed, _STREAM])
    size = max(min(_SAMPLE_ROWS, _SAMPLE_CELLS // rows.width), 4 * options.bins)
    sample = to_points(rows.sample(size, runner).values)
    embed = runner.share(to_points)

    directions = choose_directions(sample, positives, options.directions, rng)
    slices, positions = quantile_slices(sample, directions, options.bins)
    histograms = rows.values.map(_histogram, embed, runner.share(slices))
    (counts,) = runner.remember(
        "sliced-counts", lambda: _Counts(runner.fold("Projecting", histograms)), _Counts
    )
    table = score_table(problem, positions, counts, slices.histogram(positives))
    scorer = SlicedScorer(features.metric, *slices, table)

    moving = math.ceil(moving_rows(problem) / len(rows) * len(sample))
    best = np.argsort(scorer.of_points(sample), kind="stable")[-moving:]
    cells, order = halve_together(sample[best], positives, _CELL_DEPTH, rng)
    scored = rows.values.map(_score, embed, runner.share(scorer), runner.share(cells))
    scored = runner.run("Scoring", runner.saved(scored, "sliced-cells", Scored))
    queue = Queue(order, np.ones(len(order)))
    return build_plan(problem, scored, cells.size, lambda _: queue, scorer, runner)


def _histogram(values: Array, embed: Embed, slices: Slices) -> Array:
    return slices.histogram(embed(values))


def _score(values: Array, embed: Embed, scorer: SlicedScorer, cells: Cells) -> Scored:
    points = embed(values)
    return Scored(scorer.of_points(points), cells.find(points))
