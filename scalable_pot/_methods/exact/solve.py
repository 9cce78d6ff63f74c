"""The exact method's main loop."""

import logging
import time
import warnings
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from scalable_pot._coordinator.blocks import Blocks
from scalable_pot._coordinator.runner import Runner
from scalable_pot._errors import ConvergenceWarning
from scalable_pot._methods.exact.answer import Terms, block_answer
from scalable_pot._methods.exact.balanced import Balanced
from scalable_pot._methods.exact.core import Region, Step, solve_listed
from scalable_pot._methods.exact.level import E, Level, Scan, make_level, rates
from scalable_pot._methods.exact.options import Exact
from scalable_pot._methods.exact.plan import Bill, Plan, bill, plan_of, repaired
from scalable_pot._methods.exact.start import Guess, first_guess
from scalable_pot._methods.margins import MarginScorer
from scalable_pot._methods.problem import Answer, Problem, Solution
from scalable_pot._methods.rows import split
from scalable_pot._types import Floats

_COARSE_ROUNDS = 20
_ROUND_OFF = 1e-14


class Estimate(NamedTuple):
    prices: Floats
    window: float
    scanned: float  # rows


class Certified(NamedTuple):
    plans: Blocks[Plan]
    scan: Scan
    bill: Bill
    gap: float
    history: list[dict[str, float]]


def solve_exact(
    problem: Problem, options: Exact, runner: Runner, start: Floats | None = None
) -> Solution:
    """`start` holds prices from a similar problem, which take the place of the coarse levels."""
    balanced, n = Balanced.of(problem), len(problem.rows)
    costs = runner.share(balanced.costs)
    *coarse, _ = rates(n, len(balanced.columns))
    guess, history = first_guess(problem.rows, balanced, runner), []

    for rate in coarse:
        def work() -> Estimate:
            return _estimate(make_level(problem, rate, balanced, costs, runner), guess)
        prices, window, scanned = runner.remember(f"level-{rate}", work, Estimate)
        guess = Guess(prices, window)
        history.append({"rows": round(rate * n), "scanned": scanned / n})

    level = make_level(problem, 1.0, balanced, costs, runner)
    plans, scan, paid, gap, passes = _certify(level, guess, options)

    step = float(2.0 ** np.frexp(1e-9 * (paid.typical / (balanced.moved * n) or guess.window))[1])
    terms = Terms(scan.prices, balanced.group, problem.column_weights, balanced.unit, step, problem.seed)
    spans, weights = problem.rows.spans, None
    if isinstance(problem.row_weights, np.ndarray):
        weights = split(problem.row_weights / balanced.unit, spans, runner)
    answers = plans.map(block_answer, scan.listings, Blocks.of(spans), weights, terms)
    prices = scan.prices[balanced.group]
    return Solution(
        answers=runner.keep("Scoring", f"answers-{scan.tally.name}", answers, Answer),
        cost=paid.cost * balanced.unit,
        scorer=MarginScorer.of(problem, prices, step),
        prices=prices,
        lower_bound=scan.bound * balanced.unit,
        gap=gap,
        history=history + passes,
    )


