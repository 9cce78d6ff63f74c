"""A start for many positives, from coarser problems on both sides.

With few rows for each column, a smaller sample of rows leaves most prices undecided. So both sides
are split into cells, and one member stands for each cell, with all its weight. Each such problem
gives prices to one with four times the cells, as in multiscale transport. Cells are made from costs
alone, so they serve every kind of cost.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from scalable_pot._costs import Costs
from scalable_pot._data.rows import Part
from scalable_pot._execute.blocks import Blocks
from scalable_pot._solvers.exact.levels import Balanced, Guess, Level, ProblemLevels
from scalable_pot._solvers.exact.listing import WeightedRows
from scalable_pot._solvers.exact.nearest import NearestRows
from scalable_pot._solvers.exact.start import first_guess
from scalable_pot._types import Floats, Ints

_LANDMARKS = 8  # points of the other side, whose costs place a point
_HALVINGS = 2  # of each cell, from one problem to the next
_FEWEST_ROWS, _MOST_ROWS = 2, 4  # for each column
_MOST_VALUES = 2**25  # of the rows that the coordinator takes
_PROBED = 256  # rows
_RIVALS = 5  # coarse rows that a window takes in
_RADIUS = 2.0  # of the box, in windows of its own and usual ones
_WORTH_A_ROUND = 4  # times the pairs of a local scan
_COLUMNS_PER_TASK = 2048
_TINY = 1e-300


class NestedCells(NamedTuple):
    """Points in the order of a k-d tree's leaves, so that each cell is a run of them."""

    order: Ints
    points: Floats
    weight: Floats

    @staticmethod
    def of(costs: Floats, weight: Floats) -> "NestedCells":
        """From each point's costs to a few of the other side. Only their differences matter."""
        costs = np.nan_to_num(costs, posinf=0.0)
        points = costs - costs.mean(axis=1, keepdims=True)
        order = KDTree(points, leafsize=2).indices
        return NestedCells(order, points[order], weight[order])

    def coarsened(self, halvings: int) -> tuple[Ints, Floats]:
        """For cells of about 2 ** halvings points: each one's most central, and its weight."""
        first, cell = _runs(len(self.order), max(round(np.log2(len(self.order))) - halvings, 0))
        weight = np.add.reduceat(self.weight, first)
        moment = np.add.reduceat(self.points * self.weight[:, None], first)
        centre = moment / weight.clip(_TINY)[:, None]
        distance = np.abs(self.points - centre[cell]).sum(axis=1)
        central = np.flatnonzero(distance == np.minimum.reduceat(distance, first)[cell])
        return self.order[central[np.searchsorted(central, first)]], weight


def rate_to_coarsen(levels: ProblemLevels, probe: Floats) -> float | None:
    """The share of the rows in the smallest level that has a few for each column.

    None if the problem is too small to coarsen, or those rows too large for the coordinator, or if
    pairs are forbidden, since one member then says little about its cell.
    """
    n, m = len(levels.rows), len(levels.balanced.columns)
    ample = [rate for rate in levels.sample_rates() if rate * n >= _FEWEST_ROWS * m]
    rate = min(ample, default=1.0)
    is_large = min(rate * n / 2, m) >= 2**_HALVINGS * levels.limits.coarse_cells
    fits = rate * n * max(levels.rows.cells, _LANDMARKS) <= _MOST_VALUES
    return rate if is_large and fits and np.isfinite(probe).all() else None


