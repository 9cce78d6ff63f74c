"""First prices, from the costs of a few rows or from a similar problem."""

from typing import NamedTuple

import numpy as np

from scalable_pot._data.blocking import BLOCK_CELLS
from scalable_pot._solvers.exact.arcs import Arcs
from scalable_pot._solvers.exact.flow import solve_flow
from scalable_pot._solvers.exact.levels import Balanced, Guess, ProblemLevels
from scalable_pot._types import Floats

_ROWS, _COLUMNS = 256, 96
_RIVALS = 2  # rows, besides its best, that a column's first window takes in
_WIDEST = 1e3  # typical costs; huge costs for unwanted pairs would inflate a window further


class WarmStart(NamedTuple):
    prices: Floats  # of a similar problem, one per positive
    drift: float  # about how far they are from this problem's

    def improve(self, cold: Guess, balanced: Balanced) -> tuple[Guess, float]:
        """A better guess, and how large a sample would have to be to improve on it."""
        prices = cold.prices.copy()
        prices[balanced.group] = self.prices
        share = float(np.clip(2 * self.drift / np.median(cold.windows[:-1]), 1e-3, 1))
        # A cold guess is worth about m rows, and a sample's error falls with the root of its size.
        rows = len(balanced.columns) / share**2 if share < 1 else 0.0
        return Guess(prices, share * cold.windows, share * cold.radius), rows


def probe_costs(levels: ProblemLevels) -> Floats:
    """All the costs of a few random rows."""
    size = int(np.clip(BLOCK_CELLS // len(levels.balanced.columns), 8, _ROWS))
    return levels.balanced.costs.dense(levels.rows.sample(size, levels.runner).values)


def first_guess(costs: Floats, balanced: Balanced, seed: int) -> Guess:
    """From all the costs of a few rows, which it overwrites."""
    typical = typical_cost(costs)
    if (is_forbidden := np.isinf(costs)).any():
        costs[is_forbidden] = costs[~is_forbidden].max(initial=0.0) + typical

    prices = _first_prices(costs, balanced, seed)
    costs -= prices
    best = costs.min(axis=1)
    costs -= best[:, None]
    regrets = np.where(costs > 1e-12 * (np.abs(prices) + np.abs(best)[:, None]), costs, np.inf)
    rank = min(_RIVALS, len(costs) - 1)
    windows = np.partition(regrets, rank, axis=0)[rank]
    usual = _median(windows) or _median(np.abs(best)) or typical
    windows = np.where(windows < np.inf, windows, usual).clip(max=_WIDEST * typical)
    radius = 2 * (windows + _median(costs.max(axis=1)))
    return Guess.of(prices, windows, radius)


def _first_prices(costs: Floats, balanced: Balanced, seed: int) -> Floats:
    """Solve for a few of the columns, and price all so that each just attracts one of the rows."""
    n, m = costs.shape
    rng, size = np.random.default_rng(seed), min(m, _COLUMNS)
    some = (
        rng.choice(m, size, p=balanced.columns / balanced.columns.sum())
        if size < m
        else np.arange(m)
    )
    columns = np.full(size, balanced.columns.sum() / size) if size < m else balanced.columns
    # A price starts from its column's nearest row, which is right at once for a far positive.
    nearest = costs[:, some].min(axis=0)
    reduced = np.zeros((n + 1, size + 1))
    reduced[:n, :size], reduced[n, :size] = costs[:, some] - nearest, -nearest
    start = np.append(np.arange(n + 1) * (size + 1), reduced.size - 1)
    column = np.tile(np.arange(size + 1, dtype=np.int32), n + 1)
    arcs = Arcs(start, column[:-1], reduced.ravel()[:-1])
    weight = np.append(np.full(n, 1 / n), balanced.spare)
    capacity = np.append(columns, 1 - balanced.moved)
    windows = np.append(np.full(size, _median(reduced) or 1.0), 0.0)
    radius = np.sign(windows) * 4 * (np.ptp(reduced) or 1.0)
    found = nearest + solve_flow(arcs, weight, capacity, radius, windows, seed).prices[:-1]
    margins = np.maximum((found - costs[:, some]).max(axis=1), 0)
    prices = (costs + margins[:, None]).min(axis=0)
    return np.asarray(prices.clip(max=found.max()) if balanced.spare else prices)


def typical_cost(costs: Floats) -> float:
    """The median positive's cost to its nearest row, which a far positive does not inflate."""
    if typical := _median(np.abs(costs.min(axis=0))):
        return typical
    return _median(np.abs(costs).min(axis=0, where=costs != 0, initial=np.inf)) or 1.0


def _median(sizes: Floats) -> float:
    """Of those that are positive and finite, or 0."""
    sizes = sizes[(sizes > 0) & (sizes < np.inf)]
    return float(np.quantile(sizes, 0.5, method="lower")) if len(sizes) else 0.0
