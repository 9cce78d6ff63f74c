"""What the coordinator learns of the listings: sums over all rows, and a core of bounded size.

An arc's regret is how far its reduced cost is above the least of its row. A row is open if it
could change column while prices stay in their box, and the core holds the open rows. Where those
are too many, it is a sample with about as many arcs for each column at each order of magnitude of
regret. So it holds all the closest calls, and also some rows for a price that has far to go.
"""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scalable_pot._numerics.hashing import lottery
from scalable_pot._numerics.jit import kernel
from scalable_pot._numerics.simd import lesser
from scalable_pot._solvers.exact.arcs import Arcs
from scalable_pot._solvers.exact.listing import Listing
from scalable_pot._types import Array, Floats, Ints

_BINS, _BINS_BELOW = 32, 22  # each spans a factor of 4; so many lie below a typical window
_CORE_STREAM = 5
_LARGE_PIECE = 2**15  # arcs


class Box(NamedTuple):
    """The prices at which rows choose, and the box within which a step may move them."""

    prices: Floats
    radius: Floats  # how far each may change
    noise: float  # on the costs, to part ties that are too many for the core
    scale: float  # a typical window
    seed: int

    def bin_of(self, regret: float) -> int:
        return int(np.clip(_order(regret) - self.lowest_order, 0, _BINS - 1))

    def least_regret(self, bins: Ints) -> Floats:
        return np.asarray(np.ldexp(1.0, 2 * (bins + self.lowest_order) - 1023))

    @property
    def lowest_order(self) -> int:
        return _order(self.scale) - _BINS_BELOW


class RowSums(NamedTuple):
    """Sums over all rows, if each takes its cheapest listed arc."""

    regrets: Array  # columns x bins: the open rows' other arcs, by both columns that they affect
    load: Floats
    gain: float  # the weighted sum of max(margin, 0)
    unlisted_gain: float  # the most that unlisted arcs could add to it
    scanned: float
    size: float  # of the listings, in bytes

    def merge(self, other: "RowSums") -> "RowSums":
        return RowSums._make(map(operator.add, self, other))

    @property
    def open_arcs(self) -> float:
        return float(self.regrets.sum()) / 2

    def regret_within(self, arcs: Floats, box: Box) -> Floats:
        """For each column, about the regret within which so many arcs affect it, or infinity."""
        counts = self.regrets.cumsum(axis=1)
        column, last = np.arange(len(arcs)), (counts[:, :-1] < arcs[:, None]).sum(axis=1)
        upper = counts[column, last].astype(np.float64)
        lower = upper - self.regrets[column, last]
        # A bin spans a factor of 4, and the count grows about as the square of the regret. A
        # column's first arcs are spread from a regret of 0 instead.
        share = (arcs - lower) / np.maximum(upper - lower, 1)
        start = np.minimum(lower, 1)
        regret = box.least_regret(last) * np.sqrt(start + (4**2 - start) * share)
        return np.where(arcs <= upper, regret, np.inf)

    def quota(self, budget: float) -> float:
        """The most arcs that each column's bins may keep, for a core of about this many."""
        counts = np.sort(self.regrets[self.regrets > 0]).astype(np.float64)
        at_most = (2 * budget - (np.cumsum(counts) - counts)) / np.arange(len(counts), 0, -1)
        binding = at_most[at_most < counts]
        return max(float(binding[0]), 1.0) if len(binding) else math.inf


class CoreSampling(NamedTuple):
    """How a core is drawn. A row's chance is the highest rate of the bins of its arcs."""

    rates: Floats
    seed: int
    # A row that stands for those that were not drawn needs all its arcs. That gives better prices,
    # but no plan. Otherwise it keeps only the arcs that it was drawn for.
    extrapolates: bool


