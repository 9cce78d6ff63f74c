"""One step of column generation, with prices held in a box (the boxstep method).

`propose` solves the core over the listed arcs, and so finds the best prices in the box. `step`
then looks at all rows from those prices, and lists the arcs that were missing.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from scalable_pot._execute.checkpoint import digest
from scalable_pot._solvers.exact.arcs import Arcs, starts
from scalable_pot._solvers.exact.core import Box, Core, CoreSampling, RowSums
from scalable_pot._solvers.exact.flow import solve_flow
from scalable_pot._solvers.exact.levels import Balanced, Guess, Level, Listings
from scalable_pot._types import Floats, Ints

# More rows make a pass dearer, and a larger core saves passes. But all workers wait for its solve.
_MOST_FOR_ROWS = 5  # times the usual budget
# Up to so many budgets, solving all open rows once is quicker than several draws of them.
_WHOLE_SAMPLE, _WHOLE_LEVEL = 5, 12
_BUDGET_GROWTH, _MOST_ARCS, _MOST_ARCS_PER_COLUMN = 1.25, 2_000_000, 120
_NEARLY_PLAN = 0.5  # of a move's rows may have been sampled, for the next to be made a plan
_LEAST_GROWTH, _MOST_GROWTH = 8.0, 1e4  # of the radius, after slack
_LITTLE_SLACK = 0.01  # of the rows
_WIDEST = 1e250  # beyond any cost
# A column with k rows is off by about sqrt(k) of them. Its window is the regret within which
# `_ARCS_PER_ROOT * sqrt(k) + _FEWEST_ARCS` arcs affect it, whatever the scale of its costs.
_ARCS_PER_ROOT, _FEWEST_ARCS = 8.0, 6.0
# A price that leaves its window costs another read of all rows. So where the rows far outnumber
# those arcs, windows take in up to `_AMPLE` times as many.
_AMPLE, _CHEAP_ARCS_PER_ROW = 2.5, 0.3
_WINDOW_FACTORS = 2 ** np.arange(-4, 1.1, 0.25)  # by which a window may change at once
_TIE, _NARROWEST = 1e-7, 1e-18  # in a column's own window, and in a typical one
_STRAY = 2.0  # windows; the most regret that an arc may have had, for a row to take it up


class Tolerance(NamedTuple):
    tol: float
    typical: float  # cost, per unit of mass that moves


class Move(NamedTuple):
    """The solution of a core: new prices, and a plan if the core held all that it takes."""

    prices: Floats
    windows: Floats  # that suit these prices
    slack: float  # the mass by which the listed arcs missed the columns' capacities
    gain: float  # by which the dual would rise if no arcs were missing
    has_strayed: bool  # so far that the listings probably lack arcs that matter
    sampled: float  # the share of the rows that changed column that stood for others too
    # The core's part of a plan, by the rows' numbers. All other rows take their cheapest arc.
    row: Ints
    column: Ints
    flow: Floats
    cost: float
    absolute_cost: float

    @property
    def is_plan(self) -> bool:
        return not (self.slack or self.sampled)

    def guess(self, distance: Floats) -> Guess:
        """For prices that are likely to move about this far, some of them together."""
        windows = np.clip(distance / 2, self.windows, 4 * self.windows)
        return Guess(self.prices, windows, 2 * windows + _radius_for(distance))


@dataclass(frozen=True)
class SolverState:
    """The best prices so far, with the box around them, and what all rows do there."""

    listings: Listings
    box: Box
    sums: RowSums
    scanned: float  # rows, over all scans
    steps: int = 0
    is_near: bool = False  # the optimum, so that the next move is made a plan
    slack: float = 0.0  # of the last move
    growth: float = _LEAST_GROWTH  # of the box, if the next move has slack too

    def bound(self, level: Level) -> float:
        """The dual's value at the box's prices, or less if unlisted arcs may count."""
        gain = self.sums.gain + self.sums.unlisted_gain
        return level.balanced.bound(self.box.prices, float(self.sums.load.sum()), gain)


def start(level: Level, guess: Guess) -> SolverState:
    box = Box(
        guess.prices, guess.radius, guess.noise, float(np.median(guess.windows[:-1])), level.seed
    )
    listings, sums = level.scan(box, guess.windows)
    return SolverState(listings, box, sums, sums.scanned)


def propose(level: Level, state: SolverState) -> Move:
    """The best prices in the box for the listed arcs, as far as a core can tell."""
    name = digest(state.listings.name, *state.box, state.steps)
    return level.runner.remember(f"move-{name}", partial(_solve, level, state), Move)


def step(level: Level, state: SolverState, move: Move, tolerance: Tolerance) -> SolverState:
    """Look at all rows from the move's prices, and stay there unless the dual fell."""
    guess, new = _follow(level, state, move)
    if not move.has_strayed:
        new = replace(new, sums=level.sums(state.listings, new.box))
        if not move.is_plan or _is_complete(level, new, move, tolerance):
            return new

    # The nearer the move came to the optimum, the less its prices will move again.
    if move.has_strayed and (move.sampled or move.slack > _LITTLE_SLACK * level.rows):
        windows = guess.windows
    else:
        windows = move.windows / (2 if move.has_strayed else 4)
    listings, sums = level.scan(new.box, windows, state.listings)
    level.runner.forget(state.listings.name)
    new = replace(new, listings=listings, sums=sums, scanned=state.scanned + sums.scanned)
    bound = new.bound(level)
    if bound >= state.bound(level) - 2 * new.box.noise * level.rows - 1e-13 * abs(bound):
        return new
    # The scan has listed the arcs that misled this move, so the next from the same place is wiser.
    sums = level.sums(listings, state.box)._replace(unlisted_gain=state.sums.unlisted_gain)
    return replace(
        state,
        listings=listings,
        sums=sums,
        scanned=new.scanned,
        steps=new.steps,
        is_near=False,
    )


