"""What a scan does with a block: merge its equal rows, and list a few columns for each.

Each row also keeps a lower bound on the reduced costs of the columns that it did not list. That
bound is what lets a certificate cover all pairs, and a later scan skip most rows.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from scalable_pot._costs import Costs
from scalable_pot._data.rows import Part
from scalable_pot._numerics.hashing import distinct_rows, lottery
from scalable_pot._solvers.exact.arcs import Arcs, starts
from scalable_pot._types import Array, Floats, Ints

# Equal rows tie, and a merged row wins or loses its tie as one. Merging them in random bunches
# of this size keeps the winners spread over all blocks.
_BUNCH = 64
_BUNCH_STREAM, _NOISE_STREAM = 4, 6
_FEW_CROWDED, _MORE_ROOM = 1 / 32, 8  # at most this share of a block gets so many times the room
_RESCANNED = 0, 1 / 64, 1 / 16, 1 / 4  # the shares of the columns to rescan, where not all


class WeightedRows(NamedTuple):
    part: Part
    weight: Floats | None  # None if each is 1


class Scan(NamedTuple):
    """Lists each column that a row could choose while all prices stay within their windows."""

    prices: Floats
    windows: Floats  # how far each may rise
    fall: Floats  # and how far it may fall
    random_arcs: float  # per row
    column_size: float  # the mass that an average column takes, in rows
    room: int  # the most arcs that it adds to a row, unless few rows need more
    seed: int
    name: str

    @property
    def ceiling(self) -> Floats:
        return self.prices + self.windows

    @property
    def bottom(self) -> Floats:
        return self.prices - self.fall

    def of_columns(self, columns: Ints) -> "Scan":
        kept = np.append(columns, -1)  # with the dummy
        return self._replace(
            prices=self.prices[kept], windows=self.windows[kept], fall=self.fall[kept]
        )


class Listing(NamedTuple):
    """The arcs of a block's distinct rows. It is stored for every row, so its types are narrow."""

    first_row: int  # added to a distinct row's index, gives a number that no other has
    size: Array  # arcs per row
    column: Array
    cost: Floats
    unlisted: Array  # float32, per row: at most C[i, j] - ceiling[j], for each j not listed
    earlier: Array  # per row: how many of its arcs, the first, it had before; empty if all are new
    weight: Floats  # empty if each is 1
    group: Ints  # the distinct row of each row; empty if no two are equal
    scanned: float  # how many rows the last scan had to compute

    def weights(self, rows: Ints | slice = slice(None)) -> Floats:
        return self.weight[rows] if len(self.weight) else np.ones(len(self.size[rows]))

    def arcs(self) -> Arcs:
        return Arcs(starts(self.size), self.column.astype(np.int32), self.cost)

    def perturbed(self, noise: float, seed: int) -> Arcs:
        """With up to `noise` added to or taken from each cost, the same for a pair each time."""
        arcs = self.arcs()
        if not noise:
            return arcs
        row = np.repeat(np.arange(len(self.size)) + self.first_row, self.size)
        luck = lottery((row << 20) + arcs.column, seed, _NOISE_STREAM)
        return arcs._replace(cost=arcs.cost + noise * (2 * luck - 1))


def first_listing(rows: WeightedRows, costs: Costs, scan: Scan) -> Listing:
    (numbers, values), weight = rows
    first, group = _merge_equal(rows.part, costs, scan.seed)
    if len(group):
        values, weight = values[first], np.bincount(group, weight).astype(np.float64)
    first_row, narrow = int(numbers[:1].sum()), np.uint16 if len(costs) < 2**16 else np.uint32
    near, unlisted = _shortlist(values, weight, first_row, costs, scan)
    far = _random_arcs(values, scan.random_arcs * len(numbers), first_row, costs, scan)
    arcs = near.union(*far, len(costs))
    size, column, unlisted = (
        arcs.size.astype(narrow),
        arcs.column.astype(narrow),
        _rounded_down(unlisted),
    )
    weight = np.zeros(0) if weight is None else weight
    return Listing(
        first_row, size, column, arcs.cost, unlisted, size[:0], weight, group, len(numbers)
    )