class Core(NamedTuple):
    """Open rows with their arcs, the dummy's too. Each row's cheapest arc comes first."""

    row: Ints
    weight: Floats
    chance: Floats  # with which the row was drawn
    size: Ints
    column: Ints
    cost: Floats
    regret: Floats
    paid: Floats  # by all other rows, as one pair: the sum of their costs, and of absolute costs

    @staticmethod
    def joined(pieces: Sequence["Core"]) -> "Core":
        *arrays, paid = zip(*pieces, strict=True)
        return Core._make([*map(np.concatenate, arrays), sum(paid)])

    @staticmethod
    def merge(pieces: list["Core"], others: list["Core"]) -> list["Core"]:
        """Large pieces stay apart, so that the coordinator copies them only once."""
        both = pieces + others
        return both if sum(len(each.cost) for each in both) > _LARGE_PIECE else [Core.joined(both)]


class _Choices(NamedTuple):
    chosen: Ints  # each row's cheapest arc, or -1 for the dummy's
    least: Floats  # its reduced cost
    load: Floats
    row: Ints  # the open rows
    opened: Arcs  # their arcs, with regrets for costs
    origin: Ints  # where those are in the listing


def row_sums(listing: Listing, box: Box, rise: float | None) -> RowSums:
    """The block's part of the sums.

    A listing's bounds hold at the ceilings of its scan, and `rise` is the most by which a price is
    now above its ceiling. It is None at the scan's own prices, where each row's best is listed.
    """
    _, least, load, _, opened, _ = _choose(listing, box)
    regrets = np.zeros((len(box.prices), _BINS), np.float32)
    count_regrets(opened.start, opened.column, _bins(opened.cost, box), regrets)
    if box.noise:
        least = listing.arcs().cheapest(box.prices, 0.0)[1]
    beyond = np.zeros(0) if rise is None else least - listing.unlisted + rise
    unsure = np.flatnonzero(beyond > 0)
    gain = -(least * listing.weight if len(listing.weight) else least).sum()
    unlisted_gain = (listing.weights(unsure) * beyond[unsure]).sum()
    size = sum(np.asarray(field).nbytes for field in listing)
    return RowSums(regrets, load, *map(float, (gain, unlisted_gain, listing.scanned, size)))


def draw_core(listing: Listing, box: Box, sampling: CoreSampling | None) -> Core:
    """The open rows, or a sample of them."""
    chosen, _, _, row, opened, origin = _choose(listing, box)
    weight, chance = listing.weights(row), np.ones(len(row))
    if sampling is not None and len(row):
        ticket = lottery(row + listing.first_row, sampling.seed, _CORE_STREAM)
        lift = np.maximum(weight / weight.mean(), 1)
        bins = _bins(opened.cost, box)
        drawn, chance, start, taken = draw_arcs(
            opened.start, opened.column, bins, sampling.rates, ticket, lift, sampling.extrapolates
        )
        opened = Arcs(start, opened.column[taken], opened.cost[taken])
        row, weight, origin = row[drawn], weight[drawn], origin[taken]
    chosen[row] = -1
    movers = np.flatnonzero(chosen >= 0)
    paid = listing.weights(movers) * listing.cost[chosen[movers]]
    cost = np.where(origin >= 0, listing.cost[origin], 0.0)
    sums = np.array([paid.sum(), np.abs(paid).sum()])
    number = row + listing.first_row
    return Core(number, weight, chance, opened.size, opened.column, cost, opened.cost, sums)


def _choose(listing: Listing, box: Box) -> _Choices:
    arcs = listing.perturbed(box.noise, box.seed)
    chosen, least, load, row = choose(*arcs, listing.weights(), box.prices, box.radius)
    start, column, regret, origin = open_arcs(*arcs, box.prices, box.radius, row, chosen, least)
    return _Choices(chosen, least, load, row, Arcs(start, column, regret), origin)


def _order(regret: float) -> int:
    return int(np.float64(regret).view(np.int64)) >> 53  # half the exponent


def _bins(regret: Floats, box: Box) -> Ints:
    return ((regret.view(np.int64) >> 53) - box.lowest_order).clip(0, _BINS - 1)