def _follow(level: Level, state: SolverState, move: Move) -> tuple[Guess, SolverState]:
    """The state at the move's prices, but with the old sums."""
    distance, radius = level.balanced.distance(move.prices, state.box.prices), state.box.radius
    guess, growth = move.guess(distance), _LEAST_GROWTH
    if move.slack > 0.9 * state.slack > 0:  # a longer move did not help, so it may have far to go
        growth = min(state.growth**2, _MOST_GROWTH)
    if 0 < move.slack <= _LITTLE_SLACK * level.rows and not state.slack:
        radius = np.maximum(radius, 2 * distance)  # probably a few columns that lacked arcs
    elif move.slack:
        farthest = np.abs(move.prices - state.box.prices).max()
        radius = np.maximum(radius, min(growth * farthest, _WIDEST) * np.sign(radius))
    else:
        radius = np.maximum(radius / 4, guess.radius if move.has_strayed else _radius_for(distance))
        radius = np.maximum(radius, move.windows / 16)
    return guess, replace(
        state,
        box=state.box._replace(prices=move.prices, radius=radius),
        steps=state.steps + 1,
        is_near=not move.has_strayed and move.sampled < _NEARLY_PLAN,
        slack=move.slack,
        growth=growth,
    )


def with_ties_parted(level: Level, state: SolverState, tolerance: Tolerance) -> SolverState:
    """No prices part rows that tie, so if those overflow the core, costs get a little noise.

    The loads then depend on differences of price as small as the noise. Where ties fill whole
    lists, as they do for distances along a line, the samples must already find those.
    """
    noise = max(_allowed_gap(level, state, tolerance) / level.rows / 16, 1e-12 * state.box.scale)
    ties = state.sums.regrets[:-1, : state.box.bin_of(noise / 16) + 1]
    if level.is_sample:
        are_many = ties.sum() / 2 > level.rows * level.limits.room / 4
    else:
        are_many = state.box.noise or ties.max() > _quota(level, state)
    if 0 < state.box.noise < 4 * noise or not are_many:
        return state
    box = state.box._replace(noise=noise)
    return replace(state, box=box, sums=level.sums(state.listings, box), is_near=False)


def _is_complete(level: Level, state: SolverState, plan: Move, tolerance: Tolerance) -> bool:
    """Whether unlisted arcs at most double the gap, or add far less than the tolerance."""
    listed = replace(state, sums=state.sums._replace(unlisted_gain=0.0))
    gap, allowed = plan.cost - listed.bound(level), _allowed_gap(level, state, tolerance)
    return state.sums.unlisted_gain <= max(gap, 1e-4 * allowed)


def _allowed_gap(level: Level, state: SolverState, tolerance: Tolerance) -> float:
    typical = tolerance.typical * level.balanced.moved * level.rows
    return tolerance.tol * min(typical, abs(state.bound(level)))


def _quota(level: Level, state: SolverState) -> float:
    """The arcs that each column may have in the core at each order of magnitude of regret."""
    m, arcs = len(state.box.prices), state.sums.regrets.sum() / 2
    most = max(_MOST_ARCS, _MOST_ARCS_PER_COLUMN * m)
    for_rows = min((level.rows * m) ** 0.5, _MOST_FOR_ROWS * level.limits.core_arcs)
    budget = max(level.limits.core_arcs, level.limits.core_arcs_per_column * m, for_rows)
    budget *= _BUDGET_GROWTH ** min(state.steps, 99)
    whole = (_WHOLE_SAMPLE if level.is_sample else _WHOLE_LEVEL) * budget
    if not state.is_near and arcs <= min(whole, most):
        return np.inf
    return state.sums.quota(min(budget, most))


