"""Partial Gromov-Wasserstein: try the starts on a sample, then descend over all rows."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array

from scalable_pot._checks import check_count, check_number, warn_caller
from scalable_pot._costs import LowRankCosts
from scalable_pot._data.blocking import BLOCK_CELLS
from scalable_pot._data.scaling import Moments, Scaling
from scalable_pot._errors import ConvergenceWarning, InputError
from scalable_pot._execute.blocks import Blocks, Shared
from scalable_pot._execute.checkpoint import digest
from scalable_pot._execute.runner import Runner
from scalable_pot._solvers.exact import Exact, WarmStart, solve_exact
from scalable_pot._solvers.gromov.descent import (
    Descent,
    Iterate,
    Subproblem,
    descend,
    descend_on_sample,
    first_plan,
)
from scalable_pot._solvers.gromov.loss import PlanMoments, RowFactor
from scalable_pot._solvers.margins import ordered_scores, rounded
from scalable_pot._solvers.problem import Answer, Entries, Problem, Solution
from scalable_pot._types import Array, Floats, Ints

_MOST_COLUMNS = 4096  # a block's moments are a square matrix of this side
# The loss holds fourth powers of distances, which must stay within the range of a float.
_WIDEST_RADIUS, _WIDEST_RATIO = 1e70, 1e30
_LEAST_SPAN = 1e-150  # its square is still a normal float
_SAMPLED_POSITIVES, _LEAST_ROWS, _MOST_ROWS = 512, 1024, 8192
_MOVING_ROWS = 128  # at a small prior the sample grows until this many of its rows move
_MARGIN_STEP = 1e-12  # margins are rounded to this, so that copies tie


@dataclass(frozen=True, kw_only=True)
class Gromov:
    """Find the rows whose distances among themselves best match those among the positives.

    The two inputs may have different columns. With D and E the squared Euclidean distances within
    the unlabeled rows and within the positives, this looks for the partial plan with the lowest::

        sum over i, j, k, l of (D[i, k] - E[j, l])^2 * T[i, j] * T[k, l]

    The loss is not convex, so the answer is a local minimum and has no certificate.

    Parameters
    ----------
    starts
        How many starting plans to try. The lowest loss wins. The first is the product plan, the
        second the Wasserstein plan if the inputs have equally many columns, and the others pair
        the positives with the rows around a random row.
    max_iter
        The most Frank-Wolfe steps in one descent.
    tol
        Stop when a step would lower the loss by no more than this share of it.
    normalize
        Divide D and E each by its mean, for inputs whose units have nothing to do with each other.

    Examples
    --------
    >>> from scalable_pot import solve_pu
    >>> unlabeled, positives = [[0, 0], [50, 9], [3, 4], [-20, 7]], [[10], [15]]
    >>> solve_pu(unlabeled, positives, 0.5, method=Gromov(starts=4)).labels.tolist()
    [1, 0, 1, 0]
    """

    starts: int = 5
    max_iter: int = 200
    tol: float = 1e-4
    normalize: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "starts", check_count("starts", self.starts))
        object.__setattr__(self, "max_iter", check_count("max_iter", self.max_iter))
        object.__setattr__(self, "tol", check_number("tol", self.tol, 0, 1))
        if not isinstance(self.normalize, bool):
            raise InputError(f"normalize must be True or False, not {self.normalize!r}")


def solve_gromov(problem: Problem, options: Gromov, runner: Runner) -> Solution:
    rows = problem.rows
    spaces = Spaces.of(problem, options.normalize, runner)
    sample = _draw_sample(problem, spaces, runner)
    best = _best_trial(sample, options, problem.seed, runner)
    plan = _matrix_of(Entries(best.row, best.column, best.flow), sample.shape)
    moments = PlanMoments.of(sample.rows, sample.positives, plan)

    if sample.shape == (len(rows), len(spaces.positives)):  # the sample is the whole problem
        blocks = Blocks.of(_entries_of(plan[span.start : span.stop]) for span in rows.spans)
        descent = Descent(blocks, moments, best.prices, best.losses.tolist(), best.converged)
    else:
        plans = _BlockPlans(problem, spaces, runner.share(spaces.positives), sample.rows, runner)
        descent = descend(plans, plans.vertex(moments), options.tol, options.max_iter)
    if not descent.converged:
        message = f"the Gromov loss was still falling after max_iter={options.max_iter} steps"
        warn_caller(message, ConvergenceWarning)

    scorer = GromovScorer.of(descent.state, descent.prices, spaces, sample.rows)
    margins = rows.values.map(_margins, spaces.rows.scaling, runner.share(scorer)).held()
    answers = descent.plan.map(_answer, margins, problem.row_weights).held()
    longest = runner.fold("Scoring", answers.map(_count_entries), max)
    history = [{"cost": loss * spaces.loss_unit} for loss in descent.losses]
    cost = history[-1]["cost"]
    return Solution(
        answers=answers,
        longest_plan=longest,
        cost=cost,
        scorer=scorer,
        scores_as_new=margins,
        history=history,
    )


@dataclass(frozen=True)
class RowPoints:
    """Turns input rows into points: scaled, and in the unit of their space."""

    scaling: Scaling
    unit: float

    def __call__(self, values: Array) -> Floats:
        return self.scaling(values) / self.unit


@dataclass(frozen=True)
class Spaces:
    """The two feature spaces, in units where fourth powers neither overflow nor vanish."""

    rows: RowPoints
    positives: Floats  # as points
    loss_unit: float  # from the points' loss to the one that is reported

    @staticmethod
    def of(problem: Problem, normalize: bool, runner: Runner) -> "Spaces":
        assert problem.features is not None
        positives, scaling = problem.features.positives, problem.features.scaling
        _check(problem.features.metric, max(problem.rows.width, positives.shape[1]))
        moments = problem.rows.values.map(lambda values: Moments.of(scaling(values)))
        sides = runner.fold("Measuring", moments, Moments.merge), Moments.of(positives)
        _check_spans(sides, normalize)
        ours, theirs = map(_spacing, sides)
        if normalize:
            return Spaces(RowPoints(scaling, ours or 1.0), positives / (theirs or 1.0), 1.0)
        unit = theirs or ours or 1.0
        if not 1 / _WIDEST_RADIUS < unit < _WIDEST_RADIUS or ours > _WIDEST_RATIO * unit:
            raise InputError(
                f"distances of about {ours:.0e} in unlabeled and {theirs:.0e} in positives put the "
                "Gromov loss out of range; scale the inputs or set normalize=True"
            )
        return Spaces(RowPoints(scaling, unit), positives / unit, unit**4)


def _check(metric: str, columns: int) -> None:
    if metric not in ("euclidean", "sqeuclidean"):
        raise InputError(
            "the gromov method compares squared Euclidean distances, so metric must be "
            f"euclidean or sqeuclidean, not {metric!r}"
        )
    if columns > _MOST_COLUMNS:
        raise InputError(
            f"an input has {columns:,} columns and the gromov method's limit is {_MOST_COLUMNS:,}; "
            "reduce their dimension first"
        )


def _check_spans(sides: tuple[Moments, Moments], normalize: bool) -> None:
    """Points whose squared distances underflow would pass for one point."""
    spans = [float(np.max(side.high - side.low)) for side in sides]
    for span in spans if normalize else [max(spans)]:
        if 0 < span < _LEAST_SPAN:
            raise InputError(
                f"an input's values differ by at most {span:.0e}, which is too little to square; "
                "multiply them by a constant"
            )


def _spacing(moments: Moments) -> float:
    """The root of the mean squared distance between two points. Exactly 0 if all are the same."""
    squares = np.sum(moments.squares, where=moments.high > moments.low)
    return math.sqrt(2 * squares / moments.rows)


class GromovScorer(NamedTuple):
    """How much a row gains by moving to its best positive, with the last gradient as the costs.

    The gain is per unit of mass, in units where the positives are about 1 apart.
    """

    unit: float
    centre: Floats
    form: Floats
    mix: Floats
    factors: Floats
    prices: Floats

    @staticmethod
    def of(at: PlanMoments, prices: Floats, spaces: Spaces, some_rows: Floats) -> "GromovScorer":
        row_factor, factors = at.gradient().factors(some_rows, spaces.positives)
        return GromovScorer(spaces.rows.unit, *row_factor, factors / at.mass, prices / at.mass)

    def __call__(self, rows: Floats) -> Floats:
        costs = LowRankCosts(RowFactor(self.centre, self.form, self.mix).embed, self.factors)
        return rounded(costs.margins(rows / self.unit, self.prices), _MARGIN_STEP)


def _answer(plan: Entries, margins: Floats, row_weight: float) -> Answer:
    share = np.bincount(plan.row, plan.flow, len(margins)) / row_weight
    return Answer(ordered_scores(margins, share, _MARGIN_STEP), *plan)


def _count_entries(block: Answer) -> int:
    return len(block.flow)


def _margins(values: Array, scaling: Scaling, scorer: GromovScorer) -> Floats:
    return scorer(scaling(values))


def _draw_sample(problem: Problem, spaces: Spaces, runner: Runner) -> Subproblem:
    """Small inputs are taken whole, and in their own order."""
    size = min(_MOVING_ROWS / problem.mass, _MOST_ROWS, BLOCK_CELLS / problem.rows.width)
    rows = spaces.rows(problem.rows.sample(max(int(size), _LEAST_ROWS), runner).values)
    order = np.random.default_rng(problem.seed).permutation(len(spaces.positives))
    positives = spaces.positives[np.sort(order[:_SAMPLED_POSITIVES])]
    totals = problem.row_total, float(problem.column_weights.sum())
    return Subproblem(rows, positives, *totals, problem.mass)


class _Trial(NamedTuple):
    """One start's descent, in the form that a checkpoint stores."""

    row: Ints
    column: Ints
    flow: Floats
    prices: Floats
    losses: Floats
    converged: bool


