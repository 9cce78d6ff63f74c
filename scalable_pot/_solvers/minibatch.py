"""Mini-batch transport: prices from small exact solves, and then one scan of all rows.

1. Price. Batches of random rows and positives are solved exactly, and each positive gets the mean
   of its prices (its dual potential).
2. Scan. A row's score is its margin: the most by which a positive's price exceeds their cost.
3. Balance. The best rows go to their best positives. Prices that are not optimal overfill some,
   and small exact solves pass the excess to positives nearby that have room.
"""

import math
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from scalable_pot._checks import check_count
from scalable_pot._costs import Costs
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._numerics.coupling import couple
from scalable_pot._solvers.cell_plan import Queue, Scored, build_plan, capacities, moving_rows
from scalable_pot._solvers.exact import Exact, solve_exact
from scalable_pot._solvers.margins import MarginScorer, rounded
from scalable_pot._solvers.problem import Problem, Solution
from scalable_pot._solvers.simplex import solve_partial
from scalable_pot._types import Array, Floats, Ints

_MOST_SCANNED = 8192  # positives; of more, a random part is priced and scanned
_LEAST_SAMPLE, _USUAL_SAMPLE, _SAMPLE_CELLS = 256, 2**14, 2**24
_FEW_ROWS = 4096  # of the sample: enough to find a quantile, or a row near each positive
_MARGIN_STEP = 1e-9  # margins are rounded to this share of a typical cost, so that copies tie

# An epoch's time is proportional to (all positives) x (a batch's positives). This much is cheap.
_CHEAP_PAIRS = 2**21
_ROWS_PER_POSITIVE = 4
# Rows that stay tell nothing about prices, so at least this share of a batch should move. At a low
# prior the batch is therefore the nearest of some candidates, up to this many for each of its rows.
_MOVING_SHARE, _MOST_CANDIDATES = 0.3, 16
_COSTS_AT_ONCE = 2**22
_MOST_BALANCED = 1024  # positives on either side of one balancing solve
_STREAM, _BATCH_STREAM = 12, 13  # of random numbers


@dataclass(frozen=True, kw_only=True)
class MiniBatch:
    """Solve small random parts of the problem exactly, and score all rows at their mean prices.

    One scan compares each row with up to 8,192 positives, so the work per row does not grow with
    their number. Where that is all of them, the result has `prices`, `lower_bound` and `gap`.

    Parameters
    ----------
    batch_size
        How many rows a batch has.
    positives_per_batch
        About how many positives a batch meets. With this and `batch_size` at their defaults, both
        are raised where the positives are few enough for that to be cheap.
    epochs
        How many times rows and positives are dealt into batches. Prices are the mean over these.

    Examples
    --------
    >>> from scalable_pot import solve_pu
    >>> method = MiniBatch(batch_size=2000, epochs=8)
    >>> solve_pu([[0.1], [5.0], [0.9], [7.0]], [[0.0], [1.0]], 0.5, method=method).labels.tolist()
    [1, 0, 1, 0]
    """

    batch_size: int = 1000
    positives_per_batch: int = 250
    epochs: int = 4

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, check_count(field.name, getattr(self, field.name)))


class _BatchPrices(NamedTuple):
    prices: Floats
    step: float  # margins are rounded to this


class _Scanned(NamedTuple):
    margins: Floats
    best: Ints  # each row's best positive
    gain: float  # the sum of the margins above 0, before rounding


