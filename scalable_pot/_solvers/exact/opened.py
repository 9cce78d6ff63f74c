"""What the workers do with a block's open rows: count, sample and check them."""

import numpy as np

from scalable_pot._numerics.hashing import lottery
from scalable_pot._solvers.exact.arcs import Arcs, cheapest, join, load, narrow, open_rows, pick
from scalable_pot._solvers.exact.listing import Listing
from scalable_pot._types import Floats

_SAMPLE_STREAM, _JITTER_STREAM = 5, 6


def open_listing(listing: Listing, prices: Floats, window: float) -> Arcs:
    start, column, cost, _ = listing.shortlist
    return open_rows(start, column, cost, listing.weight, prices, window, True)


def jittered(arcs: Arcs, block: int, temperature: float, seed: int) -> Arcs:
    """With Gumbel noise on its costs, a row's cheapest arc is a draw from the smoothed plan."""
    luck = lottery((block << 32) + np.arange(len(arcs.cost)), seed, _JITTER_STREAM)
    return arcs._replace(cost=arcs.cost + temperature * np.log(-np.log(luck + 2**-53)))


def count_arcs(arcs: Arcs, prices: Floats, window: float) -> int:
    return len(narrow(arcs, prices, window).cost)


def sampled(arcs: Arcs, block: int, rate: float, seed: int) -> Arcs:
    tickets = lottery((block << 32) + arcs.origin.astype(np.int64), seed, _SAMPLE_STREAM)
    return pick(arcs, np.flatnonzero(tickets < rate))


def core_part(arcs: Arcs, sample: Arcs, prices: Floats, window: float) -> Arcs:
    """The rows that are open within the window, and a sample of rows with all their arcs.

    The sample is for the odd price that has to jump. All other mass is settled at `prices`.
    """
    near = narrow(arcs, prices, window)
    part = join([pick(near, np.flatnonzero(~np.isin(near.origin, sample.origin))), sample])
    return part._replace(settled=load(arcs, prices) - load(part, prices))


def window_loss(arcs: Arcs, before: Floats, window: float, after: Floats) -> float:
    """What rows would gain, at the new prices, from the arcs that the window left out."""
    start, column, cost, weight, _, _ = arcs
    limit = cheapest(start, column, cost, before)[1] + window
    inside = np.where(cost - before[column] <= limit[arcs.row], cost, np.inf)
    loss = cheapest(start, column, inside, after)[1] - cheapest(start, column, cost, after)[1]
    return float((weight * loss).sum())


def changed_regrets(arcs: Arcs, before: Floats, after: Floats) -> Floats:
    """For each row that changed column, how far the new one was from its best before."""
    _, best = cheapest(arcs.start, arcs.column, arcs.cost, before)
    chosen, _ = cheapest(arcs.start, arcs.column, arcs.cost, after)
    regret: Floats = arcs.cost[chosen] - before[arcs.column[chosen]] - best
    return regret[regret > 0]
