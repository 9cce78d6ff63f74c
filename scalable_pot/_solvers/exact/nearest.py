"""A start for short lists, from each positive's nearest rows.

Where few rows move, a sample holds next to none of them, and its prices teach little. But a price
is then about the cost of its column's few nearest rows. So a sample's nearest rows, which are
farther, give each price a ceiling. One scan lists every pair below those ceilings, and the nearest
rows that it finds give the prices to start from.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from scalable_pot._costs import Costs
from scalable_pot._numerics.jit import kernel
from scalable_pot._solvers.exact.core import Box
from scalable_pot._solvers.exact.levels import Level, ProblemLevels
from scalable_pot._solvers.exact.listing import Listing, WeightedRows
from scalable_pot._solvers.exact.step import SolverState
from scalable_pot._types import Floats, Ints

_MOST_ROWS_PER_COLUMN, _MOST_MOVED = 24, 0.05  # of a short list
_SAMPLE_PER_COLUMN, _SAMPLE_SHARES = 16, (1 / 32, 1 / 8)
_FEWEST_SAMPLED, _FEWEST_LISTED = 5, 8  # rows below each ceiling, and in each column's box
_SURPLUS = 2.0  # times its capacity, that a column should find there
_CROWDING = 8  # times the mean, that a row's list may be long
_MOST_MISSING = 0.1  # of the capacity, that the nearest rows may leave unfilled
_NO_CEILING = 1e200


class NearestRows(NamedTuple):
    """For each column its cheapest rows, in order. Empty places have an infinite cost."""

    cost: Floats  # columns x depth
    row: Ints
    weight: Floats

    @staticmethod
    def empty(m: int, depth: int) -> "NearestRows":
        shape = m, depth
        return NearestRows(np.full(shape, np.inf), np.zeros(shape, np.int64), np.zeros(shape))

    @staticmethod
    def of_rows(
        rows: WeightedRows, costs: Costs, depth: int, own: Floats | None = None
    ) -> "NearestRows":
        """With each row's `own` cost added. A row that is near very many columns lists some.

        Each batch of rows is as large as all before it, whose nearest set its ceilings. So it adds
        about `depth` pairs for each column, and the scan passes over the rest.
        """
        (number, values), n, m = rows.part, len(rows.part.index), len(costs)
        weight = np.ones(n) if rows.weight is None else rows.weight
        own = np.zeros(n) if own is None else own
        nearest, seen = NearestRows.empty(m, depth), 0
        order = np.random.default_rng(0).permutation(n)
        while seen < n:
            batch = order[seen : max(2 * seen, depth)]
            room = 4 * depth * m // max(seen, 1) + 16  # well above what an average row needs
            ceilings, stay = nearest.cost[:, -1].clip(max=_NO_CEILING), -own[batch]
            listed = costs.shortlist(values[batch], ceilings, 0, room, seen, fall=np.inf, stay=stay)
            cost = listed.cost + np.repeat(own[batch], np.diff(listed.start))
            _insert(*nearest, *listed[:2], cost, number[batch].astype(np.int64), weight[batch])
            seen += len(batch)
        return nearest

    @staticmethod
    def of_listing(listing: Listing, m: int, depth: int) -> "NearestRows":
        nearest = NearestRows.empty(m, depth)
        number = listing.first_row + np.arange(len(listing.size))
        _insert(*nearest, *listing.arcs(), number, listing.weights())
        return nearest

    def merge(self, other: "NearestRows") -> "NearestRows":
        merged = NearestRows(self.cost.copy(), self.row.copy(), self.weight.copy())
        column, _ = at = np.nonzero(other.cost < self.cost[:, -1:])
        arcs = np.arange(len(column) + 1), column.astype(np.int32), other.cost[at]
        _insert(*merged, *arcs, other.row[at], other.weight[at])
        return merged

    def shared_out(self, capacity: Floats) -> Floats:
        """The mass that each column gets of each row, if all that list a row share it."""
        _, row = np.unique(self.row, return_inverse=True)
        claim = capacity[:, None] * (self.weight > 0)
        claims = np.bincount(row.ravel(), claim.ravel())[row].reshape(claim.shape)
        return np.divide(self.weight * claim, claims, out=np.zeros(claim.shape), where=claim > 0)

    def prices(
        self, supply: Floats, capacity: Floats, mass: float | None, fewest: int = 1
    ) -> Floats:
        """The least prices at which columns reach `fewest` rows and a `supply` that fills them.

        A price is infinite if the lists are too short to tell. Where only `mass` has to move, no
        price is above the one at which all columns together find that much.
        """
        filled = np.minimum(supply.cumsum(axis=1), capacity[:, None])
        is_full = filled >= capacity[:, None]
        is_full[:, : fewest - 1] = False
        prices = np.where(is_full, self.cost, np.inf).min(axis=1)
        if mass is None:
            return np.asarray(prices)
        order = np.argsort(self.cost, axis=None, kind="stable")
        found = np.diff(filled, prepend=0).ravel()[order].cumsum()
        enough = np.searchsorted(found, mass) + 2 * (fewest - 1)
        highest = self.cost.ravel()[order[enough]] if enough < len(order) else np.inf
        return np.asarray(np.minimum(prices, highest))


def start_short_list(levels: ProblemLevels, typical: float) -> SolverState | None:
    """The loop's first state on all rows, or None if samples serve better."""
    balanced, n, m = levels.balanced, len(levels.rows), len(levels.balanced.columns)
    if balanced.moved > _MOST_MOVED or balanced.moved * n > _MOST_ROWS_PER_COLUMN * m:
        return None
    if (ceilings := _ceilings(levels)) is None:
        return None

    # Prices may turn out anywhere below the ceilings, and a row that is near many lists them all.
    level, arcs_per_row = levels.level(), _FEWEST_SAMPLED * m / (_sample_rate(levels) * n)
    roomy = level.limits._replace(room=level.limits.room + int(_CROWDING * arcs_per_row))
    no_rise, any_fall = np.zeros(m + 1), np.full(m + 1, np.inf)
    listings = replace(level, limits=roomy).listed(np.append(ceilings, 0.0), no_rise, any_fall)
    parts = listings.blocks.map(NearestRows.of_listing, m, _depth(level, 1.0, _FEWEST_LISTED))
    scan = partial(level.runner.fold, "Scanning", parts, NearestRows.merge)
    nearest = level.runner.remember(f"nearest-{listings.scan.name}", scan, NearestRows)

    # A price starts as if its column had its nearest rows to itself. Its window reaches to where
    # the column would be more than full even if it had to share each of them.
    capacity, mass = _demand(level)
    prices = np.minimum(nearest.prices(nearest.weight, capacity, mass), ceilings)
    fair = nearest.shared_out(capacity) / _SURPLUS
    windows = np.minimum(nearest.prices(fair, capacity, mass, _FEWEST_LISTED), ceilings) - prices
    usual = float(np.median(windows[windows > 0])) if windows.any() else typical / 64
    windows = np.append(np.maximum(windows, usual / 2), 0.0)
    box = Box(np.append(prices, 0.0), 1.5 * windows, 0.0, usual, level.seed)
    listings, sums = level.summed(listings._replace(windows=windows), box)
    return SolverState(listings, box, sums, sums.scanned)