class Search:
    """A trust region on the prices, around the best that the scans have confirmed."""

    def __init__(self, level: Level, guess: Guess) -> None:
        self.level, self.window = level, guess.window
        self.t=time.process_time()
        self.scan = level.scan(guess.prices, guess.window)
        self.region = Region(guess.prices, E("R", 3) * guess.window, guess.window, guess.window)
        self.best, self.scanned = self.scan.bound, self.scan.tally.scanned

    def solve(self, accuracy: float, jitter: float) -> Step:
        t=time.process_time()
        step = solve_listed(self.level, self.scan, self.region, accuracy, jitter)
        if E("V", 0): print(f"N={self.level.rows:.0f} W={self.window:.1e} R={self.region.radius:.1e} reach={self.region.window:.1e} slack={step.slack:.1f} regret/W={step.regret/self.window:.2f} dg/W={np.abs(step.prices-self.region.centre).max()/self.window:.1f} bound={self.scan.bound/self.level.rows:.8f} scanned={self.scan.tally.scanned/self.level.rows:.2f} scan {t-self.t:.2f} solve {time.process_time()-t:.2f}",flush=True)
        self.t=time.process_time()
        return step

    def advance(self, step: Step) -> None:
        """Scan at the step's prices, and move there if the true dual rose."""
        centre, radius, reach, _ = self.region
        moved = float(np.ptp(step.prices - centre))
        if step.slack:
            radius *= E("RG", 3)
            self.window = max(self.window * E("SW", 1), E("WF", 2) * step.regret)
        else:
            self.window = max(self.window / 4, min(self.window, E("WG", 0.5) * step.regret))
        reach = self.window + moved
        self.scan = self.level.scan(step.prices, self.window, self.scan, reach + self.region.window)
        self.scanned += self.scan.tally.scanned
        if self.scan.bound >= self.best:
            self.best, centre = self.scan.bound, step.prices
            reach = E("RE", 2) * self.window
            radius = radius if step.slack else max(radius / 4, 2 * self.window)
        else:
            reach = max(reach, self.region.window)
            radius = self.region.radius * (1 if step.slack else E("RS", 0.7))
        self.region = Region(centre, radius, reach, self.window)


def _estimate(level: Level, guess: Guess) -> Estimate:
    """Prices that suit a sample, as far as its own noise makes it worth finding them."""
    search, needed = Search(level, guess), 0.0
    if not search.scan.tally.mass:
        return Estimate(*guess, search.scanned)
    for _ in range(_COARSE_ROUNDS):
        step = search.solve(accuracy=search.window / E("CF", 30), jitter=0.0)
        needed = max(needed, step.regret)
        if step.slack <= E("SL", 0) * search.scan.tally.mass * level.balanced.moved and step.regret < E("OK", 0.7) * search.window:
            break
        search.advance(step)
    return Estimate(step.prices, max(E("WF", 2) * needed, guess.window / 6), search.scanned)


def _certify(level: Level, guess: Guess, options: Exact) -> Certified:
    runner, search, history = level.runner, Search(level, guess), []
    counted = 0.0
    for passes_left in reversed(range(options.max_passes)):
        scan, centre = search.scan, search.region.centre
        typical = min(abs(search.best), scan.tally.mass * level.balanced.moved * np.median(np.abs(centre[:-1]))) / scan.tally.mass
        step = search.solve(accuracy=0.0, jitter=max(options.tol * typical / 8, 1e-10 * search.window))
        plans = plan_of(step, scan, centre)
        if step.slack and not passes_left:
            plans = repaired(plans, step, scan, level)
        search.advance(step)
        history.append({"rows": level.rows, "scanned": (search.scanned - counted) / level.rows})
        counted = search.scanned
        if step.slack and passes_left:
            continue
        paid, bound = runner.fold("Costing", plans.map(bill), Bill.merge), search.scan.bound
        noise = _ROUND_OFF * (paid.magnitude + level.balanced.capacity(scan.tally.mass) @ np.abs(step.prices))
        excess = paid.cost - bound if paid.cost - bound > noise else 0.0
        gap = excess and excess / max(abs(paid.cost), abs(bound))
        runner.progress.gap = history[-1]["gap"] = gap
        if E("V", 0): print(f"   gap {gap:.1e}")
        if gap <= options.tol and excess <= options.tol * paid.typical:
            break
    else:
        warnings.warn(
            f"stopped after max_passes={options.max_passes} short of tol={options.tol:g}, with a "
            f"gap of {gap:.2g}; the plan is feasible, and more passes would improve it",
            ConvergenceWarning,
            stacklevel=5,
        )
    return Certified(plans, search.scan, paid, gap, history)
