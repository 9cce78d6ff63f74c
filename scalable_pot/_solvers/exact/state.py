"""The loop over one level: a state, its start, and a step.

This is column generation in a trust region. The core is solved over the listed arcs, with prices
held in a box, and a scan at the new prices lists the arcs that were missing.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from scalable_pot._execute.checkpoint import digest
from scalable_pot._solvers.exact.core import Census, Draw, View
from scalable_pot._solvers.exact.level import Level, Listings
from scalable_pot._solvers.exact.move import Move, radius_for, solve_core
from scalable_pot._solvers.exact.start import Guess

CORE_ARCS, CORE_ARCS_PER_COLUMN = 60_000, 30  # the budget of a first step
# More rows make a pass dearer, and a larger core saves passes. But all workers wait for its solve.
_MOST_FOR_ROWS = 5  # times CORE_ARCS
# Up to so many budgets, solving all open rows once is quicker than several draws of them.
_WHOLE_SAMPLE, _WHOLE_LEVEL = 5, 12
_BUDGET_GROWTH, _MOST_ARCS, _MOST_ARCS_PER_COLUMN = 1.25, 2_000_000, 120
_NEARLY_PLAN = 0.5  # of a move's rows may have been sampled, for the next to be made a plan
_LEAST_GROWTH, _MOST_GROWTH = 8.0, 1e4  # of the radius, after slack
_WIDEST = 1e250  # beyond any cost


class Accuracy(NamedTuple):
    tol: float
    typical: float  # cost, per unit of mass that moves


@dataclass(frozen=True)
class State:
    """The best prices so far, as a view with a box around them, and what all rows do there."""

    listings: Listings
    view: View
    census: Census
    scanned: float  # rows, over all scans
    steps: int = 0
    is_near: bool = False  # so that the core's own rows can correct the load
    slack: float = 0.0  # of the last move
    growth: float = _LEAST_GROWTH
    rejected: Move | None = None  # the last move, if it was made from this view too

    def bound(self, level: Level) -> float:
        """The dual's value at the view's prices, or less if unlisted arcs may count."""
        gain = self.census.gain + self.census.unlisted_gain
        return level.balanced.bound(self.view.prices, float(self.census.load.sum()), gain)


def start(level: Level, guess: Guess) -> State:
    view = View(guess.prices, guess.radius, 0.0, float(np.median(guess.windows[:-1])), level.seed)
    listings, census = level.scan(view, guess.windows)
    return State(listings, view, census, census.scanned)


def propose(level: Level, state: State) -> Move:
    """The best prices in the box for the listed arcs, as far as a core can tell."""
    name = digest(state.listings.name, *state.view, state.steps)
    return level.runner.remember(f"move-{name}", partial(_solve, level, state), Move)


def step(level: Level, state: State, move: Move, accuracy: Accuracy) -> State:
    """Look at all rows from the move's prices, and stay there unless the dual fell."""
    guess, new = _follow(state, move)
    if not move.has_strayed:
        new = replace(new, census=level.census(state.listings, new.view))
        if not move.is_plan or _is_complete(level, new, move, accuracy):
            return new

    windows = guess.windows if move.has_strayed else move.windows / 4
    listings, census = level.scan(new.view, windows, state.listings)
    level.runner.forget(state.listings.name)
    new = replace(new, listings=listings, census=census, scanned=state.scanned + census.scanned)
    bound = new.bound(level)
    if bound >= state.bound(level) - 2 * new.view.noise * level.rows - 1e-13 * abs(bound):
        return new
    # The scan has listed the arcs that misled this move, so the next from the same place is wiser.
    census = level.census(listings, state.view)._replace(unlisted_gain=state.census.unlisted_gain)
    return replace(
        state,
        listings=listings,
        census=census,
        scanned=new.scanned,
        steps=new.steps,
        is_near=False,
        rejected=move,
    )


def _follow(state: State, move: Move) -> tuple[Guess, State]:
    """The state at the move's prices, but for its census."""
    distance, radius = np.abs(move.prices - state.view.prices), state.view.radius
    guess, growth = move.guess(distance), _LEAST_GROWTH
    if move.slack > 0.9 * state.slack > 0:  # a longer move did not help, so it may have far to go
        growth = min(state.growth**2, _MOST_GROWTH)
    if move.slack:
        radius = np.maximum(radius, min(growth * distance.max(), _WIDEST) * np.sign(radius))
    else:
        radius = np.maximum(radius / 4, guess.radius if move.has_strayed else radius_for(distance))
        radius = np.maximum(radius, move.windows / 16)
    return guess, replace(
        state,
        view=state.view._replace(prices=move.prices, radius=radius),
        steps=state.steps + 1,
        is_near=not move.has_strayed and move.sampled < _NEARLY_PLAN,
        slack=move.slack,
        growth=growth,
        rejected=None,
    )


def with_ties_parted(level: Level, state: State, accuracy: Accuracy) -> State:
    """No prices part rows that tie, so if those overflow the core, costs get a little noise."""
    noise = max(_allowed_gap(level, state, accuracy) / level.rows / 16, 1e-12 * state.view.scale)
    ties = state.census.regrets[:-1, : state.view.bin_of(noise / 16) + 1]
    if 0 < state.view.noise < 4 * noise or ties.max() <= _quota(level, state):
        return state
    view = state.view._replace(noise=noise)
    return replace(state, view=view, census=level.census(state.listings, view), is_near=False)


def _is_complete(level: Level, state: State, plan: Move, accuracy: Accuracy) -> bool:
    """Whether unlisted arcs at most double the gap, or add far less than the tolerance."""
    listed = replace(state, census=state.census._replace(unlisted_gain=0.0))
    gap, allowed = plan.cost - listed.bound(level), _allowed_gap(level, state, accuracy)
    return state.census.unlisted_gain <= max(gap, 1e-4 * allowed)


def _allowed_gap(level: Level, state: State, accuracy: Accuracy) -> float:
    typical = accuracy.typical * level.balanced.moved * level.rows
    return accuracy.tol * min(typical, abs(state.bound(level)))


def _quota(level: Level, state: State) -> float:
    """The arcs that each column may have in the core at each order of magnitude of regret."""
    m, arcs = len(state.view.prices), state.census.regrets.sum() / 2
    most = max(_MOST_ARCS, _MOST_ARCS_PER_COLUMN * m)
    for_rows = min((level.rows * m) ** 0.5, _MOST_FOR_ROWS * CORE_ARCS)
    budget = max(CORE_ARCS, CORE_ARCS_PER_COLUMN * m, for_rows)
    budget *= _BUDGET_GROWTH ** min(state.steps, 99)
    whole = (_WHOLE_SAMPLE if level.is_sample else _WHOLE_LEVEL) * budget
    if not state.is_near and arcs <= min(whole, most):
        return np.inf
    return state.census.quota(min(budget, most))


def _solve(level: Level, state: State) -> Move:
    listings, census, view, quota = state.listings, state.census, state.view, _quota(level, state)
    draw = None
    if quota < np.inf:
        rates = quota / np.maximum(census.regrets, quota, dtype=np.float64)
        draw = Draw(rates, level.seed + state.steps, not state.is_near)
    core = level.core(listings, view, draw)
    with level.runner.progress.stage("Solving"):
        windows = listings.scan.windows
        return solve_core(
            core, census.load, level.balanced, view, windows, not state.is_near, state.rejected
        )
