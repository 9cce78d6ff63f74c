"""Float32 *lower bounds* on the reduced costs C[i, j] - h[j], for a vector of rows at a time.

Columns are taken in bands of six, whose sums stay in registers until each row's lowest is known.
The price rides in the sum, so that only a band's lowest needs more work. Under a root it rides as
a square: the sum is f = |x - y|^2 - p^2, where p >= 0 is the price but for an offset, and the
reduced cost sqrt(f + p^2) - p falls with p where f > 0 and rises with p where f < 0. So a band's
highest and lowest p bound all of it with one root, and sorting by price keeps that bound close.

Bounds are in units that bring the columns' spread to about 1. Each allows for all round-off but a
few units in its own last place.
"""

import math
from typing import NamedTuple

import numpy as np

from scalable_pot._costs.formulas import (
    AbsoluteDifferences,
    Formula,
    Products,
    SquaredDifferences,
    add_term,
    size,
)
from scalable_pot._numerics.jit import step
from scalable_pot._numerics.simd import (
    LANES,
    Vector,
    empty_vectors,
    lesser,
    load,
    spread,
    store,
    where,
)
from scalable_pot._types import Array, Floats, Ints

BAND = 6
ROUND_OFF = 2.0**-23
_UNDERFLOW = 1e-30  # covers what float32 loses on tiny values
_LARGEST = 1e15  # clipping a coordinate here only shortens distances, and its square is finite
_HUGE = 1e37
_FEW_FEATURES = 4  # up to here, adding up a sum again is quicker than storing them all
_ZERO = np.float32(0)


