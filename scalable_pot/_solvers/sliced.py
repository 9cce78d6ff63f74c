"""Sliced transport: many one-dimensional problems in place of one in many dimensions.

1. One pass projects the rows onto each line and counts them by bin.
2. Each line's problem is solved exactly, between its bins.
3. A row's score is the mean over the lines of the logarithm of the share of its bin that moved.
4. The best rows are paired with positives nearby, by a k-d tree that splits both sets alike.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scalable_pot._checks import check_count
from scalable_pot._costs import embedding
from scalable_pot._data.scaling import Scaling
from scalable_pot._errors import log
from scalable_pot._execute.runner import Runner
from scalable_pot._numerics.centre import centre_of
from scalable_pot._numerics.jit import kernel
from scalable_pot._solvers.cell_plan import Queue, Scored, build_plan, moving_rows
from scalable_pot._solvers.lines import Slices, choose_directions, quantile_slices, solve_line
from scalable_pot._solvers.problem import Problem, Solution
from scalable_pot._types import Array, Floats, Ints

_SAMPLE_ROWS, _SAMPLE_CELLS = 2**13, 2**23
# With a logarithm, one line that rules a row out outweighs several that cannot tell. This is added
# to each share first, or a bin that holds no positive by chance would overrule all other lines.
_SMOOTHING = 0.05
_TREE_DEPTH = 8
_AXIS_POINTS, _POWER_STEPS = 512, 4  # enough for a rough principal axis
_STREAM = 14  # of random numbers

Embed = Callable[[Array], Floats]  # from input rows to the points that are projected


@dataclass(frozen=True, kw_only=True)
class Sliced:
    """Solve the problem along many lines, and score each row by how often it moves.

    This is the fastest method, and its work per row does not grow with the number of positives.
    It can be far less accurate than the others where the classes form many interleaved clusters,
    which no line separates.

    Parameters
    ----------
    directions
        How many lines the rows are projected onto. More cost time, but no further pass.
    bins
        How many bins, of equal shares of the rows, each line is cut into.

    Examples
    --------
    >>> from scalable_pot import solve_pu
    >>> method = Sliced(directions=500)
    >>> solve_pu([[0.1], [5.0], [0.9], [7.0]], [[0.0], [0.8]], 0.5, method=method).labels.tolist()
    [1, 0, 1, 0]
    """

    directions: int = 200
    bins: int = 128

    def __post_init__(self) -> None:
        object.__setattr__(self, "directions", check_count("directions", self.directions))
        object.__setattr__(self, "bins", check_count("bins", self.bins, 2))


class SlicedScorer(NamedTuple):
    """The fields of `Slices`, and the score of each bin."""

    metric: str
    centre: Floats
    directions: Floats
    edges: Floats
    table: Floats  # directions x bins: what each bin adds to the score

    def __call__(self, rows: Floats) -> Floats:
        return self.of_points(embedding(self.metric, Scaling())(rows))

    def of_points(self, points: Floats) -> Floats:
        """For rows that are embedded already."""
        return Slices(self.centre, self.directions, self.edges).look_up(points, self.table)


class _BinCounts(NamedTuple):
    by_bin: Array


def solve_sliced(problem: Problem, options: Sliced, runner: Runner) -> Solution:
    """Needs features. All rows must have one weight, and so must all positives."""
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
        "sliced-counts", lambda: _BinCounts(runner.fold("Projecting", histograms)), _BinCounts
    )
    table = _score_table(problem, positions, counts, slices.histogram(positives))
    scorer = SlicedScorer(features.metric, *slices, table)

    moving = math.ceil(moving_rows(problem) / len(rows) * len(sample))
    best = np.argsort(scorer.of_points(sample), kind="stable")[-moving:]
    cells, order = _halve_together(sample[best], positives, _TREE_DEPTH, rng)
    scored = rows.values.map(_score, embed, runner.share(scorer), runner.share(cells))
    scored = runner.run("Scoring", runner.saved(scored, "sliced-cells", Scored))
    queue = Queue(order, np.ones(len(order)))
    return build_plan(problem, scored, cells.size, lambda _: queue, scorer, runner)


def _histogram(values: Array, embed: Embed, slices: Slices) -> Array:
    return slices.histogram(embed(values))


def _score(values: Array, embed: Embed, scorer: SlicedScorer, cells: "KdTree") -> Scored:
    points = embed(values)
    return Scored(scorer.of_points(points), cells.find(points))


def _score_table(problem: Problem, positions: Floats, rows: Ints, positives: Ints) -> Floats:
    """Solve each direction's problem, from how many rows and positives its bins hold."""
    supply = rows * float(problem.row_weights)
    demand = positives * problem.column_weights.mean()
    lines = zip(positions, supply, demand, strict=True)
    moved = np.array([solve_line(*line, problem.mass)[0] for line in lines])
    # Only a new row can fall in an empty bin. It would move if positives were there.
    shares = np.divide(moved, supply, out=(demand > 0).astype(np.float64), where=rows > 0)
    return np.asarray(np.log(shares + _SMOOTHING) / len(shares))


class KdTree(NamedTuple):
    """Parts space into cells.

    Node k sends a point to node 2k + 1, or to 2k + 2 if it projects above the threshold.
    """

    axes: Floats
    thresholds: Floats

    @property
    def size(self) -> int:
        return len(self.axes) + 1

    def find(self, points: Floats) -> Ints:
        return _descend(points, self.axes, self.thresholds)


def _halve_together(
    points: Floats, others: Floats, depth: int, rng: np.random.Generator
) -> tuple[KdTree, Ints]:
    """Cells with about equal shares of `points`, and `others` in the order of the cells.

    Each node halves both sets along one axis, so the two ends of a pair at one rank lie close.
    """
    nodes = 2**depth - 1
    axes, thresholds = np.zeros((nodes, points.shape[1])), np.zeros(nodes)
    members = [(np.arange(len(points)), np.arange(len(others)))]
    for node in range(nodes):
        own, theirs = members[node]
        if len(own) == 0 or len(theirs) < 2:  # nothing to decide, so all go one way
            members += [(own, theirs), (own[:0], theirs[:0])]
            continue
        axes[node] = _long_axis(others[rng.permutation(theirs)[:_AXIS_POINTS]], rng)
        projected = points[own] @ axes[node]
        thresholds[node] = np.median(projected)
        below = projected <= thresholds[node]
        theirs = theirs[np.argsort(others[theirs] @ axes[node], kind="stable")]
        split = round(below.mean() * len(theirs))
        members += [(own[below], theirs[:split]), (own[~below], theirs[split:])]
    return KdTree(axes, thresholds), np.concatenate([theirs for _, theirs in members[nodes:]])


def _long_axis(points: Floats, rng: np.random.Generator) -> Floats:
    """Roughly the first principal axis, by power iteration."""
    centred = points - centre_of(points)
    centred /= np.abs(centred).max() or 1.0
    axis: Floats = rng.standard_normal(points.shape[1:])
    for _ in range(_POWER_STEPS):
        axis = (centred @ axis) @ centred
        axis /= np.linalg.norm(axis) or 1.0
    return axis


@kernel
def _descend(points: Floats, axes: Floats, thresholds: Floats) -> Ints:
    cells = np.empty(len(points), np.int16)
    for i in range(len(points)):
        node = 0
        while node < len(axes):
            projected = 0.0
            for k in range(points.shape[1]):
                projected += points[i, k] * axes[node, k]
            node = 2 * node + 1 + (projected > thresholds[node])
        cells[i] = node - len(axes)
    return cells
