"""The mini-batch method: price the positives on a few batches, then score all rows in one scan."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from scalable_pot._costs import Costs
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._solvers.cell_plan import Queue, Scored, build_plan, capacities, moving_rows
from scalable_pot._solvers.exact import Exact, solve_exact
from scalable_pot._solvers.margins import MarginScorer, rounded
from scalable_pot._solvers.minibatch.batches import Batches, Shape
from scalable_pot._solvers.minibatch.options import MiniBatch
from scalable_pot._solvers.minibatch.overflow import send_on
from scalable_pot._solvers.problem import Problem, Solution
from scalable_pot._types import Array, Floats, Ints

MOST_SCANNED = 8192  # positives
_LEAST_SAMPLE, _USUAL_SAMPLE, _SAMPLE_CELLS = 256, 2**14, 2**24
_FEW_ROWS = 4096  # of the sample: enough to find a quantile, or a row near each positive
_MARGIN_STEP = 1e-9  # of a typical cost
_STREAM = 12


class _Prices(NamedTuple):
    prices: Floats
    step: float  # margins are rounded to this


class _Scanned(NamedTuple):
    margins: Floats
    best: Ints
    gain: float  # the sum of the margins above 0, before rounding


def solve_minibatch(problem: Problem, options: MiniBatch, runner: Runner) -> Solution:
    """For equal row weights and equal column weights."""
    n, m = len(problem.rows), len(problem.costs)
    rng = np.random.default_rng([problem.seed, _STREAM])
    seen = _positives_to_scan(problem, options, rng)
    costs, shape = problem.costs.take(seen), Shape.of(options, len(seen))
    if shape.rows >= n and shape.positives >= m:  # the batch is the whole problem
        return solve_exact(problem, Exact(), runner)

    moving_share = moving_rows(problem) / n
    wanted = max(options.epochs * shape.candidates(moving_share), _USUAL_SAMPLE)
    most = max(_SAMPLE_CELLS // problem.rows.cells, _LEAST_SAMPLE)
    sample = problem.rows.sample(min(wanted, most), runner).values
    few = sample[rng.permutation(sample.shape[0])[:_FEW_ROWS]]

    batches = Batches(
        costs, sample, moving_share, capacities(problem).sum() / n, shape, problem.seed
    )
    work = partial(_mean_prices, batches, options.epochs, few, runner)
    prices, step = runner.remember("batch-prices", work, _Prices)

    scanned = problem.rows.values.map(_scan, runner.share(costs), runner.share(prices), step)
    scanned = runner.saved(scanned, "batch-margins", _Scanned)
    gain = runner.fold("Scanning", scanned.map(lambda block: block.gain))

    def line_up(loads: Floats) -> Queue:
        return send_on(np.bincount(seen, loads, m), capacities(problem), problem.costs, few, runner)

    scored = scanned.map(lambda block: Scored(block.margins, block.best))
    scorer = MarginScorer.of(problem, prices, step)
    if len(seen) < m:
        scorer = scorer._replace(positives=scorer.positives[seen])
    solution = build_plan(problem, scored, len(seen), line_up, scorer, runner)
    return solution if len(seen) < m else _with_bound(solution, problem, prices, gain)


def _positives_to_scan(problem: Problem, options: MiniBatch, rng: np.random.Generator) -> Ints:
    m = len(problem.costs)
    if problem.features is None:  # a row of stored costs is read whole in any case
        return np.arange(m)
    return np.sort(rng.permutation(m)[: max(MOST_SCANNED, options.positives_per_batch)])


def _mean_prices(batches: Batches, epochs: int, rows: Array, runner: Runner) -> _Prices:
    """The mean over the epochs, shifted so that the right share of `rows` gains by moving."""
    numbers = Blocks.of(range(epochs * batches.shape.per_epoch(len(batches.costs))))
    solved = numbers.map(lambda number, shared: shared.prices(number), runner.share(batches))
    prices = runner.fold("Solving batches", solved) / epochs
    prices -= np.quantile(batches.costs.margins(rows, prices), 1 - batches.moving_share)
    return _Prices(prices, _MARGIN_STEP * _typical_cost(batches.costs, rows))


def _typical_cost(costs: Costs, rows: Array) -> float:
    """How much costs differ, whatever their offset and their outliers."""
    index = np.arange(max(rows.shape[0], len(costs)))
    some = costs.pairs(rows, index % rows.shape[0], index % len(costs))
    spread = np.abs(some - np.median(some))
    return float(np.median(spread[spread > 0]) if spread.any() else np.abs(some[0]) or 1.0)


def _scan(values: Array, costs: Costs, prices: Floats, step: float) -> _Scanned:
    column, cost = costs.best(values, prices)
    margins = prices[column] - cost
    best = column.astype(np.min_scalar_type(len(prices)))
    return _Scanned(rounded(margins, step), best, float(np.maximum(margins, 0).sum()))


def _with_bound(solution: Solution, problem: Problem, prices: Floats, gain: float) -> Solution:
    """The dual's value, q . g - (sum(q) - mass) max(g) - p . max(margins, 0), at any prices g."""
    weights = problem.column_weights
    unused = max(weights.sum() - problem.mass, 0.0)
    dual = float(weights @ prices - unused * prices.max() - float(problem.row_weights) * gain)
    bound = min(dual, solution.cost)  # round-off can lift it above
    gap = (solution.cost - bound) / (max(abs(solution.cost), abs(bound)) or 1.0)
    return replace(solution, prices=prices, lower_bound=bound, gap=gap)