class TileFrame(NamedTuple):
    """Tiles work on (x - centre) * shrink, where float32 loses least."""

    centre: Floats
    shrink: float
    unit: float  # bounds are in costs times this
    error: float  # the worst round-off of a sum, as a share of the sizes of its parts
    own_share: float  # a point adds its size times this to each of its sums
    largest_size: float  # a point beyond this has no bound

    @staticmethod
    def of(formula: Formula, points: Floats) -> "TileFrame":
        # Medians, so that one far point does not cost the others their precision.
        some, d = points[:: len(points) // 128 + 1], points.shape[1]
        is_product = isinstance(formula, Products)
        centre = np.zeros(d) if is_product else np.median(some, axis=0)
        shrink = _inverse_size(np.abs(some - centre).max(axis=1))
        is_linear = formula.root or isinstance(formula, AbsoluteDifferences)
        error = (d + 12) * ROUND_OFF / (1 - (d + 12) * ROUND_OFF)
        own_share = isinstance(formula, SquaredDifferences) - error
        largest_size = _LARGEST**2 / 2 if is_product else np.inf  # clipping can raise a product
        unit = shrink if is_linear else shrink**2
        return TileFrame(centre, shrink, unit, error, own_share, largest_size)

    def narrow(self, formula: Formula, points: Floats) -> tuple[Array, Floats]:
        """The columns' points as a tile multiplies by them, and each one's own part of a sum."""
        y = np.clip((points - self.centre) * self.shrink, -_LARGEST, _LARGEST)
        sizes = size(formula, y).sum(axis=1)
        own = np.where(sizes > self.largest_size, -np.inf, self.own_share * sizes - _UNDERFLOW)
        return (-2 * y if isinstance(formula, SquaredDifferences) else y).astype(np.float32), own


class Tile(NamedTuple):
    """The columns by price, the last repeated to fill its band, and space for some rows."""

    column: Ints
    y: Array
    y_term: Array  # what each sum starts from
    squared: Array  # p^2, under a root
    price: Array  # what is subtracted from a column's root
    bands: Array  # under a root, each band's lowest p, highest p and highest offset
    x: Array  # features x rows, and then the rows' own parts of their sums
    sums: Array  # columns x rows
    lows: Array  # bands x rows

    @staticmethod
    def of(formula: Formula, frame: TileFrame, y: Array, own: Floats, prices: Floats) -> "Tile":
        order = np.argsort(prices, kind="stable")
        order = np.append(order, np.repeat(order[-1], -len(order) % BAND))
        with np.errstate(over="ignore"):  # to an infinite price, and a bound of minus infinity
            prices = np.maximum(prices[order] * frame.unit, -_HUGE) + _UNDERFLOW
            p = _carried(prices, y.shape[1])
            offset = prices - p + 4 * ROUND_OFF * (np.abs(prices) + p)
            by_band = p[::BAND], p[BAND - 1 :: BAND], offset.reshape(-1, BAND).max(axis=1)
            bands = np.column_stack(by_band)
            bands[:, 2] += 4 * ROUND_OFF * bands[:, 1]
            riding = p**2 if formula.root else prices
            y_term = own[order] - (riding + frame.error * np.abs(riding))
            terms = [each.astype(np.float32) for each in (y_term, p**2, p + offset, bands)]
        space = map(empty_vectors, (y.shape[1] + 1, len(order), len(bands)))
        return Tile(order, y[order], *terms, *space)


def _carried(prices: Floats, d: int) -> Floats:
    """The part p of each sorted price. Its square must not swamp the squared distances."""
    offset = max(prices[len(prices) // 16] - 2 * math.sqrt(d), 0.0)
    return np.clip(prices - min(offset, _HUGE), 0, _LARGEST).astype(np.float32).astype(np.float64)


def _inverse_size(sizes: Floats) -> float:
    """A power of two that brings a typical size to about 1."""
    sizes = sizes[sizes > 0]
    return float(2.0 ** -np.clip(np.frexp(np.median(sizes))[1], -500, 500)) if len(sizes) else 1.0


@step
def place_rows(formula: Formula, frame: TileFrame, tile: Tile, rows: Array, first: int) -> None:
    """Take in a vector of rows. Lanes past the last row repeat it."""
    d, last, total = rows.shape[1], len(rows) - 1, spread(0.0)
    for start in range(0, d, 16):  # a cache line of each row at a time
        for i in range(LANES):
            row = min(first + i, last)
            for k in range(np.uint64(start), np.uint64(min(start + 16, d))):
                tile.x[k, i] = (rows[row, k] - frame.centre[k]) * frame.shrink
    for k in range(d):
        x = lesser(load(tile.x, k), spread(_LARGEST))
        x = where(x < -_LARGEST, -_LARGEST, x)
        store(tile.x, k, x)
        total = total + size(formula, x)
    store(tile.x, d, where(total <= frame.largest_size, total * frame.own_share, -np.inf))


@step
def fill(formula: Formula, tile: Tile) -> Vector:
    """Write the sums and each band's lowest bound. Gives each row's band of lowest bound."""
    x, y, y_term, d = tile.x, tile.y, tile.y_term, tile.y.shape[1]
    lowest, lowest_band = spread(np.inf), spread(0.0)
    for band in range(len(tile.lows)):
        j = band * BAND
        s0, s1, s2 = spread(y_term[j]), spread(y_term[j + 1]), spread(y_term[j + 2])
        s3, s4, s5 = spread(y_term[j + 3]), spread(y_term[j + 4]), spread(y_term[j + 5])
        for k in range(d):
            xk = load(x, k)
            s0 = add_term(formula, s0, xk, y[j, k])
            s1 = add_term(formula, s1, xk, y[j + 1, k])
            s2 = add_term(formula, s2, xk, y[j + 2, k])
            s3 = add_term(formula, s3, xk, y[j + 3, k])
            s4 = add_term(formula, s4, xk, y[j + 4, k])
            s5 = add_term(formula, s5, xk, y[j + 5, k])
        if d > _FEW_FEATURES:
            store(tile.sums, j, s0)
            store(tile.sums, j + 1, s1)
            store(tile.sums, j + 2, s2)
            store(tile.sums, j + 3, s3)
            store(tile.sums, j + 4, s4)
            store(tile.sums, j + 5, s5)
        low = lesser(lesser(lesser(s0, s1), lesser(s2, s3)), lesser(s4, s5)) + load(x, d)
        if formula.root:
            least, most, offset = tile.bands[band, 0], tile.bands[band, 1], tile.bands[band, 2]
            p = where(low < 0.0, least, most)
            square = low + p * p
            low = where(square < 0.0, -most, math.sqrt(square) - p) - offset
        store(tile.lows, band, low)
        lowest_band = where(low < lowest, band, lowest_band)
        lowest = lesser(low, lowest)
    return lowest_band


@step
def recall(formula: Formula, tile: Tile, band: int) -> None:
    """Make a band's sums ready for `bound`, where `fill` has not stored them."""
    d = tile.y.shape[1]
    for place in range(BAND if d <= _FEW_FEATURES else 0):
        j = band * BAND + place
        total = spread(tile.y_term[j])
        for k in range(d):
            total = add_term(formula, total, load(tile.x, k), tile.y[j, k])
        store(tile.sums, place, total)


@step
def bound(formula: Formula, tile: Tile, i: int, band: int, place: int) -> float:
    """For lane i and one of a band's columns."""
    d, j = tile.y.shape[1], band * BAND + place
    total: float = tile.sums[j if d > _FEW_FEATURES else place, i] + tile.x[d, i]
    if formula.root:
        square = total + tile.squared[j]
        total = math.sqrt(square if square > _ZERO else _ZERO) - tile.price[j]
    return total
