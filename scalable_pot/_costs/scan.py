"""The scan kernel: each row's cheapest columns at given prices, without the cost matrix.

The float32 bounds of a tile only filter. Each pair that passes is computed again in float64.
"""

import math
from typing import NamedTuple

import numpy as np

from scalable_pot._costs.formulas import Formula, pair_cost
from scalable_pot._costs.shortlist import ScanRequest, Shortlist, close_list
from scalable_pot._costs.tiles import (
    BAND,
    ROUND_OFF,
    Tile,
    TileFrame,
    bound,
    fill,
    place_rows,
    recall,
)
from scalable_pot._numerics.jit import bare_kernel, step
from scalable_pot._numerics.simd import (
    LANES,
    empty_vectors,
    first_lane,
    lesser,
    load,
    spread,
    store,
    where,
)
from scalable_pot._types import Array, Floats, Ints

_SLACK = 4 * ROUND_OFF  # the relative error that is left in a bound
_INFINITY = np.float32(np.inf)


class Lanes(NamedTuple):
    """What is known of each row of a tile."""

    lowest_band: Array
    guess: Ints  # the tile's column that is likely to be lowest
    cost: Floats  # the guess's
    limit: Array  # no column with a higher bound is a candidate
    beyond: Array  # the lowest bound of the bands that are above the limit
    hits: Ints  # how many bands are not
    bands: Ints  # which they are

    @staticmethod
    def of(tile: Tile) -> "Lanes":
        guess, hits = np.zeros((2, LANES), np.int64)
        bands = np.empty((LANES, len(tile.lows)), np.int32)
        lowest_band, limit, beyond = empty_vectors(3)[:, None]
        return Lanes(lowest_band, guess, np.empty(LANES), limit, beyond, hits, bands)


@bare_kernel
def scan_tiles(
    formula: Formula,
    frame: TileFrame,
    points: Floats,
    tile: Tile,
    lanes: Lanes,
    rows: Array,
    first_row: int,
    request: ScanRequest,
    out: Shortlist,
) -> None:
    """Write the lists of `rows`, which follow the `first_row` that `out` has already."""
    for first in range(0, len(rows), LANES):
        height = min(LANES, len(rows) - first)
        place_rows(formula, frame, tile, rows, first)
        store(lanes.lowest_band, 0, fill(formula, tile))
        for i in range(height):
            lanes.guess[i] = _take_lowest(formula, tile, i, int(lanes.lowest_band[0, i]))
        store(lanes.limit, 0, spread(-np.inf))
        for i in range(height):
            j = tile.column[lanes.guess[i]]
            lanes.cost[i] = cost = pair_cost(formula, rows, first + i, points, j)
            threshold = lesser(cost - request.bottoms[j], request.stay[first_row + first + i])
            reach = _reach(cost - request.ceilings[j], threshold)
            lanes.limit[0, i] = _as_bound(reach, frame)
        _sift(tile, lanes)

        for i in range(height):
            row, j, cost = first_row + first + i, tile.column[lanes.guess[i]], lanes.cost[i]
            end, beyond, unlisted = out.start[row] + 1, lanes.beyond[0, i], np.inf
            out.column[end - 1], out.cost[end - 1] = j, cost
            lowest = cost - request.ceilings[j]
            threshold = lesser(cost - request.bottoms[j], request.stay[row])
            reach = _reach(lowest, threshold)
            for hit in range(lanes.hits[i]):
                band = lanes.bands[i, hit]
                near, beyond = _open(formula, tile, i, band, _as_bound(reach, frame), beyond)
                while near:
                    k = band * BAND + first_lane(near)
                    near &= near - np.uint64(1)
                    if k == lanes.guess[i] or k >= len(points):
                        continue
                    j = tile.column[k]
                    cost = pair_cost(formula, rows, first + i, points, j)
                    if cost - request.ceilings[j] > reach:
                        unlisted = lesser(unlisted, cost - request.ceilings[j])
                        continue
                    out.column[end], out.cost[end] = j, cost
                    end += 1
                    lowest = lesser(lowest, cost - request.ceilings[j])
                    threshold = lesser(threshold, cost - request.bottoms[j])
                    reach = _reach(lowest, threshold)
            unlisted = max(lesser(unlisted, _as_cost(beyond, frame)), reach)
            out.start[row + 1], out.unlisted[row] = end, unlisted
            if end > out.start[row] + 1:
                close_list(out, row, end, unlisted, request)


@step
def _reach(lowest: float, threshold: float) -> float:
    """The highest reduced cost of a candidate."""
    return lowest if lowest > threshold else threshold


@step
def _as_bound(cost: float, frame: TileFrame) -> np.float32:
    """Rounded up: a column whose bound is above this costs more."""
    return np.float32((cost + _SLACK * abs(cost)) * frame.unit)


@step
def _as_cost(low: float, frame: TileFrame) -> float:
    """Rounded down: no column with this bound costs less."""
    return low * (1 - math.copysign(_SLACK, low)) / frame.unit


@step
def _take_lowest(formula: Formula, tile: Tile, i: int, band: int) -> int:
    """A band's column of lowest bound. The band's low is left to stand for its other columns."""
    least = second = _INFINITY
    lowest = band * BAND
    recall(formula, tile, band)
    for k in range(BAND):
        here = bound(formula, tile, i, band, k)
        lowest = band * BAND + k if here < least else lowest
        second = lesser(second, here if here > least else least)
        least = lesser(here, least)
    tile.lows[band, i] = second
    return lowest


@step
def _open(
    formula: Formula, tile: Tile, i: int, band: int, limit: np.float32, beyond: float
) -> tuple[np.uint64, float]:
    """A bit for each of a band's columns that reaches the limit, and `beyond` with the others."""
    near = np.uint64(0)
    recall(formula, tile, band)
    for k in range(BAND):
        here = bound(formula, tile, i, band, k)
        near |= np.uint64(here <= limit) << np.uint64(k)
        beyond = lesser(beyond, here if here > limit else _INFINITY)
    return near, beyond


@step
def _sift(tile: Tile, lanes: Lanes) -> None:
    """Find the bands that reach each row's limit."""
    limit, beyond = load(lanes.limit, 0), spread(np.inf)
    for i in range(LANES):
        lanes.hits[i] = 0
    for band in range(len(tile.lows)):
        low = load(tile.lows, band)
        inside = low <= limit
        beyond = where(inside, beyond, lesser(low, beyond))
        while inside:
            i = first_lane(inside)
            lanes.bands[i, lanes.hits[i]] = band
            lanes.hits[i] += 1
            inside &= inside - np.uint64(1)
    store(lanes.beyond, 0, beyond)
