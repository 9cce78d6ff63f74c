"""Float32 *lower bounds* on the reduced costs C[i, j] - g[j], for a few rows at a time.

A tile is laid out as columns x rows, so that every inner loop is element-wise. One pass over it
takes each row's lowest bound in each band of columns, and only promising bands are read again.
"""

import math
from typing import NamedTuple, cast

import numpy as np

from scalable_pot._costs.pairs import (
    CITYBLOCK,
    EUCLIDEAN,
    PRODUCT,
    SQEUCLIDEAN,
    STORED,
    Columns,
)
from scalable_pot._numerics.jit import kernel, vector_kernel
from scalable_pot._types import Array, Floats, Ints

ROWS, BAND = 128, 8
ROUND_OFF = 2.0**-23
_PANEL = 1024  # columns; what is multiplied at once, to be still in the cache for its bands
_ZERO, _INFINITY = cast(tuple[float, float], np.array([0, np.inf], np.float32))  # no float64
_UNDERFLOW = 1e-30  # covers what float32 loses on tiny values
_LARGEST = 1e15  # clipping a coordinate here only shortens distances, and its square is finite


class Tile(NamedTuple):
    """Rows are x and columns y. See `bound` for how the terms make a bound."""

    unit: float  # bounds are in costs times this
    root: bool
    x: Array
    x_term: Array
    y: Array
    y_term: Array
    g: Array
    entries: Array
    lows: Array  # bands x rows


@kernel
def new_tile(columns: Columns, prices: Floats) -> Tile:
    kind, exact, _, shrink = columns
    (m, d), bands = exact.shape, -(-len(exact) // BAND)
    unit = shrink**2 if kind in (SQEUCLIDEAN, PRODUCT) else shrink
    x, x_term = np.zeros((ROWS, d), np.float32), np.zeros(ROWS, np.float32)
    y, y_term = np.zeros((bands * BAND, d), np.float32), np.zeros(bands * BAND, np.float32)
    g = np.full(len(y), -np.inf, np.float32)  # no row wants the padding
    g[:m] = prices * unit + 4 * ROUND_OFF * np.abs(prices * unit) + _UNDERFLOW
    if kind != STORED:
        _narrow_points(exact, columns, y, y_term)
    if kind in (EUCLIDEAN, SQEUCLIDEAN):
        y *= np.float32(-2)
    entries, lows = np.zeros((len(y), ROWS), np.float32), np.empty((bands, ROWS), np.float32)
    return Tile(unit, kind == EUCLIDEAN, x, x_term, y, y_term, g, entries, lows)


@kernel
def fill(tile: Tile, rows: Floats, columns: Columns) -> None:
    _, root, x, x_term, y, y_term, g, entries, lows = tile
    if columns.kind == STORED:
        _fill_stored(rows, columns.shrink, entries[: rows.shape[1]])
    else:
        _narrow_points(rows, columns, x, x_term)
    for j in range(0, len(y), _PANEL):
        panel = entries[j : j + _PANEL]
        if columns.kind == CITYBLOCK:
            _fill_cityblock(y[j : j + _PANEL], x, panel)
        elif columns.kind != STORED:
            np.dot(y[j : j + _PANEL], x.T, panel)
        _band_lows(root, panel, x_term, y_term[j:], g[j:], lows[j // BAND :])


@vector_kernel
def bound(tile: Tile, i: int, j: int) -> float:
    return _bound(tile.root, tile.entries[j, i], tile.x_term[i], tile.y_term[j], tile.g[j])


@vector_kernel
def lowest_columns(tile: Tile, m: int) -> Ints:
    """Each row's column of lowest bound."""
    lows, low, lowest = tile.lows, np.full(ROWS, np.inf, np.float32), np.zeros(ROWS, np.int32)
    for band in range(len(lows)):
        for i in range(ROWS):
            here, least, first = lows[band, i], low[i], lowest[i]
            lowest[i] = np.int32(band * BAND) if here < least else first
            low[i] = here if here < least else least
    for i in range(ROWS):
        least, best = np.inf, lowest[i]
        for j in range(best, min(best + BAND, m)):
            here = bound(tile, i, j)
            least, best = (here, j) if here < least else (least, best)
        lowest[i] = best
    return lowest


@vector_kernel
def sift(lows: Array, limit: Array, bands: Ints) -> tuple[Ints, Array]:
    """Write the `bands` that reach each row's limit. Gives their count, and the others' lowest."""
    count, beyond = np.zeros(ROWS, np.int32), np.full(ROWS, np.inf, np.float32)
    hit = np.empty(ROWS, np.uint8)
    hits_by_eight = hit.view(np.uint64)
    for band in range(len(lows)):
        for i in range(ROWS):
            low, nearest = lows[band, i], beyond[i]
            inside = low <= limit[i]
            beyond[i] = low if (low < nearest) & ~inside else nearest
            hit[i] = inside
        for group in range(len(hits_by_eight)):
            if hits_by_eight[group]:
                for i in range(8 * group, 8 * group + 8):
                    bands[i, count[i]] = band
                    count[i] += hit[i]
    return count, beyond


@vector_kernel
def _bound(root: bool, entry: float, row_term: float, column_term: float, price: float) -> float:
    cost = entry + row_term + column_term
    return (math.sqrt(max(cost, _ZERO)) if root else cost) - price


@vector_kernel
def _band_lows(
    root: bool, panel: Array, x_term: Array, y_term: Array, g: Array, lows: Array
) -> None:
    """Each row's lowest bound in each band of columns."""
    for band in range(len(panel) // BAND):
        first = band * BAND
        entries, terms, prices = panel[first:], y_term[first:], g[first:]
        low = lows[band]
        for i in range(ROWS):
            least = _INFINITY
            for k in range(BAND):
                here = _bound(root, entries[k, i], x_term[i], terms[k], prices[k])
                least = here if here < least else least
            low[i] = least


@vector_kernel
def _narrow_points(points: Floats, columns: Columns, out: Array, term: Array) -> None:
    """Write float32 points, and each one's own term of the bound, less its worst round-off."""
    kind, _, centre, shrink = columns
    error = (points.shape[1] + 8) * ROUND_OFF
    for i in range(len(points)):
        norm = 0.0
        if kind == CITYBLOCK:
            for k in range(points.shape[1]):
                norm += abs(points[i, k] - centre[k]) * shrink
        else:
            for k in range(points.shape[1]):
                norm += min(abs(points[i, k] - centre[k]) * shrink, _LARGEST) ** 2
        for k in range(points.shape[1]):
            out[i, k] = min(max((points[i, k] - centre[k]) * shrink, -_LARGEST), _LARGEST)
        is_squared_distance = kind in (EUCLIDEAN, SQEUCLIDEAN)
        term[i] = (is_squared_distance - error) * min(norm, 1e37) - _UNDERFLOW


@vector_kernel
def _fill_cityblock(y: Array, x: Array, panel: Array) -> None:
    by_feature = np.ascontiguousarray(x.T)
    panel[:] = 0
    for j in range(len(y)):
        for k in range(y.shape[1]):
            coordinate = y[j, k]
            for i in range(panel.shape[1]):
                panel[j, i] += abs(by_feature[k, i] - coordinate)


@vector_kernel
def _fill_stored(costs: Floats, shrink: float, panel: Array) -> None:
    for first in range(0, len(panel), 16):  # a cache line of each row at a time
        for i in range(len(costs)):
            for j in range(first, min(first + 16, len(panel))):
                cost = min(costs[i, j] * shrink, 1e37)
                panel[j, i] = cost - 2 * ROUND_OFF * abs(cost)
