"""The scan kernel: each row's cheapest columns at given prices, without the cost matrix.

The float32 bounds of a tile only filter. Each pair that is kept is recomputed in float64.
"""

import numpy as np

from scalable_pot._costs import tiles
from scalable_pot._costs.base import Costs, Shortlist
from scalable_pot._costs.pairs import Columns, pair_cost
from scalable_pot._costs.tiles import BAND, ROUND_OFF, ROWS, Tile
from scalable_pot._numerics.hashing import mix
from scalable_pot._numerics.jit import kernel, vector_kernel
from scalable_pot._types import Floats, Ints

__all__ = ["Shortlist", "scan", "scan_tiles"]


def scan(
    rows: Floats, costs: Costs, prices: Floats, window: float, room: Ints, salt: np.uint64
) -> Shortlist:
    return costs.shortlist(rows, prices, window, room, int(salt))


@kernel
def scan_tiles(
    rows: Floats, columns: Columns, prices: Floats, window: float, room: Ints, salt: np.uint64
) -> Shortlist:
    """For each row i, its best column and those within `window` of its best choice.

    The dummy, at a reduced cost of 0, counts as a choice but is not listed. A row with more than
    `room[i]` other such columns keeps a sample of them.
    """
    kind, exact, _, _ = columns
    n, m, tile = len(rows), len(exact), tiles.new_tile(columns, prices)
    limit, guess_cost = np.empty(ROWS, np.float32), np.empty(ROWS)
    bands = np.empty((ROWS, len(tile.lows) + 1), np.int32)
    near, bounds = np.empty(m + 1, np.int32), np.empty(m + 1)
    start, floor = np.zeros(n + 1, np.int64), np.empty(n)
    most = n + np.minimum(room, m).sum()  # pages that stay untouched take no memory
    column, cost = np.empty(most, np.int32), np.empty(most)

    for first in range(0, n, ROWS):
        batch = rows[first : first + ROWS]
        tiles.fill(tile, batch, columns)
        guess = tiles.lowest_columns(tile, m)
        limit[:] = -np.inf
        for i in range(len(batch)):
            guess_cost[i] = pair_cost(kind, batch, i, exact, guess[i])
            best = guess_cost[i] - prices[guess[i]]
            reach = max(best, min(best, 0.0) + window) * tile.unit
            limit[i] = reach + ROUND_OFF * abs(reach)
        count, beyond = tiles.sift(tile.lows, limit, bands)

        for i in range(len(batch)):
            row, size = first + i, start[first + i]
            hits, left_out = _open(tile, i, bands[i, : count[i]], m, limit[i], near, bounds)
            column[size], cost[size] = guess[i], guess_cost[i]
            best = guess_cost[i] - prices[guess[i]]
            for k in range(hits):
                if near[k] != guess[i] and bounds[k] < best:
                    rival = pair_cost(kind, batch, i, exact, near[k])
                    if rival - prices[near[k]] < best:
                        column[size], cost[size], best = near[k], rival, rival - prices[near[k]]

            others = 0
            for k in range(hits):
                if near[k] != column[size] and bounds[k] > min(best, 0.0) + window:
                    left_out = min(left_out, bounds[k])
                elif near[k] != column[size]:
                    near[others], bounds[others] = near[k], bounds[k]
                    others += 1
            if others > room[row]:
                luck = mix(salt, np.uint64(row))
                dropped = _thin(near[:others], bounds[:others], best, room[row], luck)
                others, left_out = room[row], min(left_out, dropped)
            for k in range(others):
                column[size + 1 + k] = near[k]
                cost[size + 1 + k] = pair_cost(kind, batch, i, exact, near[k])

            start[row + 1], left_out = size + 1 + others, min(left_out, beyond[i] / tile.unit)
            floor[row] = max(best, left_out - ROUND_OFF * min(abs(left_out), 1e300))
    return Shortlist(start, column[: start[n]].copy(), cost[: start[n]].copy(), floor)


@vector_kernel
def _open(
    tile: Tile, i: int, bands: Ints, m: int, limit: float, near: Ints, bounds: Floats
) -> tuple[int, float]:
    """Write the columns of these bands that reach the limit, and their bounds as costs.

    Gives their count, and the lowest bound of the others.
    """
    hits, beyond, to_cost = 0, np.inf, 1 / tile.unit
    for band in bands:
        for j in range(band * BAND, min((band + 1) * BAND, m)):
            bound = tiles.bound(tile, i, j)
            near[hits], bounds[hits] = j, bound * to_cost
            hits += bound <= limit
            beyond = bound if (bound > limit) & (bound < beyond) else beyond
    return hits, beyond * to_cost


@kernel
def _thin(near: Ints, bounds: Floats, best: float, room: int, salt: np.uint64) -> float:
    """Move `room` columns to the front, at random but in favour of small regrets.

    Keeping just the cheapest would give all rows of a near-tie the same few columns, and leave the
    other columns with nothing to choose from. Gives the lowest bound of those that are dropped.
    """
    if not room:
        return float(bounds.min())
    draws = np.maximum(bounds - best, 0.0)
    scale = 1 / (draws.mean() + 1e-300)
    for k in range(len(near)):
        luck = (mix(mix(salt, np.uint64(near[k])), salt) >> np.uint64(11)) / 2.0**53
        draws[k] = (draws[k] * scale + 1e-4) * luck
    threshold = np.partition(draws, room - 1)[room - 1]
    kept, dropped = 0, np.inf
    for k in range(len(near)):
        if draws[k] <= threshold and kept < room:
            near[kept] = near[k]
            kept += 1
        else:
            dropped = min(dropped, bounds[k])
    return dropped