def _sample_rate(levels: ProblemLevels) -> float:
    """Enough that the ceilings let few pairs through, and more if that needs no round."""
    n, m, (least, most) = len(levels.rows), len(levels.balanced.columns), _SAMPLE_SHARES
    handy = min(least, levels.rows.nearby_rate, levels.limits.local_pairs / (n * m))
    return min(max(handy, _SAMPLE_PER_COLUMN * m / n), most)


def _ceilings(levels: ProblemLevels) -> Floats | None:
    """None if many positives are so bunched that they need rows far beyond their nearest."""
    rate, level = _sample_rate(levels), levels.level()
    capacity, mass = _demand(level)
    depth = _depth(level, rate, _FEWEST_SAMPLED)

    def search() -> NearestRows:
        sample = levels.sample(rate)
        parts = sample.blocks.map(NearestRows.of_rows, sample.costs, depth)
        return sample.runner.fold("Scanning", parts, NearestRows.merge)

    nearest = level.runner.remember("nearest-sampled", search, NearestRows)
    fair = nearest.shared_out(capacity) / (_SURPLUS * rate)
    ceilings = nearest.prices(fair, capacity, mass, _FEWEST_SAMPLED)
    is_short = np.isinf(ceilings)
    missing = (capacity - _SURPLUS * fair.sum(axis=1))[is_short].clip(0).sum()
    ceilings[is_short] = nearest.cost[is_short, -1]
    is_usable = missing <= _MOST_MISSING * capacity.sum() and np.isfinite(ceilings).all()
    return ceilings if is_usable else None


def _depth(level: Level, rate: float, fewest: int) -> int:
    """How many nearest rows to keep for each column, out of this share of all rows."""
    moving = rate * level.balanced.moved * level.rows / len(level.balanced.columns)
    return 2 * fewest + int(3 * _SURPLUS * moving)


def _demand(level: Level) -> tuple[Floats, float | None]:
    """The columns' capacities in rows, and the mass if it does not fill them."""
    balanced = level.balanced
    return balanced.columns * level.rows, balanced.moved * level.rows if balanced.spare else None


@kernel
def _insert(
    costs: Floats,
    rows: Ints,
    weights: Floats,
    start: Ints,
    column: Ints,
    cost: Floats,
    number: Ints,
    weight: Floats,
) -> None:
    """Put each arc in its place in its column's list, if it has one."""
    for i in range(len(number)):
        for a in range(start[i], start[i + 1]):
            j, k = column[a], costs.shape[1] - 1
            if cost[a] < costs[j, k] and weight[i] > 0:
                while k > 0 and cost[a] < costs[j, k - 1]:
                    costs[j, k], rows[j, k] = costs[j, k - 1], rows[j, k - 1]
                    weights[j, k] = weights[j, k - 1]
                    k -= 1
                costs[j, k], rows[j, k], weights[j, k] = cost[a], number[i], weight[i]
