"""Price adjustment by the workers alone, which leaves little for the coordinator to solve.

With thousands of columns, most of a guess's error is each column's own. So every price moves at
once, by the regret within which its column would gain or lose the rows that it is off by: a damped
Jacobi iteration on the dual. That needs only the sums of a pass, and no core.
"""

import numpy as np

from scalable_pot._solvers.exact.core import Box, RowSums
from scalable_pot._solvers.exact.levels import Balanced, Level, Listings
from scalable_pot._types import Floats

# Half of the arcs that affect a column would bring it a row, and half would take one away. So two
# arcs for each missing row would fill it. Its neighbours move too, so it aims at fewer.
_ARCS_PER_ROW = 1.5
_PROGRESS = 0.7  # the most of the imbalance that a pass may leave, for another to be worth its trip
_BOX_ARCS, _BOX_ARCS_PER_ROW = 20, 8  # for a column, and for each row that it is still off by


def adjust_prices(level: Level, listings: Listings, box: Box, sums: RowSums) -> tuple[Box, RowSums]:
    """Go on until columns are off by about a row each, or a pass gains little."""
    balanced, before = level.balanced, np.inf
    while True:
        shortfall = _shortfall(balanced, box, sums)
        imbalance = np.abs(shortfall[:-1]).mean()
        if imbalance <= 1 or imbalance > _PROGRESS * before:
            return box, sums
        new_box = box._replace(prices=_adjusted(balanced, box, sums, shortfall, listings.windows))
        new_sums = level.sums(listings, new_box)
        if _listed_bound(balanced, new_box, new_sums) <= _listed_bound(balanced, box, sums):
            return box, sums
        box, sums, before = new_box, new_sums, imbalance


def narrowed(level: Level, box: Box, sums: RowSums, windows: Floats) -> Box:
    """A box for prices that have little way left to go, if it makes a much smaller core."""
    off_by = np.abs(_shortfall(level.balanced, box, sums))
    noise = np.sqrt(level.balanced.columns * level.rows)  # by which a sample's prices are off
    is_near = off_by[:-1].sum() <= noise.sum() / 2
    if not is_near or sums.open_arcs <= 2 * level.limits.core_arcs_per_column * len(windows):
        return box
    arcs = _BOX_ARCS + _BOX_ARCS_PER_ROW * off_by
    radius = np.maximum(sums.regret_within(arcs, box), windows / 8)
    return box._replace(radius=np.minimum(box.radius, radius))


def _shortfall(balanced: Balanced, box: Box, sums: RowSums) -> Floats:
    """The mass that each column lacks. The dummy row fills those at the highest price."""
    shortfall = balanced.capacity(float(sums.load.sum())) - sums.load
    if balanced.spare:
        is_dearest = np.append(box.prices[:-1] == box.prices[:-1].max(), False)
        shortfall[is_dearest] = shortfall[is_dearest].clip(max=0)
    return shortfall


def _adjusted(
    balanced: Balanced, box: Box, sums: RowSums, shortfall: Floats, windows: Floats
) -> Floats:
    """Move each price by at most its window, then shift all so that the dummy's is 0."""
    arcs = np.abs(shortfall)
    arcs[:-1] *= _ARCS_PER_ROW
    most = np.append(windows[:-1], 0 if balanced.moves_all else np.median(windows[:-1]))
    prices = box.prices + np.sign(shortfall) * np.minimum(sums.regret_within(arcs, box), most)
    if balanced.spare:
        prices[:-1] = prices[:-1].clip(max=box.prices[:-1].max())
    return np.asarray(prices - prices[-1])


def _listed_bound(balanced: Balanced, box: Box, sums: RowSums) -> float:
    return balanced.bound(box.prices, float(sums.load.sum()), sums.gain)
