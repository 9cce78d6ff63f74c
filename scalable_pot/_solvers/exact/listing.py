"""What a scan does on a worker: merge equal rows, and shortlist columns for each."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from scalable_pot._costs.costs import Costs
from scalable_pot._costs.scan import Shortlist, scan
from scalable_pot._numerics.hashing import distinct_rows, lottery
from scalable_pot._solvers.exact.arcs import cheapest
from scalable_pot._solvers.exact.shortlists import merge
from scalable_pot._types import Array, Floats, Ints

# Equal rows tie, and a merged row wins or loses its tie as one. Merging them in random bunches
# of this size keeps the winners spread over all blocks.
_BUNCH = 64
_BUNCH_STREAM = 4
_FEW = 0.01  # of a block's rows
_LEAST_ROOM, _MOST_ROOM = 16, 128  # arcs per row


class Cohort(NamedTuple):
    numbers: Ints  # of the rows
    values: Array
    weight: Floats


class Request(NamedTuple):
    prices: Floats
    window: float
    reach: float  # earlier arcs are remembered up to this regret
    rise: float  # the most that a price rose since the earlier scan
    room: float  # arcs per row
    column_size: float
    seed: int
    name: str


class Listing(NamedTuple):
    """The shortlist of a block's distinct rows."""

    start: Ints
    column: Ints
    cost: Floats
    floor: Floats
    weight: Floats
    group: Ints  # the distinct row of each row; empty if no two are equal
    scanned: float  # the share of rows that the last scan had to compute

    @property
    def shortlist(self) -> Shortlist:
        return Shortlist(self.start, self.column, self.cost, self.floor)

    def margins(self, prices: Floats) -> Floats:
        return -cheapest(self.start, self.column, self.cost, prices)[1]


def relist(
    read: Callable[[], Cohort], old: Listing | None, costs: Costs, request: Request
) -> Listing:
    if old is None:
        cohort = read()
        first, group = _merge_equal(cohort, request.seed)
        weight: Array = np.bincount(group, cohort.weight) if len(group) else cohort.weight
        values = cohort.values[first] if len(group) else cohort.values
        return Listing(*_scan(values, weight, cohort, costs, request), weight, group, 1.0)

    floor = old.floor - request.rise - 2**-50 * abs(request.rise)
    best = np.minimum(-old.margins(request.prices), 0)
    stale = np.flatnonzero(floor < best + request.window)
    if len(stale) <= _FEW * len(floor) and (floor[stale] >= best[stale]).all():
        # Each best choice is still listed, and a few short lists are not worth reading for.
        return old._replace(floor=floor, scanned=0.0)
    cohort = read()
    values = cohort.values[representatives(old)[stale]]
    fresh = _scan(values, old.weight[stale], cohort, costs, request)
    merged = merge(old.shortlist._replace(floor=floor), stale, fresh, request.prices, request.reach)
    return Listing(*merged, old.weight, old.group, len(stale) / max(len(floor), 1))


def representatives(listing: Listing) -> Ints:
    """A row of the block for each distinct row."""
    rows = np.arange(len(listing.weight))
    rows[listing.group] = np.arange(len(listing.group))
    return rows


def _scan(
    values: Array, weight: Floats, cohort: Cohort, costs: Costs, request: Request
) -> Shortlist:
    # Merged rows pool their room, and a row that is heavier than a column must reach several.
    pooled = request.room * len(cohort.numbers) / max(len(weight), 1)
    columns_to_fill = np.clip(weight / request.column_size, 1, len(costs))
    room = (np.clip(pooled, _LEAST_ROOM, _MOST_ROOM) * columns_to_fill).astype(np.int64)
    salt = np.uint64(int(request.name, 16)) ^ np.uint64(cohort.numbers[:1].sum())
    prices = request.prices[:-1].copy()
    return scan(costs.embed(values), costs.columns, prices, request.window, room, salt)


def _merge_equal(cohort: Cohort, seed: int) -> tuple[Ints, Ints]:
    first, group = distinct_rows(cohort.values)
    if len(first) == len(group):
        return first, group[:0]
    bunches = -(-np.bincount(group) // _BUNCH)
    bunch = (lottery(cohort.numbers, seed, _BUNCH_STREAM) * bunches[group]).astype(np.int32)
    return distinct_rows(np.column_stack([group, bunch]))


class Tally(NamedTuple):
    scanned: float  # rows
    mass: float
    gain: float  # the weighted sum of max(margin, 0)

    def merge(self, other: "Tally") -> "Tally":
        return Tally(*np.add(self, other).tolist())


def tally(listing: Listing, prices: Floats) -> Tally:
    rows = len(listing.group) or len(listing.weight)
    gain = (listing.weight * np.maximum(listing.margins(prices), 0)).sum()
    return Tally(listing.scanned * rows, float(listing.weight.sum()), float(gain))
