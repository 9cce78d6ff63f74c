"""What the coordinator learns of the listings: a census of their regrets, and a bounded core.

An arc's regret is how far its reduced cost is above its row's least. A row is open if it could
change column while prices stay in their box. Where the open rows are too many, the core is a
sample with about as many arcs for each column at each order of magnitude of regret. So it holds
all the closest calls, some rows for a price that has far to go, and needs no notion of scale.
"""

import math
import operator
from typing import NamedTuple

import numpy as np

from scalable_pot._numerics.hashing import lottery
from scalable_pot._solvers.exact.arcs import Arcs
from scalable_pot._solvers.exact.listing import Listing
from scalable_pot._solvers.exact.regrets import choose, count_regrets, draw_arcs, open_arcs
from scalable_pot._types import Array, Floats, Ints

_BINS, _BINS_BELOW = 32, 22  # each spans a factor of 4; so many lie below a typical window
_CORE_STREAM = 5


class View(NamedTuple):
    """The prices at which rows choose."""

    prices: Floats
    radius: Floats  # how far each may change
    noise: float  # on the costs, to part ties that are too many for the core
    scale: float  # a typical window
    seed: int

    def bin_of(self, regret: float) -> int:
        return int(np.clip(_order(regret) - self.lowest_order, 0, _BINS - 1))

    @property
    def lowest_order(self) -> int:
        return _order(self.scale) - _BINS_BELOW


class Census(NamedTuple):
    """Sums over all rows, if each takes its cheapest listed arc."""

    regrets: Array  # columns x bins: the open rows' other arcs, by both columns that they affect
    load: Floats
    gain: float  # the weighted sum of max(margin, 0)
    unlisted_gain: float  # the most that unlisted arcs could add to it
    scanned: float
    size: float  # of the listings, in bytes

    def merge(self, other: "Census") -> "Census":
        return Census._make(map(operator.add, self, other))

    def quota(self, budget: float) -> float:
        """The most arcs that each column's bins may keep, for a core of about this many."""
        counts = np.sort(self.regrets[self.regrets > 0]).astype(np.float64)
        at_most = (2 * budget - (np.cumsum(counts) - counts)) / np.arange(len(counts), 0, -1)
        binding = at_most[at_most < counts]
        return max(float(binding[0]), 1.0) if len(binding) else math.inf


class Draw(NamedTuple):
    """A row's chance is the highest rate of the bins that its arcs count in."""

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

    def merge(self, other: "Core") -> "Core":
        joined = map(np.concatenate, zip(self[:-1], other[:-1], strict=True))
        return Core._make([*joined, self.paid + other.paid])


class _Choices(NamedTuple):
    chosen: Ints  # each row's cheapest arc, or -1 for the dummy's
    least: Floats  # its reduced cost
    load: Floats
    row: Ints  # the open rows
    opened: Arcs  # their arcs, with regrets for costs
    origin: Ints  # where those are in the listing


def take_census(listing: Listing, view: View, rise: float | None) -> Census:
    """`rise` is the most that a price is above the ceiling of the listing's scan.

    It is None at the prices of that scan, which lists each row's best whatever its floor says.
    """
    _, least, load, _, opened, _ = _choose(listing, view)
    regrets = np.zeros((len(view.prices), _BINS), np.float32)
    count_regrets(opened.start, opened.column, _bins(opened.cost, view), regrets)
    if view.noise:
        least = listing.arcs().cheapest(view.prices, 0.0)[1]
    beyond = np.zeros(0) if rise is None else least - listing.floor + rise
    unsure = np.flatnonzero(beyond > 0)
    gain = -(least * listing.weight if len(listing.weight) else least).sum()
    unlisted_gain = (listing.weights(unsure) * beyond[unsure]).sum()
    size = sum(np.asarray(field).nbytes for field in listing)
    return Census(regrets, load, *map(float, (gain, unlisted_gain, listing.scanned, size)))


def draw_core(listing: Listing, view: View, draw: Draw | None) -> Core:
    """The open rows, or a `draw` of them."""
    chosen, _, _, row, opened, origin = _choose(listing, view)
    weight, chance = listing.weights(row), np.ones(len(row))
    if draw is not None and len(row):
        ticket = lottery(row + listing.first_row, draw.seed, _CORE_STREAM)
        lift = np.maximum(weight / weight.mean(), 1)
        bins = _bins(opened.cost, view)
        drawn, chance, start, taken = draw_arcs(
            opened.start, opened.column, bins, draw.rates, ticket, lift, draw.extrapolates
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


def _choose(listing: Listing, view: View) -> _Choices:
    arcs = listing.perturbed(view.noise, view.seed)
    chosen, least, load, row = choose(*arcs, listing.weights(), view.prices, view.radius)
    start, column, regret, origin = open_arcs(*arcs, view.prices, view.radius, row, chosen, least)
    return _Choices(chosen, least, load, row, Arcs(start, column, regret), origin)


def _order(regret: float) -> int:
    return int(np.float64(regret).view(np.int64)) >> 53  # half the exponent


def _bins(regret: Floats, view: View) -> Ints:
    return ((regret.view(np.int64) >> 53) - view.lowest_order).clip(0, _BINS - 1)