def coarse_guess(
    levels: ProblemLevels, rate: float, improve: Callable[[Level, Guess], Guess]
) -> Guess:
    """Prices for the level with this share of the rows. `improve` solves one coarse problem."""
    balanced, level = levels.balanced, levels.level(rate)
    # A sample's steps are cheap enough to mend what fewer rows miss, but those on all rows are not.
    ample = _MOST_ROWS * len(balanced.columns) / len(levels.rows)
    rows = levels.gathered(min(rate, ample) if level.is_sample else rate)
    costs, values, rng = balanced.costs, rows.part.values, np.random.default_rng(level.seed)
    n, m = len(rows.part.index), len(costs)
    of_rows = costs.take(rng.integers(m, size=_LANDMARKS)).dense(values)
    of_columns = costs.dense(values[rng.integers(n, size=_LANDMARKS)]).T
    row_cells = NestedCells.of(of_rows, np.ones(n) if rows.weight is None else rows.weight)
    column_cells = NestedCells.of(of_columns, balanced.columns)

    solved, most = None, int(np.log2(min(n, m) / levels.limits.coarse_cells))
    for halvings in reversed(range(_HALVINGS, max(most, _HALVINGS) + 1, _HALVINGS)):
        row, weight = row_cells.coarsened(halvings)
        column, columns = column_cells.coarsened(halvings)
        coarse = replace(balanced, costs=costs.take(column), columns=columns)
        weight = weight / weight.mean() if weight.any() else weight + 1
        some = WeightedRows(Part(np.arange(len(row)), values[row]), weight)
        if solved is None:
            probe = some.part.values[rng.permutation(len(row))[:_PROBED]]
            guess = first_guess(coarse.costs.dense(probe), coarse, level.seed)
        else:
            guess = _refined(*solved, coarse, level)
        solved = some, coarse, improve(level.local(some, coarse), guess)
    assert solved is not None
    return _refined(*solved, balanced, level)


def _refined(
    rows: WeightedRows, coarse: Balanced, guess: Guess, fine: Balanced, level: Level
) -> Guess:
    """Price each finer column so that it just attracts one of the coarse rows (the c-transform)."""
    margins = coarse.costs.margins(rows.part.values, guess.prices[:-1])
    margins = margins.clip(margins.min(where=np.isfinite(margins), initial=0.0))
    # Where all rows move, prices are raised until staying is never a close call.
    lift = np.ptp(margins) - margins.min() if fine.moves_all else 0.0
    nearest = nearest_costs(rows, (margins + lift).clip(0), fine.costs, level)
    highest = guess.prices[:-1].max() + lift
    prices = np.where(np.isinf(nearest[:, 0]), highest, nearest[:, 0])
    windows = (nearest.max(axis=1, where=np.isfinite(nearest), initial=-np.inf) - prices).clip(0)
    usual = max(np.median(windows), np.median(guess.windows[:-1]) / 16)  # rivals may all tie
    windows = windows.clip(usual / 2, 1e3 * usual)
    prices, radius = prices.clip(max=highest if fine.spare else np.inf), _RADIUS * (windows + usual)
    return Guess.of(prices, windows, radius, guess.noise)


def nearest_costs(rows: WeightedRows, own: Floats, costs: Costs, level: Level) -> Floats:
    """For each column, its few lowest costs with each row's `own` added."""
    m, runner = len(costs), level.runner
    if len(own) * m <= _WORTH_A_ROUND * level.limits.local_pairs:
        return _of_columns(np.arange(m), rows, own, costs)
    # At random, since columns that lie together would overflow the lists of the rows near them.
    order = np.random.default_rng(level.seed).permutation(m)
    parts = Blocks.of(np.array_split(order, -(-m // _COLUMNS_PER_TASK)))
    nearest = parts.map(_of_columns, *map(runner.share, (rows, own, costs)))
    return np.concatenate(runner.gather("Scanning", nearest))[np.argsort(order)]


def _of_columns(columns: Ints, rows: WeightedRows, own: Floats, costs: Costs) -> Floats:
    return NearestRows.of_rows(rows, costs.take(columns), _RIVALS, own).cost


def _runs(count: int, depth: int) -> tuple[Ints, Ints]:
    """Where each cell at this depth of the tree starts, and the cell of each place.

    Where ties made the tree split unevenly, a run still holds neighbouring leaves.
    """
    edges = np.array([0, count])
    for _ in range(depth):
        edges = np.insert(edges, np.arange(1, len(edges)), (edges[:-1] + edges[1:]) // 2)
    return edges[:-1], np.repeat(np.arange(2**depth), np.diff(edges))