def _best_trial(sample: Subproblem, options: Gromov, seed: int, runner: Runner) -> _Trial:
    trials = Blocks.of(range(options.starts)).map(_try_start, runner.share(sample), options, seed)
    trials = runner.saved(trials, "gromov-starts", _Trial)
    return min(runner.gather("Trying starts", trials), key=lambda trial: trial.losses[-1])


def _try_start(start: int, sample: Subproblem, options: Gromov, seed: int) -> _Trial:
    plan = first_plan(sample, start, seed)
    found = descend_on_sample(sample, plan, options.tol, options.max_iter)
    return _Trial(*_entries_of(found.plan), found.prices, np.array(found.losses), found.converged)


class _VertexPrices(NamedTuple):
    values: Floats


@dataclass
class _BlockPlans:
    """The plans of the whole problem, in blocks on the workers. A vertex is an exact solve."""

    problem: Problem
    spaces: Spaces
    positives: Shared[Floats]  # those of `spaces`
    typical_rows: Floats  # as points
    runner: Runner
    start: WarmStart | None = None  # from the last vertex

    def vertex(self, at: PlanMoments) -> Iterate[Blocks[Entries], PlanMoments]:
        """A rerun finds each vertex in the checkpoint, and so retraces the descent cheaply."""
        runner, name = self.runner, f"gromov-{digest(*at)}"
        solve = cache(partial(self._solve, at))

        def prices() -> _VertexPrices:
            found = solve().prices
            assert found is not None
            return _VertexPrices(found)

        remembered = runner.remember(f"{name}-prices", prices, _VertexPrices).values
        count = len(self.problem.rows.spans)
        if runner.checkpoint and runner.checkpoint.blocks(name, Entries).count() == count:
            plan = runner.restored(name, Entries, count)
        else:
            plan = runner.saved(solve().answers.map(_entries), name, Entries)
        # The next solve starts from these prices, and expects them to move as far as they just did.
        drift = np.sqrt(np.mean((remembered - self.start.prices) ** 2)) if self.start else np.inf
        self.start = WarmStart(remembered, float(drift))
        points = self.problem.rows.values.map(self.spaces.rows)
        moments = plan.map(_moments, points, self.positives)
        total = runner.fold("Measuring the loss", moments, PlanMoments.merge)
        return Iterate(plan, total, remembered)

    def blend(self, plan: Blocks[Entries], other: Blocks[Entries], step: float) -> Blocks[Entries]:
        spans, columns = Blocks.of(self.problem.rows.spans), len(self.spaces.positives)
        return self.runner.run("Stepping", plan.map(_blend, other, step, spans, columns).held())

    def _solve(self, at: PlanMoments) -> Solution:
        row_factor, factors = at.gradient().factors(self.typical_rows, self.spaces.positives)
        costs = LowRankCosts(partial(_embed, self.spaces.rows, row_factor), factors)
        linear = replace(self.problem, costs=costs, features=None)
        with _no_checkpoint(self.runner):
            return solve_exact(linear, Exact(), self.runner, start=self.start)