def _solve(level: Level, state: SolverState) -> Move:
    listings, sums, box, quota = state.listings, state.sums, state.box, _quota(level, state)
    sampling = None
    if quota < np.inf:
        rates = quota / np.maximum(sums.regrets, quota, dtype=np.float64)
        sampling = CoreSampling(rates, level.seed + state.steps, not state.is_near)
    core = level.core(listings, box, sampling)
    with level.runner.progress.stage("Solving"):
        return _solve_core(
            core, sums.load, level.balanced, box, listings.windows, not state.is_near
        )


def _radius_for(distance: Floats) -> Floats:
    """A price may go as far as it went, and be carried along as far as a group of others went."""
    return np.append(2 * (distance[:-1] + np.quantile(distance[:-1], 0.9)), 0.0)


def _solve_core(
    core: Core,
    load: Floats,
    balanced: Balanced,
    box: Box,
    windows: Floats,
    extrapolate: bool,
) -> Move:
    """Bring each column's `load`, which all rows make up, to its capacity by moving the core's.

    With `extrapolate`, a sampled row stands for the rows that were not drawn. That gives better
    prices, but no plan.
    """
    m, mass, size = len(load) - 1, float(load.sum()), core.size
    arcs = Arcs(starts(size), core.column, core.regret)
    own = core.column[arcs.start[:-1]]
    weight = core.weight / core.chance if extrapolate else core.weight
    capacity = balanced.capacity(mass) - load + np.bincount(own, weight, m + 1)
    whole, whole_weight = _with_dummy_row(arcs, weight, balanced.spare * mass, box.prices)
    change, flow, slack = solve_flow(whole, whole_weight, capacity, box.radius, windows, box.seed)

    gain = float((flow * whole.cost).sum())
    row, flow = np.repeat(np.arange(len(size)), size), flow[: len(arcs.cost)]
    used = np.flatnonzero(flow)
    taken_up = used[core.column[used] != own[row[used]]]
    changed = row[taken_up]
    reach = core.regret[taken_up] / (windows[core.column[taken_up]] + windows[own[changed]])
    sampled = (core.chance[changed] < 1).sum() / max(len(changed), 1) if extrapolate else 0.0
    if extrapolate and not sampled:
        flow[used] *= core.chance[row[used]]
    paid = flow[used] * core.cost[used]
    entries = used[np.isin(row[used], changed, kind="table")]
    wanted = _wanted_arcs(balanced, mass)
    factors = _window_factors(arcs, row, 1 / core.chance, change, windows, wanted, box.noise)
    return Move(
        box.prices + change,
        np.append(np.maximum(windows[:m] * factors, _NARROWEST * box.scale), 0.0),
        slack,
        gain,
        bool(slack or reach.max(initial=0) > _STRAY),
        float(sampled),
        core.row[row[entries]],
        core.column[entries],
        flow[entries],
        float(core.paid[0] + paid.sum()),
        float(core.paid[1] + np.abs(paid).sum()),
    )


def _with_dummy_row(
    arcs: Arcs, weight: Floats, spare: float, prices: Floats
) -> tuple[Arcs, Floats]:
    if not spare:
        return arcs, weight
    start = np.append(arcs.start, len(arcs.cost) + len(prices) - 1)
    column = np.append(arcs.column, np.arange(len(prices) - 1, dtype=np.int32))
    regret = np.append(arcs.cost, prices[:-1].max() - prices[:-1])
    return Arcs(start, column, regret), np.append(weight, spare)


def _wanted_arcs(balanced: Balanced, rows: float) -> Floats:
    needed = _ARCS_PER_ROOT * np.sqrt(balanced.columns * rows) + _FEWEST_ARCS
    return np.asarray(needed * np.clip(_CHEAP_ARCS_PER_ROW * rows / needed.sum(), 1, _AMPLE))


def _window_factors(
    arcs: Arcs,
    row: Ints,
    copies: Floats,
    change: Floats,
    windows: Floats,
    wanted: Floats,
    noise: float,
) -> Floats:
    """By how much each window must change for about `wanted` arcs to fall within it."""
    chosen, least = arcs.cheapest(change)
    regret = arcs.cost - change[arcs.column] - least[row]
    m, steps = len(windows) - 1, len(_WINDOW_FACTORS)
    counts = np.zeros((m + 1) * steps)
    regret[regret < 16 * noise] = 0  # ties, which no narrower window would part
    for column in arcs.column, arcs.column[chosen][row]:
        own = windows[column]
        near = np.flatnonzero((regret > _TIE * own) & (regret < _WINDOW_FACTORS[-1] * own))
        step = np.ceil(4 * np.log2(regret[near] / own[near] / _WINDOW_FACTORS[0]))
        bins = column[near] * steps + step.clip(0, steps - 1).astype(np.int64)
        counts += np.bincount(bins, copies[row[near]], len(counts))
    within = counts.reshape(m + 1, steps)[:m, :-1].cumsum(axis=1)
    return np.asarray(_WINDOW_FACTORS[(within < wanted[:, None]).sum(axis=1)])