def solve_minibatch(problem: Problem, options: MiniBatch, runner: Runner) -> Solution:
    """All rows must have one weight, and so must all positives."""
    n, m = len(problem.rows), len(problem.costs)
    rng = np.random.default_rng([problem.seed, _STREAM])
    seen = _positives_to_scan(problem, options, rng)
    costs, shape = problem.costs.take(seen), BatchShape.of(options, len(seen))
    if shape.rows >= n and shape.positives >= m:  # the batch is the whole problem
        return solve_exact(problem, Exact(), runner)

    moving_share = moving_rows(problem) / n
    wanted = max(options.epochs * shape.candidates(moving_share), _USUAL_SAMPLE)
    most = max(_SAMPLE_CELLS // problem.rows.cells, _LEAST_SAMPLE)
    sample = problem.rows.sample(min(wanted, most), runner).values
    few = sample[rng.permutation(sample.shape[0])[:_FEW_ROWS]]

    batches = MiniBatches(
        costs, sample, moving_share, capacities(problem).sum() / n, shape, problem.seed
    )
    work = partial(_mean_prices, batches, options.epochs, few, runner)
    prices, step = runner.remember("batch-prices", work, _BatchPrices)

    scanned = problem.rows.values.map(_scan, runner.share(costs), runner.share(prices), step)
    scanned = runner.saved(scanned, "batch-margins", _Scanned)
    gain = runner.fold("Scanning", scanned.map(lambda block: block.gain))

    def line_up(loads: Floats) -> Queue:
        return balance(np.bincount(seen, loads, m), capacities(problem), problem.costs, few, runner)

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
    return np.sort(rng.permutation(m)[: max(_MOST_SCANNED, options.positives_per_batch)])


class BatchShape(NamedTuple):
    """How many rows and positives a batch has."""

    rows: int
    positives: int

    @staticmethod
    def of(options: MiniBatch, m: int) -> "BatchShape":
        asked = BatchShape(options.batch_size, options.positives_per_batch)
        if options != MiniBatch(epochs=options.epochs):
            return asked
        # Grow the default batch while that is cheap: one with all positives gives a close bound.
        positives = max(asked.positives, min(m, _CHEAP_PAIRS // m))
        return BatchShape(max(asked.rows, _ROWS_PER_POSITIVE * positives), positives)

    def candidates(self, moving_share: float) -> int:
        """How many rows a batch is picked from. More than it holds, where most rows stay."""
        return int(self.rows * np.clip(_MOVING_SHARE / moving_share, 1, _MOST_CANDIDATES))

    def per_epoch(self, m: int) -> int:
        return max(round(m / self.positives), 1)


@dataclass(frozen=True)
class MiniBatches:
    """In each epoch, every positive is in one batch. Mass is counted in shares of all rows."""

    costs: Costs
    sample: Array
    moving_share: float
    capacity: float  # of all positives together
    shape: BatchShape
    seed: int

    def prices(self, batch: int) -> Floats:
        """The batch's optimal price for each of its positives, and 0 for the others."""
        m = len(self.costs)
        epoch, part = divmod(batch, self.shape.per_epoch(m))
        dealt = np.random.default_rng([self.seed, _BATCH_STREAM, epoch]).permutation(m)
        columns = np.array_split(dealt, self.shape.per_epoch(m))[part]
        costs, candidates = self.costs.take(columns), self._candidates(batch)
        count = candidates.shape[0]
        size = max(self.shape.rows, math.ceil(self.moving_share * count))
        rows = candidates[_nearest_in_turn(costs, candidates, size)] if count > size else candidates

        prices = np.zeros(m)
        prices[columns] = solve_partial(
            costs.dense(rows),
            np.full(rows.shape[0], 1 / count),
            np.full(len(columns), self.capacity / len(columns)),
            self.moving_share,
        ).prices
        return prices

    def _candidates(self, batch: int) -> Array:
        """The next rows of the sample, which is shuffled again whenever it runs out."""
        size = self.sample.shape[0]
        count = min(self.shape.candidates(self.moving_share), size)
        lap, place = divmod(batch, size // count)
        order = np.random.default_rng([self.seed, _BATCH_STREAM, lap, 1]).permutation(size)
        return self.sample[order[place * count :][:count]]


def _nearest_in_turn(costs: Costs, rows: Array, count: int) -> Ints:
    """The `count` rows that are taken if each positive in turn takes its share of the cheapest."""
    n, m = rows.shape[0], len(costs)
    shares, taken = np.diff(np.arange(m + 1) * count // m), np.zeros(n, bool)
    for columns in np.array_split(np.arange(m), min(math.ceil(n * m / _COSTS_AT_ONCE), m)):
        for own, share in zip(costs.take(columns).dense(rows).T, shares[columns], strict=True):
            taken[np.argpartition(np.where(taken, np.inf, own), share)[:share]] = True
    return np.flatnonzero(taken)


def _mean_prices(batches: MiniBatches, epochs: int, rows: Array, runner: Runner) -> _BatchPrices:
    """The mean over the epochs, shifted so that the right share of `rows` gains by moving."""
    numbers = Blocks.of(range(epochs * batches.shape.per_epoch(len(batches.costs))))
    solved = numbers.map(lambda number, shared: shared.prices(number), runner.share(batches))
    prices = runner.fold("Solving batches", solved) / epochs
    prices -= np.quantile(batches.costs.margins(rows, prices), 1 - batches.moving_share)
    return _BatchPrices(prices, _MARGIN_STEP * _typical_cost(batches.costs, rows))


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
    """Add the lower bound that any prices g prove, with p and q the weights::

    q . g - (sum(q) - mass) max(g) - p . max(margins, 0)
    """
    weights = problem.column_weights
    unused = max(weights.sum() - problem.mass, 0.0)
    dual = float(weights @ prices - unused * prices.max() - float(problem.row_weights) * gain)
    bound = min(dual, solution.cost)  # round-off can lift it above
    gap = (solution.cost - bound) / (max(abs(solution.cost), abs(bound)) or 1.0)
    return replace(solution, prices=prices, lower_bound=bound, gap=gap)


class _Transfer(NamedTuple):
    """One balancing problem: from positives that have too many rows to some that have room."""

    full: Ints
    excess: Floats
    free: Ints
    room: Floats


def balance(loads: Array, limits: Floats, costs: Costs, sample: Array, runner: Runner) -> Queue:
    """Each positive takes the rows that chose it, and passes its excess to positives nearby."""
    kept = np.minimum(loads, limits)
    served = np.flatnonzero(kept)
    entries: list[tuple[Ints, Ints, Floats]] = [(served, served, kept[served])]
    if transfers := _transfers(loads - kept, limits - kept):
        solved = runner.spread(transfers).map(
            _solve_transfer, runner.share(costs), runner.share(sample)
        )
        entries += runner.gather("Balancing", solved)
    chosen, columns, amounts = map(np.concatenate, zip(*entries, strict=True))
    order = np.argsort(chosen, kind="stable")
    return Queue(columns[order], amounts[order])


def _transfers(excess: Floats, room: Floats) -> list[_Transfer]:
    """Problems of a bounded size that together place all the excess."""
    if not (excess.any() and room.any()):
        return []
    full, free = _interleaved_groups(excess), _interleaved_groups(room)
    offered = np.array([excess[group].sum() for group in full])
    wanted = np.array([room[group].sum() for group in free]) * (excess.sum() / room.sum())
    return [
        _Transfer(
            full[i],
            excess[full[i]] * amount / offered[i],
            free[j],
            room[free[j]] * amount / wanted[j],
        )
        for i, j, amount in zip(*couple(offered, wanted), strict=True)
    ]


def _interleaved_groups(amounts: Floats) -> list[Ints]:
    """Each group spans the whole input, in case that is sorted."""
    members = np.flatnonzero(amounts)
    count = math.ceil(len(members) / _MOST_BALANCED)
    return [members[first::count] for first in range(count)]


def _solve_transfer(transfer: _Transfer, costs: Costs, sample: Array) -> tuple[Ints, Ints, Floats]:
    full, excess, free, room = transfer
    # A positive's nearest row stands in for its excess, which works for stored costs too.
    nearest = costs.take(full).dense(sample).argmin(axis=0)
    mass = min(excess.sum(), room.sum())
    plan = solve_partial(costs.take(free).dense(sample[nearest]), excess, room, mass)
    return full[plan.row], free[plan.column], plan.flow
