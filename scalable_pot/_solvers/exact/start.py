"""First prices, from the costs of a few rows or from a similar problem."""

from typing import NamedTuple

import numpy as np

from scalable_pot._data.rows import BLOCK_CELLS, Rows
from scalable_pot._execute.runner import Runner
from scalable_pot._solvers.exact.balanced import Balanced
from scalable_pot._types import Floats

_ROWS = 256
_FIRST_ARCS = 48  # per row, within the first window
_WIDEST = 1e3  # typical costs; huge costs for forbidden pairs would inflate the window further


class Guess(NamedTuple):
    prices: Floats  # the dummy's too
    window: float  # about how far a row's best column may yet be from its best at these prices


class WarmStart(NamedTuple):
    prices: Floats  # of a similar problem, one per positive
    drift: float  # about how far they are from this problem's

    def improve(self, cold: Guess, balanced: Balanced) -> tuple[Guess, float]:
        """A better guess, and how large a sample would have to be to improve on it."""
        prices = cold.prices.copy()
        prices[balanced.group] = self.prices
        share = float(np.clip(3 * self.drift / cold.window, 1e-3, 1))
        # A cold guess is worth about m rows, and a sample's error falls with the root of its size.
        rows = len(balanced.columns) / share**2 if share < 1 else 0.0
        return Guess(prices, share * cold.window), rows


def first_guess(rows: Rows, balanced: Balanced, runner: Runner) -> tuple[Guess, float]:
    """Also returns a typical cost."""
    m = len(balanced.columns)
    size = int(np.clip(BLOCK_CELLS // max(m, rows.width), 8, _ROWS))
    costs = balanced.costs.dense(balanced.costs.embed(rows.sample(size, runner).values))

    # Each column just attracts its nearest row, which prices a far positive rightly at once.
    # The dummy row takes the dearest columns, and no price exceeds theirs.
    prices, typical = costs.min(axis=0), typical_cost(costs)
    dearest = np.argsort(-prices)
    covered = np.searchsorted(np.cumsum(balanced.columns[dearest]), balanced.spare, "right")
    prices = np.minimum(prices, prices[dearest[min(int(covered), m - 1)]])

    costs -= prices
    best = costs.min(axis=1)
    shift = np.quantile(best, balanced.moved, method="lower")
    movers = costs[best <= shift] - best[best <= shift, None]
    last = min(_FIRST_ARCS, m // 2)
    spreads = np.partition(movers, last, axis=1)[:, last], np.abs(best - shift), np.abs(prices)
    found = (np.quantile(each[each > 0], 0.5, method="lower") for each in spreads if each.any())
    # Where columns far outnumber these rows, it is the columns that need the choice.
    third = min(2, len(costs) - 1)
    rivals = np.partition(costs - best[:, None], third, axis=0)[third]
    window = max(next(found, 0.0), 2 * np.quantile(rivals, 0.5, method="lower")) or 1.0
    window = min(window, _WIDEST * typical or window)
    return Guess(np.append(prices + shift, 0.0), float(window)), typical or float(window)


def typical_cost(costs: Floats) -> float:
    """The median positive's cost to its nearest row, which a far positive does not inflate."""
    nearest = np.abs(costs.min(axis=0))
    return float(np.quantile(nearest[nearest > 0], 0.5, method="lower")) if nearest.any() else 0.0