def next_listing(
    old: Listing, read: Callable[[], WeightedRows], costs: Costs, scan: Scan, rises: Floats
) -> Listing:
    """Computes only the pairs that the `rises` of the ceilings may have made attractive.

    Rows keep their old arcs, which is what stops prices from swinging back and forth.
    """
    arcs, m = old.arcs(), len(costs)
    threshold = arcs.cheapest(scan.bottom, 0.0)[1]
    # A row that stays also lists a column that comes closer than its others, for its score.
    dearest = np.maximum(threshold, arcs.cheapest(scan.ceiling)[1])
    member = np.arange(len(threshold))
    member[old.group] = np.arange(len(old.group))

    unlisted, pairs = np.empty(len(threshold)), 0
    for rows, risen, others in _to_rescan(old.unlisted, threshold, rises):
        unlisted[rows], pairs = others, pairs + len(rows) * len(risen)
        if len(rows) and len(risen):
            values, weight = read().part.values[member[rows]], old.weights(rows)
            some, stay = scan.of_columns(risen), threshold[rows]
            new, bound = _shortlist(values, weight, old.first_row, costs.take(risen), some, stay)
            least = new.cheapest(some.ceiling)[1]
            useful = np.flatnonzero(least <= dearest[rows])
            least[useful] = np.inf
            unlisted[rows] = np.minimum(others, np.minimum(bound, least))
            new = new._replace(column=risen[new.column].astype(np.int32))
            arcs = arcs.union(rows[useful], new.of_rows(useful), m)
    copies = max(len(old.group) / len(unlisted), 1) if len(unlisted) else 0
    return old._replace(
        size=arcs.size.astype(old.size.dtype),
        column=arcs.column.astype(old.column.dtype),
        cost=arcs.cost,
        unlisted=_rounded_down(unlisted),
        earlier=old.size,
        scanned=copies * pairs / m,
    )


def _to_rescan(
    unlisted: Array, threshold: Floats, rises: Floats
) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Groups of rows, the columns that each must look at again, and its bounds for the others.

    A row needs only the columns that rose by more than its bound is above its threshold.
    """
    m, by_rise, rows = len(rises), np.argsort(-rises, kind="stable"), np.arange(len(threshold))
    for count in sorted({int(share * m) for share in _RESCANNED}):
        rise = rises[by_rise[count]]
        others = np.subtract(unlisted[rows], rise + 2**-50 * abs(rise), dtype=np.float64)
        suffices = others >= threshold[rows]
        yield rows[suffices], np.sort(by_rise[:count]), others[suffices]
        rows = rows[~suffices]
    yield rows, np.arange(m), np.full(len(rows), np.inf)


def _shortlist(
    values: Array,
    weight: Floats | None,
    first_row: int,
    costs: Costs,
    scan: Scan,
    stay: Floats | None = None,
) -> tuple[Arcs, Floats]:
    """The rows' arcs, and each row's bound for its unlisted columns."""
    # A row that is heavier than a column must reach several.
    columns_to_fill = np.clip((1 if weight is None else weight) / scan.column_size, 1, len(costs))
    room = np.asarray(scan.room * np.sqrt(columns_to_fill) + 2 * (columns_to_fill - 1), np.int64)
    prices, windows, salt = scan.prices[:-1], scan.windows[:-1], int(scan.name, 16) ^ first_row
    shortlist = partial(costs.shortlist, salt=salt, fall=scan.fall[:-1])
    listed = shortlist(values, prices, windows, room, stay=0.0 if stay is None else stay)
    arcs, unlisted = Arcs(*listed[:3]), listed.unlisted
    crowded = np.flatnonzero(arcs.size > room)  # a full list has its best, and `room` others
    if 0 < len(crowded) <= _FEW_CROWDED * len(unlisted):  # cheaper now than by another read of all
        room = _MORE_ROOM * np.broadcast_to(room, len(unlisted))[crowded]
        more = shortlist(
            values[crowded], prices, windows, room, stay=0.0 if stay is None else stay[crowded]
        )
        arcs, unlisted[crowded] = arcs.union(crowded, Arcs(*more[:3]), len(costs)), more.unlisted
    return arcs, unlisted


def _random_arcs(
    values: Array, count: float, first_row: int, costs: Costs, scan: Scan
) -> tuple[Ints, Arcs]:
    """Some rows, each with an arc to a random column.

    A group of columns that share their listed rows only with each other could otherwise raise all
    its prices without attracting any row, and the core would not know where to stop.
    """
    rng, m = np.random.default_rng([scan.seed, first_row]), len(costs)
    every = values.shape[0] * m
    pairs = np.sort(rng.integers(max(every, 1), size=rng.poisson(min(count, every / 16))))
    row, column = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], m)  # np.unique is far slower
    cost = costs.pairs(values, row, column)
    allowed = np.isfinite(cost)
    rows, size = np.unique(row[allowed], return_counts=True)
    return rows, Arcs(starts(size), column[allowed].astype(np.int32), cost[allowed])


def _merge_equal(part: Part, costs: Costs, seed: int) -> tuple[Ints, Ints]:
    first, group = costs.distinct_rows(part.values)
    if len(first) == len(group):
        return first, group[:0]
    bunches = -(-np.bincount(group) // _BUNCH)
    bunch = (lottery(part.index, seed, _BUNCH_STREAM) * bunches[group]).astype(np.int32)
    return distinct_rows(np.column_stack([group, bunch]))


def _rounded_down(unlisted: Floats) -> Array:
    with np.errstate(over="ignore", under="ignore"):
        lower = unlisted.clip(max=1e38)
        return np.asarray(lower - 2**-22 * np.abs(lower) - 1e-44, np.float32)