@contextmanager
def _no_checkpoint(runner: Runner) -> Iterator[None]:
    """The exact method saves its work under fixed names, which a later step would find again."""
    checkpoint, runner.checkpoint = runner.checkpoint, None
    try:
        yield
    finally:
        runner.checkpoint = checkpoint


def _embed(points: RowPoints, row_factor: RowFactor, values: Array) -> Floats:
    return row_factor.embed(points(values))


def _entries(answer: Answer) -> Entries:
    return Entries(answer.row.astype(np.int32), answer.column.astype(np.int32), answer.flow)


def _moments(plan: Entries, points: Floats, positives: Floats) -> PlanMoments:
    return PlanMoments.of(points, positives, _matrix_of(plan, (len(points), len(positives))))


def _blend(plan: Entries, other: Entries, step: float, span: range, columns: int) -> Entries:
    shape = len(span), columns
    return _entries_of((1 - step) * _matrix_of(plan, shape) + step * _matrix_of(other, shape))


def _entries_of(plan: csr_array) -> Entries:
    listed = coo_array(plan)
    return Entries(listed.row, listed.col, listed.data)


def _matrix_of(plan: Entries, shape: tuple[int, int]) -> csr_array:
    return csr_array((plan.flow, (plan.row, plan.column)), shape=shape)
