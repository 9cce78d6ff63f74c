"""What the workers do with a block's open rows: count, sample and check them."""

from typing import NamedTuple

import numpy as np

from scalable_pot._methods.exact.listing import Listing
from scalable_pot._numerics.arcs import Arcs, cheapest, join, load, narrow, open_rows, pick
from scalable_pot._numerics.hashing import lottery
from scalable_pot._types import Floats

_SAMPLE_STREAM, _JITTER_STREAM = 5, 6


class Draw(NamedTuple):
    """Which rows go to the core."""

    prices: Floats
    window: float
    rate: float  # of the rows that are open within the window
    wide_rate: float  # of all open rows, with all their arcs, for prices that must jump
    seed: int


def open_listing(listing: Listing, prices: Floats, window: float) -> Arcs:
    start, column, cost, _ = listing.shortlist
    return open_rows(start, column, cost, listing.weight, prices, window, True)


def jittered(arcs: Arcs, block: int, jitter: float, seed: int) -> Arcs:
    """Exact ties would stay open at any window. Noise well below the tolerance settles them."""
    noise = lottery((block << 32) + np.arange(len(arcs.cost)), seed, _JITTER_STREAM)
    return arcs._replace(cost=arcs.cost + jitter * noise)


def count_arcs(arcs: Arcs, prices: Floats, window: float) -> int:
    return len(narrow(arcs, prices, window).cost)


def core_part(arcs: Arcs, block: int, draw: Draw) -> Arcs:
    """The drawn rows, with all other mass settled where the current prices put it."""
    if not draw.wide_rate:
        return arcs

    def tickets(rows: Arcs) -> Floats:
        return lottery((block << 32) + rows.origin.astype(np.int64), draw.seed, _SAMPLE_STREAM)

    near = narrow(arcs, draw.prices, draw.window)
    ticket = tickets(near)
    drawn = pick(near, np.flatnonzero((ticket >= draw.wide_rate) & (1 - ticket <= draw.rate)))
    wide = pick(arcs, np.flatnonzero(tickets(arcs) < draw.wide_rate))
    part = join([drawn._replace(weight=drawn.weight / draw.rate), wide])
    return part._replace(settled=load(arcs, draw.prices) - load(part, draw.prices))


def settled_regret(arcs: Arcs, before: Floats, window: float, after: Floats) -> float:
    """What the rows that the window had settled would gain by moving, at the new prices."""
    chosen, _ = cheapest(arcs.start, arcs.column, arcs.cost, before)
    _, best = cheapest(arcs.start, arcs.column, arcs.cost, after)
    regret = arcs.cost[chosen] - after[arcs.column[chosen]] - best
    regret[np.isin(arcs.origin, narrow(arcs, before, window).origin)] = 0
    return float((arcs.weight * regret).sum())