@kernel
def choose(
    start: Ints, column: Ints, cost: Floats, weight: Floats, prices: Floats, radius: Floats
) -> tuple[Ints, Floats, Floats, Ints]:
    """Each row takes its cheapest arc, or -1 for the dummy's.

    Gives those arcs, their reduced costs, each column's load, and the open rows: those with
    another choice while prices change by up to `radius`.
    """
    n, dummy, count = len(weight), len(prices) - 1, 0
    chosen, least, row = np.empty(n, np.int64), np.empty(n), np.empty(n, np.int64)
    load = np.zeros(len(prices))
    for i in range(n):
        best, own, low = -1, dummy, 0.0
        lowest, second = 0.0, np.inf  # of the reduced costs, if their prices rise all the way
        for a in range(start[i], start[i + 1]):
            j = column[a]
            here = cost[a] - prices[j]
            best, own, low = a if here < low else best, j if here < low else own, lesser(here, low)
            here -= radius[j]
            second, lowest = lesser(second, here if here > lowest else lowest), lesser(here, lowest)
        chosen[i], least[i], row[count] = best, low, i
        load[own] += weight[i]
        count += (second <= low + radius[own]) & (weight[i] > 0)
    return chosen, least, load, row[:count]


@kernel
def open_arcs(
    start: Ints,
    column: Ints,
    cost: Floats,
    prices: Floats,
    radius: Floats,
    row: Ints,
    chosen: Ints,
    least: Floats,
) -> tuple[Ints, Ints, Floats, Ints]:
    """The open rows' arcs in question, the chosen first, with regrets for costs.

    Also gives where each arc was, or -1 for the dummy's.
    """
    dummy, most = len(prices) - 1, len(cost) + len(row) + 1
    kept_start = np.empty(len(row) + 1, np.int64)
    kept, regret, origin = np.empty(most, np.int32), np.empty(most), np.empty(most, np.int64)
    end = kept_start[0] = 0
    for k, i in enumerate(row):
        own = column[chosen[i]] if chosen[i] >= 0 else dummy
        kept[end], regret[end], origin[end] = own, 0.0, chosen[i]
        end, reach = end + 1, least[i] + radius[own]
        for a in range(start[i], start[i + 1]):
            here = cost[a] - prices[column[a]]
            kept[end], regret[end], origin[end] = column[a], here - least[i], a
            end += (a != chosen[i]) & (here - radius[column[a]] <= reach)
        kept[end], regret[end], origin[end] = dummy, -least[i], -1
        end += (own != dummy) & (reach >= 0)
        kept_start[k + 1] = end
    return kept_start, kept[:end], regret[:end], origin[:end]


@kernel
def count_regrets(start: Ints, column: Ints, bins: Ints, regrets: Array) -> None:
    """An arc counts for its own column, and for the one that its row would leave."""
    for i in range(len(start) - 1):
        for a in range(start[i] + 1, start[i + 1]):
            regrets[column[a], bins[a]] += 1
            regrets[column[start[i]], bins[a]] += 1


@kernel
def draw_arcs(
    start: Ints,
    column: Ints,
    bins: Ints,
    rates: Floats,
    ticket: Floats,
    lift: Floats,
    whole_rows: bool,
) -> tuple[Ints, Floats, Ints, Ints]:
    """An arc is drawn if its row's ticket is below the higher rate of its two bins, times `lift`.

    Gives the rows that have such an arc, each one's chance of that, and their arcs' new `start`
    and old places. A row keeps its first arc, and with `whole_rows` all of them.
    """
    n = len(ticket)
    row, chance = np.empty(n, np.int64), np.empty(n)
    kept_start, taken = np.empty(n + 1, np.int64), np.empty(len(column), np.int64)
    rows = size = kept_start[0] = 0
    for i in range(n):
        own, most, end, taken[size] = column[start[i]], 0.0, size + 1, start[i]
        for a in range(start[i] + 1, start[i + 1]):
            to, away = rates[column[a], bins[a]], rates[own, bins[a]]
            rate = lift[i] * (to if to > away else away)
            most, taken[end] = rate if rate > most else most, a
            end += whole_rows | (ticket[i] < rate)
        if ticket[i] < most:
            row[rows], chance[rows], kept_start[rows + 1] = i, most if most < 1 else 1.0, end
            rows, size = rows + 1, end
    return row[:rows], chance[:rows], kept_start[: rows + 1], taken[:size]
