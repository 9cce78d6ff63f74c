"""Solves the problem over a scan's arcs, with only a bounded core of them on the coordinator.

While the open rows are too many, a sample stands in for them. Column loads are still counted over
all rows, so the sample has only to say how loads *change* with prices, much as a Hessian does in a
Newton step. Better prices allow a smaller window, which settles more rows, until all open rows fit.
"""

from typing import NamedTuple

import numpy as np

from scalable_pot._coordinator.blocks import Blocks
from scalable_pot._methods.exact.level import E, Level, Scan
from scalable_pot._methods.exact.listing import Listing
from scalable_pot._numerics.arcs import Arcs, cheapest, join, load, narrow, open_rows, pick
from scalable_pot._numerics.hashing import lottery
from scalable_pot._numerics.restricted import Box, Transport, solve_restricted
from scalable_pot._types import Floats, Ints

CORE_ARCS, CORE_ARCS_PER_COLUMN = int(E("CA", 2**21)), 150
_WIDE_SHARE = 0.1  # of a sampled core: rows with all their arcs, for prices that must jump
_SAMPLE_STREAM, _JITTER_STREAM = 5, 6


class Region(NamedTuple):
    """Where the lists are trusted."""

    centre: Floats
    radius: float
    window: float
    scale: float


class Flows(NamedTuple):
    row: Ints  # distinct rows of one block
    column: Ints
    flow: Floats


class Step(NamedTuple):
    prices: Floats
    slack: float
    regret: float  # the window that nine in ten of the rows that changed column needed
    # The plan: core rows have flows, and each other row takes its cheapest arc at `settled_at`.
    opened: Blocks[Arcs]
    settled_at: Floats
    flows: list[Flows]
    spare: Floats  # what the dummy row puts in each column


def solve_listed(level: Level, scan: Scan, region: Region, accuracy: float, jitter: float) -> Step:
    """With `accuracy` 0, an exact plan. Otherwise just prices that are about that good."""
    runner, balanced, mass = level.runner, level.balanced, scan.tally.mass
    prices, capacity = region.centre, balanced.capacity(mass)
    box = Box(prices - region.radius, prices + region.radius)
    budget = max(CORE_ARCS, CORE_ARCS_PER_COLUMN * len(prices))
    dummy_row = balanced.dummy_row(mass)

    opened = runner.persist("Opening", scan.listings.map(_open, prices, region.window))
    total = count = runner.fold("Counting", opened.map(lambda arcs: len(arcs.cost)))
    blocks = Blocks.of(range(len(opened)))
    if total > budget:
        opened = runner.persist("Opening", opened.map(_jittered, blocks, jitter, level.seed))
    wide_rate = _WIDE_SHARE * budget / total if total > budget else 0.0

    def gather(draw: _Draw) -> tuple[list[Arcs], Arcs]:
        parts, settled = _gather_core(opened.map(_core_part, blocks, draw), level)
        return parts, join([*parts, dummy_row])._replace(settled=settled)

    window, overview, stalls = region.window, None, 0
    trust = min(window, region.scale)
    while count > budget:
        draw = _Draw(prices, window, budget / count, wide_rate, level.seed + count)
        parts, core = gather(draw)
        overview = overview or core
        near = Box(np.maximum(box.low, prices - trust / 2), np.minimum(box.high, prices + trust / 2))
        solved = solve_restricted(core, capacity, prices, near, doubt=trust / 2, accuracy=trust / 50)
        needed = E("IW", 3) * _regret(core, prices, solved.prices)
        stalls = stalls + 1 if needed > trust / 2 else 0
        shrink = 1.0 if 0 < stalls < 3 else float(np.clip(needed / trust, 1 / 12, 1 / 2))
        prices, window = solved.prices, trust * shrink
        trust = window
        if accuracy and shrink < 1:
            return Step(prices, 0.0, _regret(overview, region.centre, prices), opened, prices, [], prices)
        count = runner.fold("Counting", opened.map(_count, prices, window))
        if E("V", 0): print(f"     sampled {draw.rate:.3f} window {window:.1e} count {count} slack {solved.slack:.1f}")

    while True:
        parts, core = gather(_Draw(prices, window, 1.0, wide_rate, level.seed))
        overview = overview or core
        doubt = min(window, region.scale) * E("DB", 0.5)
        if accuracy:
            solved = solve_restricted(core, capacity, prices, box, doubt=doubt, accuracy=accuracy)
        else:
            solved = _solve_shuffled(core, capacity, prices, box, doubt, level.seed)
        if not wide_rate or window >= region.window:
            break
        loss = runner.fold("Checking", opened.map(_loss, prices, window, solved.prices))
        if E("V", 0): print(f"     loss {loss/jitter/mass:.2f} slack {solved.slack}")
        if not solved.slack and loss <= 2 * jitter * mass:
            break
        window = min(2.5 * window, region.window)
        if runner.fold("Counting", opened.map(_count, prices, window)) > 4 * budget:
            break

    *flows, spare = _by_part(solved, [*parts, dummy_row])
    regret = _regret(overview, region.centre, solved.prices)
    spare_flow = np.bincount(spare.column, spare.flow, len(prices)).astype(np.float64)
    return Step(solved.prices, solved.slack, regret, opened, prices, flows, spare_flow)


