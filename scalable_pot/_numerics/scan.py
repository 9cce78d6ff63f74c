"""The scan kernel: each row's cheapest columns at given prices, without the cost matrix.

A tile holds float32 *lower bounds* on the reduced costs C[i, j] - g[j], laid out as
columns x rows so that every inner loop is element-wise. The bounds only filter: each pair that is
kept is recomputed in float64.
"""

from typing import NamedTuple

import numpy as np

from scalable_pot._numerics.hashing import mix
from scalable_pot._numerics.jit import kernel, vector_kernel
from scalable_pot._types import Array, Floats, Ints

EUCLIDEAN, SQEUCLIDEAN, CITYBLOCK, PRODUCT, STORED = range(5)

_TILE = 128  # rows
_ROUND_OFF = 2.0**-23
_UNDERFLOW = 1e-30  # covers what float32 loses on tiny values
_LARGEST = 1e15  # clipping a coordinate here only shortens distances, and its square is finite


class Columns(NamedTuple):
    """The positives as the kernel reads them."""

    kind: int
    exact: Floats  # m x d
    centre: Floats  # d; the filter works on (x - centre) * shrink, where float32 loses least
    shrink: float


class Shortlist(NamedTuple):
    """Some columns for each row, in compressed sparse row form. The best is always among them."""

    start: Ints
    column: Ints
    cost: Floats
    floor: Floats  # per row: no column left out has a reduced cost below this


@vector_kernel
def pair_cost(kind: int, rows: Floats, i: int, columns: Floats, j: int) -> float:
    if kind == STORED:
        return float(rows[i, j])
    total = 0.0
    if kind == PRODUCT:
        for k in range(rows.shape[1]):
            total += rows[i, k] * columns[j, k]
    elif kind == CITYBLOCK:
        for k in range(rows.shape[1]):
            total += abs(rows[i, k] - columns[j, k])
    else:
        for k in range(rows.shape[1]):
            total += (rows[i, k] - columns[j, k]) ** 2
    return np.sqrt(total) if kind == EUCLIDEAN else total


@vector_kernel
def _narrow_points(points: Floats, columns: Columns, out: Array, term: Array) -> None:
    """Write float32 points, and each one's own term of the bound, less its worst round-off."""
    kind, _, centre, shrink = columns
    error = (points.shape[1] + 8) * _ROUND_OFF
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
def _fill_cityblock(y: Array, x: Array, tile: Array) -> None:
    by_feature = np.ascontiguousarray(x.T)
    tile[:] = 0
    for j in range(len(y)):
        for k in range(y.shape[1]):
            coordinate = y[j, k]
            for i in range(tile.shape[1]):
                tile[j, i] += abs(by_feature[k, i] - coordinate)


@vector_kernel
def _fill_stored(costs: Floats, shrink: float, tile: Array) -> None:
    for panel in range(0, len(tile), 16):  # a cache line of each row at a time
        for i in range(len(costs)):
            for j in range(panel, min(panel + 16, len(tile))):
                cost = min(costs[i, j] * shrink, 1e37)
                tile[j, i] = cost - 2 * _ROUND_OFF * abs(cost)


@vector_kernel
def _reduce(
    root: bool, tile: Array, x_term: Array, y_term: Array, g: Array, low: Array, lowest: Ints
) -> None:
    """Turn a tile into bounds on reduced costs, and find each row's lowest."""
    low[:] = np.inf
    for j in range(len(tile)):
        column_term, price, index = y_term[j], g[j], np.int32(j)
        for i in range(tile.shape[1]):
            bound = tile[j, i] + x_term[i] + column_term
            if root:
                bound = np.sqrt(max(bound, np.float32(0)))
            bound -= price
            tile[j, i] = bound
            best, best_index = low[i], lowest[i]
            lowest[i] = index if bound < best else best_index
            low[i] = bound if bound < best else best


@vector_kernel
def _sift(tile: Array, limit: Array, beyond: Array, found: Ints, count: Ints) -> None:
    """List each row's columns up to its limit, and find its lowest bound beyond that."""
    beyond[:] = np.inf
    count[:] = 0
    hit = np.empty(tile.shape[1], np.uint8)
    hits_by_eight = hit.view(np.uint64)
    for j in range(len(tile)):
        any_hit = False
        for i in range(tile.shape[1]):
            bound, nearest = tile[j, i], beyond[i]
            inside = bound <= limit[i]
            beyond[i] = bound if (bound < nearest) & ~inside else nearest
            hit[i] = inside
            any_hit |= inside
        if any_hit:
            for group in range(len(hits_by_eight)):
                if hits_by_eight[group]:
                    for i in range(8 * group, 8 * group + 8):
                        found[i, count[i]] = j
                        count[i] += hit[i]


@kernel
def _thin(regret: Floats, candidates: Ints, room: int, salt: np.uint64) -> None:
    """Move `room` candidates to the front, at random but in favour of small regrets.

    Keeping just the cheapest would give all rows of a near-tie the same few columns, and leave the
    other columns with nothing to choose from.
    """
    typical = regret.mean() + 1e-300
    for k in range(len(candidates)):
        luck = mix(mix(salt, np.uint64(candidates[k])), salt) / 2.0**64
        regret[k] = (regret[k] / typical + 1e-4) * luck
    threshold = np.partition(regret, room - 1)[room - 1]
    kept = 0
    for k in range(len(candidates)):
        if regret[k] <= threshold:
            candidates[kept], candidates[k] = candidates[k], candidates[kept]
            kept += 1


