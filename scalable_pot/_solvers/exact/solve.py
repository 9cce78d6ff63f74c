"""The exact method's main loop.

The dual has one price per positive, and given the prices each row decides alone. So samples of
growing size give ever better prices, a scan shortlists each row's columns near those prices, the
few rows with a real choice are solved together, and another scan certifies the outcome.
"""

import warnings
from functools import partial
from typing import NamedTuple

import numpy as np

from scalable_pot._data.rows import split
from scalable_pot._errors import ConvergenceWarning
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._solvers.exact.answer import Terms, block_answer
from scalable_pot._solvers.exact.balanced import Balanced
from scalable_pot._solvers.exact.certificate import Certificate, Optimum, score_step
from scalable_pot._solvers.exact.core import Core
from scalable_pot._solvers.exact.direct import is_small, solve_directly
from scalable_pot._solvers.exact.level import Ladder, Level, Scan
from scalable_pot._solvers.exact.options import Exact
from scalable_pot._solvers.exact.plan import Plan, bill, plan_of, repaired
from scalable_pot._solvers.exact.search import Search
from scalable_pot._solvers.exact.start import Guess, WarmStart, first_guess
from scalable_pot._solvers.exact.whole import make_whole
from scalable_pot._solvers.margins import MarginScorer
from scalable_pot._solvers.problem import Answer, Problem, Solution
from scalable_pot._types import Floats

_ROUNDS_PER_SAMPLE = 30
_SETTLED = 0.7  # of the window: a step with less regret stayed well within the lists
_WINDOW_IN_REGRETS, _MOST_NARROWING = 1.7, 6
# A sample can need forbidden pairs where all rows do not, and float64 finds no way back from there.
_RUNAWAY = 1e13  # windows

History = list[dict[str, float]]


def solve_exact(
    problem: Problem, options: Exact, runner: Runner, start: WarmStart | None = None
) -> Solution:
    found = solve_directly(problem, runner) if is_small(problem) else None
    if found is None or not found.certificate.meets(options.tol):
        found = _solve_by_levels(problem, options, runner, start)
    answers, prices, certificate, history = found
    typical = certificate.typical / problem.mass
    if certificate.round_off > 0.05 * certificate.sampled:
        warnings.warn(
            f"costs of about {np.abs(prices).max():.1g} beside typical ones of {typical:.1g} are "
            "beyond float64, so the other rows' labels and scores are unreliable; look for an "
            f"extreme value in positive {np.abs(prices).argmax()} or in the rows",
            ConvergenceWarning,
            stacklevel=4,
        )
    if options.whole_rows:
        answers, extra_cost = make_whole(answers, problem, prices, typical, runner)
        certificate = certificate._replace(cost=certificate.cost + extra_cost)
    return Solution(
        answers=answers,
        cost=certificate.cost,
        scorer=MarginScorer.of(problem, prices, score_step(typical)),
        prices=prices,
        lower_bound=certificate.bound,
        gap=certificate.gap,
        history=history,
    )


def _solve_by_levels(
    problem: Problem, options: Exact, runner: Runner, start: WarmStart | None
) -> Optimum:
    rows, n, balanced, weights = problem.rows, len(problem.rows), Balanced.of(problem), None
    if isinstance(problem.row_weights, np.ndarray):
        weights = split(problem.row_weights / balanced.unit, rows.spans, runner)
    ladder = Ladder(rows, weights, balanced, runner.share(balanced.costs), runner)

    guess, typical = first_guess(rows, balanced, runner)
    known_rows = 0.0
    if start is not None:
        guess, known_rows = start.improve(guess, balanced)
    history: History = []
    for rate in (rate for rate in ladder.sample_rates() if rate * n > known_rows):
        work = partial(_estimate, ladder, rate, guess)
        prices, window, scanned = runner.remember(f"level-{rate}", work, Estimate)
        guess = Guess(prices, window)
        history.append({"rows": round(rate * n), "scanned": scanned / n})
    plans, scan, certificate = _certify(ladder.level(), guess, typical, options, history)

    group, unit = balanced.group, balanced.unit
    certificate = Certificate(*(unit * amount for amount in certificate))
    step = score_step(certificate.typical / problem.mass)
    terms = Terms(scan.prices, group, problem.column_weights, unit, step, rows.seed)
    answers = plans.map(block_answer, scan.listings, Blocks.of(rows.spans), weights, terms)
    answers = runner.keep("Scoring", f"answers-{scan.name}", answers, Answer)
    return Optimum(answers, scan.prices[group], certificate, history)


class Estimate(NamedTuple):
    prices: Floats
    window: float
    scanned: float  # rows


def _estimate(ladder: Ladder, rate: float, guess: Guess) -> Estimate:
    """Prices that suit a sample, as far as its own noise makes it worth finding them."""
    level = ladder.sample(rate)
    search = Search(level, guess)
    if not search.scan.tally.mass:
        return Estimate(*guess, search.scanned)
    for _ in range(_ROUNDS_PER_SAMPLE):
        core = Core(level, search.scan, search.region)
        step = core.estimate()
        if np.ptp(step.prices - guess.prices) > _RUNAWAY * guess.window:
            return Estimate(*guess, search.scanned)
        if not step.slack and step.regret < _SETTLED * search.region.window:
            break
        search.advance(step)
    # The next sample is larger, so its prices move less than these did.
    needed = core.regret(guess.prices, step.prices)
    window = max(_WINDOW_IN_REGRETS * needed, guess.window / _MOST_NARROWING)
    return Estimate(step.prices, window, search.scanned)


def _certify(
    level: Level, guess: Guess, typical: float, options: Exact, history: History
) -> tuple[Blocks[Plan], Scan, Certificate]:
    """Solve over the listed arcs and check against all pairs, until the gap is small enough."""
    runner, search, counted = level.runner, Search(level, guess), 0.0
    capacity = level.balanced.capacity(level.rows)
    typical *= level.balanced.moved * level.rows
    for passes_left in reversed(range(options.max_passes)):
        allowed = options.tol * min(typical, abs(search.best_bound)) / level.rows
        coldest = max(allowed / 4, 1e-10 * search.region.window)
        step = Core(level, search.scan, search.region).finish(coldest)
        plans = plan_of(step, search.scan)
        if step.slack and not passes_left:
            plans = repaired(plans, step, search.scan, level)

        search.advance(step)
        history.append({"rows": level.rows, "scanned": (search.scanned - counted) / level.rows})
        counted = search.scanned
        if step.slack and passes_left:
            continue
        cost, absolute_cost = runner.fold("Costing", plans.map(bill)).tolist()
        absolute_prices = float(capacity @ np.abs(step.prices))
        certificate = Certificate(cost, search.scan.bound, absolute_cost, absolute_prices, typical)
        runner.progress.gap = history[-1]["gap"] = certificate.gap
        if certificate.meets(options.tol):
            break
    else:
        warnings.warn(
            f"stopped after max_passes={options.max_passes}, short of tol={options.tol:g}: the "
            f"plan is feasible and its gap is {certificate.gap:.2g}",
            ConvergenceWarning,
            stacklevel=6,
        )
    return plans, search.scan, certificate