def _solve_shuffled(
    core: Arcs, capacity: Floats, prices: Floats, box: Box, doubt: float, seed: int
) -> Transport:
    """The solver breaks ties by position, so positions are drawn at random."""
    order = np.random.default_rng(seed).permutation(len(core.weight))
    shuffled = pick(core, order)._replace(settled=core.settled)
    solved = solve_restricted(shuffled, capacity, prices, box, doubt=doubt, accuracy=0.0)
    return solved._replace(row=order[solved.row])


def _by_part(solved: Transport, parts: list[Arcs]) -> list[Flows]:
    order = np.argsort(solved.row, kind="stable")
    origin = np.concatenate([part.origin for part in parts])
    ends = np.searchsorted(solved.row[order], np.cumsum([len(part.weight) for part in parts]))
    return [
        Flows(origin[solved.row[mine]], solved.column[mine], solved.flow[mine])
        for mine in np.split(order, ends[:-1])
    ]


def _regret(arcs: Arcs, before: Floats, after: Floats) -> float:
    _, best = cheapest(arcs.start, arcs.column, arcs.cost, before)
    chosen, _ = cheapest(arcs.start, arcs.column, arcs.cost, after)
    regret = arcs.cost[chosen] - before[arcs.column[chosen]] - best
    return float(np.quantile(regret[regret > 0], 0.9)) if regret.any() else 0.0


def _gather_core(parts: Blocks[Arcs], level: Level) -> tuple[list[Arcs], Floats]:
    def one(arcs: Arcs) -> tuple[list[Arcs], Floats]:
        return [arcs._replace(settled=np.zeros(1))], arcs.settled

    return level.runner.fold("Gathering", parts.map(one), lambda a, b: (a[0] + b[0], a[1] + b[1]))


# What follows runs on the workers.


class _Draw(NamedTuple):
    prices: Floats
    window: float
    rate: float
    wide_rate: float
    seed: int


def _open(listing: Listing, prices: Floats, window: float) -> Arcs:
    start, column, cost, _ = listing.shortlist
    return open_rows(start, column, cost, listing.weight, prices, window, True)


def _jittered(arcs: Arcs, block: int, jitter: float, seed: int) -> Arcs:
    """Exact ties would stay open at any window. Noise well below the tolerance settles them."""
    noise = lottery((block << 32) + np.arange(len(arcs.cost)), seed, _JITTER_STREAM)
    return arcs._replace(cost=arcs.cost + jitter * noise)


def _count(arcs: Arcs, prices: Floats, window: float) -> int:
    return len(narrow(arcs, prices, window).cost)


def _loss(arcs: Arcs, before: Floats, window: float, after: Floats) -> float:
    """The regret, at the new prices, of the rows that the window had settled."""
    chosen, _ = cheapest(arcs.start, arcs.column, arcs.cost, before)
    _, best = cheapest(arcs.start, arcs.column, arcs.cost, after)
    regret = arcs.cost[chosen] - after[arcs.column[chosen]] - best
    regret[np.isin(arcs.origin, narrow(arcs, before, window).origin)] = 0
    return float((arcs.weight * regret).sum())


def _core_part(arcs: Arcs, block: int, draw: _Draw) -> Arcs:
    """The rows that go to the core, with all other mass settled at the current prices."""
    if draw.rate == 1 and not draw.wide_rate:
        return narrow(arcs, draw.prices, draw.window)

    def tickets(rows: Arcs) -> Floats:
        return lottery((block << 32) + rows.origin.astype(np.int64), draw.seed, _SAMPLE_STREAM)

    near = narrow(arcs, draw.prices, draw.window)
    ticket = tickets(near)
    drawn = pick(near, np.flatnonzero((ticket >= draw.wide_rate) & (1 - ticket <= draw.rate)))
    wide = pick(arcs, np.flatnonzero(tickets(arcs) < draw.wide_rate))
    part = join([drawn._replace(weight=drawn.weight / draw.rate), wide])
    return part._replace(settled=load(arcs, draw.prices) - load(part, draw.prices))