@kernel
def scan(
    rows: Floats, columns: Columns, prices: Floats, window: float, room: Ints, salt: np.uint64
) -> Shortlist:
    """For each row i, its best column and those within `window` of its best choice.

    The dummy, at a reduced cost of 0, counts as a choice but is not listed. A row with more than
    `room[i]` other such columns keeps a sample of them.
    """
    kind, exact, _, shrink = columns
    n, (m, d) = len(rows), exact.shape
    unit = shrink**2 if kind in (SQEUCLIDEAN, PRODUCT) else shrink
    g = (prices * unit + 4 * _ROUND_OFF * np.abs(prices * unit)).astype(np.float32)
    y, y_term = np.empty((m, d), np.float32), np.zeros(m, np.float32)
    x, x_term = np.zeros((_TILE, d), np.float32), np.zeros(_TILE, np.float32)
    if kind != STORED:
        _narrow_points(exact, columns, y, y_term)
    if kind in (EUCLIDEAN, SQEUCLIDEAN):
        y *= np.float32(-2)

    tile = np.zeros((m, _TILE), np.float32)
    low, limit = np.empty(_TILE, np.float32), np.empty(_TILE, np.float32)
    lowest, count = np.zeros(_TILE, np.int32), np.empty(_TILE, np.int32)
    found, regret = np.empty((_TILE, m + 1), np.int32), np.empty(m)
    lowest_cost = np.empty(_TILE)
    start, floor = np.zeros(n + 1, np.int64), np.empty(n)
    most = n + np.minimum(room, m).sum()  # pages that stay untouched take no memory
    column, cost = np.empty(most, np.int32), np.empty(most)

    size = 0
    for first in range(0, n, _TILE):
        batch = rows[first : first + _TILE]
        if kind == STORED:
            _fill_stored(batch, shrink, tile)
        else:
            _narrow_points(batch, columns, x, x_term)
            if kind == CITYBLOCK:
                _fill_cityblock(y, x, tile)
            else:
                np.dot(y, x.T, tile)
        _reduce(kind == EUCLIDEAN, tile, x_term, y_term, g, low, lowest)
        limit[:] = -np.inf
        for i in range(len(batch)):
            lowest_cost[i] = pair_cost(kind, batch, i, exact, lowest[i])
            best = lowest_cost[i] - prices[lowest[i]]
            reach = max(best, min(best, 0.0) + window) * unit
            limit[i] = reach + _ROUND_OFF * abs(reach)
        _sift(tile, limit, low, found, count)

        for i in range(len(batch)):
            row = first + i
            best_column, best_cost = lowest[i], lowest_cost[i]
            best = best_cost - prices[best_column]
            for k in range(count[i]):
                j = found[i, k]
                if j != lowest[i] and tile[j, i] < best * unit:
                    candidate = pair_cost(kind, batch, i, exact, j)
                    if candidate - prices[j] < best:
                        best_column, best_cost, best = j, candidate, candidate - prices[j]
            column[size], cost[size] = best_column, best_cost
            size += 1

            reach, left_out, others = min(best, 0.0) + window, low[i] / unit, 0
            for k in range(count[i]):
                j = found[i, k]
                if j == best_column:
                    continue
                bound = tile[j, i] / unit
                if bound > reach:
                    left_out = min(left_out, bound)
                else:
                    found[i, others], regret[others] = j, max(bound - best, 0.0)
                    others += 1
            if others > room[row]:
                if room[row]:
                    _thin(regret[:others], found[i, :others], room[row], mix(salt, np.uint64(row)))
                for k in range(room[row], others):
                    left_out = min(left_out, tile[found[i, k], i] / unit)
                others = room[row]
            for k in range(others):
                j = found[i, k]
                column[size], cost[size] = j, pair_cost(kind, batch, i, exact, j)
                size += 1
            start[row + 1] = size
            floor[row] = max(best, left_out - _ROUND_OFF * min(abs(left_out), 1e300))
    return Shortlist(start, column[:size].copy(), cost[:size].copy(), floor)


@kernel
def pair_costs(rows: Floats, columns: Columns, row: Ints, column: Ints) -> Floats:
    """C[row[k], column[k]] for each k."""
    costs = np.empty(len(row))
    for k in range(len(row)):
        costs[k] = pair_cost(columns.kind, rows, row[k], columns.exact, column[k])
    return costs


@kernel
def dense_costs(rows: Floats, columns: Columns) -> Floats:
    """Every `pair_cost`, a feature at a time, which vectorises over the columns."""
    if columns.kind == STORED:
        return rows.copy()
    by_feature = np.ascontiguousarray(columns.exact.T)
    costs = np.zeros((len(rows), len(columns.exact)))
    for i in range(len(rows)):
        totals = costs[i]
        for k in range(len(by_feature)):
            x, y = rows[i, k], by_feature[k]
            if columns.kind == PRODUCT:
                for j in range(len(y)):
                    totals[j] += x * y[j]
            elif columns.kind == CITYBLOCK:
                for j in range(len(y)):
                    totals[j] += abs(x - y[j])
            else:
                for j in range(len(y)):
                    totals[j] += (x - y[j]) ** 2
    if columns.kind == EUCLIDEAN:
        np.sqrt(costs, costs)
    return costs
