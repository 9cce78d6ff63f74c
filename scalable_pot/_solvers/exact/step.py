"""One step of column generation, with prices held in a box (the boxstep method).

`propose` solves the core over the listed arcs, and so finds the best prices in the box. `step`
then looks at all rows from those prices, and lists the arcs that were missing.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from scalable_pot._execute.checkpoint import digest
from scalable_pot._solvers.exact.adjust import adjust_prices, narrowed
from scalable_pot._solvers.exact.core import Box, CoreSampling, RowSums
from scalable_pot._solvers.exact.levels import Guess, Level, Listings
from scalable_pot._solvers.exact.move import Move, radius_for, solve_core

# More rows make a pass dearer, and a larger core saves passes. But all workers wait for its solve.
_MOST_FOR_ROWS = 5  # times the usual budget
# Up to so many budgets, solving all open rows once is quicker than several draws of them.
_WHOLE_SAMPLE, _WHOLE_LEVEL = 5, 12
_BUDGET_GROWTH, _MOST_ARCS, _MOST_ARCS_PER_COLUMN = 1.25, 2_000_000, 120
_NEARLY_PLAN = 0.5  # of a move's rows may have been sampled, for the next to be made a plan
_LEAST_GROWTH, _MOST_GROWTH = 8.0, 1e4  # of the radius, after slack
_LITTLE_SLACK = 0.01  # of the rows
_WIDEST = 1e250  # beyond any cost


class Tolerance(NamedTuple):
    tol: float
    typical: float  # cost, per unit of mass that moves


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
    state = SolverState(listings, box, sums, sums.scanned)
    return _with_prices_adjusted(level, state) if level.has_many_columns else state


def _with_prices_adjusted(level: Level, state: SolverState) -> SolverState:
    """Let the workers do what they can: adjust prices, list the arcs there, and adjust again."""
    box, sums = adjust_prices(level, state.listings, state.box, state.sums)
    if box is state.box:  # no pass helped
        return state
    windows = state.listings.windows / 2
    box = narrowed(level, box, sums, windows)
    listings, sums = level.scan(box, windows, state.listings)
    level.runner.forget(state.listings.name)
    return SolverState(
        listings, *adjust_prices(level, listings, box, sums), state.scanned + sums.scanned
    )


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

    windows = guess.windows if move.has_strayed else move.windows / 4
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
        radius = np.maximum(radius / 4, guess.radius if move.has_strayed else radius_for(distance))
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
    m, arcs = len(state.box.prices), state.sums.open_arcs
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
        return solve_core(core, sums.load, level.balanced, box, listings.windows, not state.is_near)
