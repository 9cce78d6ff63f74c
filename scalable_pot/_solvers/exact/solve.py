"""The exact method's main loop.

The dual has one price per positive, and given the prices each row decides alone. Good prices come
cheaply, from nearest rows, coarse problems or samples. Then a scan lists each row's columns near
those prices, the rows with a close choice are solved together, and a look at all rows either
certifies the plan or lists what was missing.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from scalable_pot._checks import check_count, check_number, warn_caller
from scalable_pot._errors import ConvergenceWarning, InputError, RunError
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._solvers.exact import step as loop
from scalable_pot._solvers.exact.answer import (
    Certificate,
    Optimum,
    Plan,
    Terms,
    block_answer,
    score_step,
)
from scalable_pot._solvers.exact.coarse import coarse_guess, rate_to_coarsen
from scalable_pot._solvers.exact.levels import Guess, Level, ProblemLevels, SolverLimits
from scalable_pot._solvers.exact.nearest import start_short_list
from scalable_pot._solvers.exact.start import WarmStart, first_guess, probe_costs, typical_cost
from scalable_pot._solvers.exact.step import SolverState, Tolerance
from scalable_pot._solvers.exact.whole import make_whole
from scalable_pot._solvers.margins import MarginScorer, ordered_scores
from scalable_pot._solvers.problem import Answer, Entries, Problem, Solution
from scalable_pot._solvers.simplex import solve_partial
from scalable_pot._types import Floats

_STEPS_PER_SAMPLE = 12
_FEW_ROWS = 30_000  # after a smaller sample, a narrow box would save less than it risks
_SMALL_GAP = 0.01  # windows for each row that moves; such a gap is not worth a sample's next step
# A sample can need pairs of huge cost where all rows do not, and float64 finds no way back.
_RUNAWAY = 1e9  # first radii
_SUSPECT_STEPS = 6  # with no plan, after which forbidden pairs may be the cause
_STEPS_FOR_A_PLAN = 200

_USUAL_LIMITS = SolverLimits()

History = list[dict[str, float]]
_MOST_CELLS = 500_000


@dataclass(frozen=True, kw_only=True)
class Exact:
    """Solve the problem to optimality, and prove it.

    Parameters
    ----------
    tol
        The largest certified gap, relative both to the cost and to a typical (median) cost.
    max_passes
        After this many rounds of solving and checking against all rows, the first feasible plan is
        returned with its true gap, and with a `ConvergenceWarning` if that is above `tol`.
    whole_rows
        Move each row entirely or not at all, but for one row where the mass is not a whole number
        of rows. `cost` is then that plan's, and `tol` applies to the solve that precedes it.

    Examples
    --------
    >>> Exact(tol=1e-8).tol
    1e-08
    """

    tol: float = 1e-6
    max_passes: int = 50
    whole_rows: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "tol", check_number("tol", self.tol, 0, 1))
        object.__setattr__(self, "max_passes", check_count("max_passes", self.max_passes))
        if not isinstance(self.whole_rows, bool):
            raise InputError(f"whole_rows must be True or False, not {self.whole_rows!r}")


def solve_exact(
    problem: Problem,
    options: Exact,
    runner: Runner,
    start: WarmStart | None = None,
    limits: SolverLimits = _USUAL_LIMITS,
) -> Solution:
    """A `start` holds the prices of a similar problem."""
    found = _solve_directly(problem, runner) if _is_small(problem) else None
    if found is None or not found.certificate.meets(options.tol):
        found = _solve_by_levels(problem, options, runner, start, limits)
    answers, longest_plan, prices, certificate, history = found
    typical = certificate.typical / problem.mass
    if not certificate.meets(options.tol):
        warn_caller(
            f"stopped after max_passes={options.max_passes}, short of tol={options.tol:g}: the "
            f"plan is feasible and its gap is {certificate.gap:.2g}",
            ConvergenceWarning,
        )
    if certificate.round_off > 0.05 * certificate.sampled:
        warn_caller(
            f"costs of about {np.abs(prices).max():.1g} beside typical ones of {typical:.1g} are "
            "beyond float64, so the other rows' labels and scores are unreliable; look for an "
            f"extreme value in positive {np.abs(prices).argmax()} or in the rows",
            ConvergenceWarning,
        )
    if options.whole_rows:
        answers, extra_cost = make_whole(answers, problem, prices, typical, runner)
        longest_plan = runner.fold("Scoring", answers.map(_plan_length), max)
        certificate = certificate._replace(cost=certificate.cost + extra_cost)
    return Solution(
        answers=answers,
        cost=certificate.cost,
        scorer=MarginScorer.of(problem, prices, score_step(typical)),
        prices=prices,
        lower_bound=certificate.bound,
        gap=certificate.gap,
        history=history,
        longest_plan=longest_plan,
    )


def _solve_by_levels(
    problem: Problem, options: Exact, runner: Runner, start: WarmStart | None, limits: SolverLimits
) -> Optimum:
    """Find good prices cheaply, then step on all rows until a plan is certified."""
    levels, history = ProblemLevels.of(problem, limits, runner), History()
    probe = probe_costs(levels)
    tolerance = Tolerance(options.tol, typical_cost(probe))
    state = None if start else start_short_list(levels, tolerance.typical)
    if state is None:
        state = loop.start(levels.level(), _climb(levels, probe, start, tolerance, history))
    state, plan, certificate = _certify(problem, levels.level(), state, tolerance, options, history)

    prices, group, unit = state.box.prices, levels.balanced.group, levels.balanced.unit
    certificate = Certificate(*(unit * amount for amount in certificate))
    step = score_step(certificate.typical / problem.mass)
    terms = runner.share(Terms(plan, prices, group, problem.column_weights, unit, step))
    spans = Blocks.of(problem.rows.spans)
    answers = state.listings.blocks.map(block_answer, spans, levels.weights, terms)
    answers = runner.saved(answers, f"answers-{state.listings.scan.name}-{state.steps}", Answer)
    longest = runner.fold("Scoring", answers.map(_plan_length), max)
    runner.forget(state.listings.name)
    answers = runner.cached(answers, 8 * len(problem.rows) + 16 * longest * len(answers))
    return Optimum(answers, longest, prices[group], certificate, history)


def _plan_length(answer: Answer) -> int:
    return len(answer.flow)


class _SolvedSample(NamedTuple):
    prices: Floats
    windows: Floats
    radius: Floats
    noise: float
    scanned: float  # rows


def _climb(
    levels: ProblemLevels,
    probe: Floats,
    start: WarmStart | None,
    tolerance: Tolerance,
    history: History,
) -> Guess:
    """Prices for all rows: from coarse problems or a few rows, then from ever larger samples."""
    n, runner, rates = len(levels.rows), levels.runner, list(levels.sample_rates())

    def improve(level: Level, guess: Guess) -> Guess:
        return _estimate(level, guess, tolerance)[0]

    rate = None if start else rate_to_coarsen(levels, probe)
    if rate is not None:
        work = partial(coarse_guess, levels, rate, improve)
        guess, known_rows = runner.remember("coarse", work, Guess), rate * n / 2
    else:
        guess = first_guess(probe, levels.balanced, levels.rows.seed)
        guess, known_rows = start.improve(guess, levels.balanced) if start else (guess, 0.0)

    def solve(rate: float, guess: Guess) -> _SolvedSample:
        better, scanned = _estimate(levels.sample(rate), guess, tolerance)
        return _SolvedSample(*better, scanned)

    for rate in (rate for rate in rates if rate * n > known_rows):
        solved = runner.remember(f"sample-{rate}", partial(solve, rate, guess), _SolvedSample)
        guess = Guess(*solved[:-1])
        history.append({"rows": round(rate * n), "scanned": solved.scanned / n})
    return guess


def _estimate(level: Level, guess: Guess, tolerance: Tolerance) -> tuple[Guess, float]:
    """Prices that suit a level, as far as its own noise warrants, and the rows that it scanned."""
    state = loop.with_ties_parted(level, loop.start(level, guess), tolerance)
    while state.sums.load.any() and state.steps < _STEPS_PER_SAMPLE:
        move = loop.propose(level, state)
        distance = level.balanced.distance(move.prices, guess.prices)
        hoped = state.bound(level) + move.gain
        if (distance > _RUNAWAY * guess.radius).any():
            break
        if move.has_strayed:
            state = loop.step(level, state, move, tolerance)
            moving = level.balanced.moved * level.rows
            small_gap = _SMALL_GAP * float(np.median(move.windows[:-1])) * moving
            if move.slack or hoped - state.bound(level) > small_gap:
                continue
        # The next sample is larger, so its prices move less than these did.
        _, windows, radius, _ = move.guess(distance / 2)
        if level.rows < _FEW_ROWS:
            radius = np.maximum(radius, guess.radius)
        prices = state.box.prices if move.has_strayed else move.prices
        guess = Guess(prices, windows, radius, state.box.noise)
        break
    level.runner.forget(state.listings.name)
    return guess, state.scanned


def _certify(
    problem: Problem,
    level: Level,
    state: SolverState,
    tolerance: Tolerance,
    options: Exact,
    history: History,
) -> tuple[SolverState, Plan, Certificate]:
    """Step until a plan's cost is within the tolerance of a lower bound."""
    scanned, has_plan = 0.0, False
    while state.steps < options.max_passes + _STEPS_FOR_A_PLAN:
        before = loop.with_ties_parted(level, state, tolerance)
        move = loop.propose(level, before)
        state = loop.step(level, before, move, tolerance)

        history.append({"rows": level.rows, "scanned": (state.scanned - scanned) / level.rows})
        scanned, has_plan = state.scanned, has_plan or not move.slack
        if state.steps == _SUSPECT_STEPS and not has_plan:
            _check_that_the_mass_can_move(problem, level.runner)
        if not move.is_plan:
            continue
        prices = float(level.balanced.capacity(level.rows) @ np.abs(state.box.prices))
        typical = tolerance.typical * level.balanced.moved * level.rows
        certificate = Certificate(
            move.cost, state.bound(level), move.absolute_cost, prices, typical
        )
        level.runner.progress.gap = history[-1]["gap"] = certificate.gap
        if certificate.meets(options.tol) or state.steps >= options.max_passes:
            entries = Entries(move.row, move.column, move.flow)
            is_earlier = state.listings is not before.listings
            return state, Plan(entries, before.box, is_earlier), certificate
    raise RunError(f"the exact method found no feasible plan in {state.steps} passes")


def _check_that_the_mass_can_move(problem: Problem, runner: Runner) -> None:
    """At a cost of 1 for each forbidden pair, the optimum is the mass that cannot avoid them."""
    if (costs := problem.costs.forbidden()) is None:
        return
    checkpoint, runner.checkpoint = runner.checkpoint, None  # names hold for one solve only
    try:
        stuck = solve_exact(replace(problem, costs=costs), Exact(), runner)
    finally:
        runner.checkpoint = checkpoint
    if (stuck.lower_bound or 0.0) > 1e-12 * problem.mass:
        raise InputError(
            f"at most {problem.mass - stuck.cost:.9g} of the mass {problem.mass:.9g} can move "
            "without using a forbidden pair; move less, or allow more pairs"
        )


def _is_small(problem: Problem) -> bool:
    rows = problem.rows
    is_pu = not isinstance(problem.row_weights, np.ndarray) and problem.column_weights.all()
    return bool(is_pu and len(rows.spans) == 1 and len(rows) * len(problem.costs) <= _MOST_CELLS)


def _solve_directly(problem: Problem, runner: Runner) -> Optimum | None:
    """None where a pair is forbidden, which the dense simplex cannot express."""
    n, q, mass = len(problem.rows), problem.column_weights, problem.mass
    p = np.full(n, problem.row_weights)
    part = problem.rows.gathered(1.0, runner)
    # The simplex breaks ties by position, so positions are drawn at random.
    order = np.random.default_rng(problem.seed).permutation(n)
    with runner.progress.stage("Solving"):
        costs = problem.costs.dense(part.values[order])
        if np.isinf(costs).any():
            return None
        row, column, flow, prices = solve_partial(costs, p, q, mass)

    paid, typical = flow * costs[row, column], typical_cost(costs)
    margins = -np.subtract(costs, prices, out=costs).min(axis=1)
    bound = q @ prices - (q.sum() - mass) * prices.max() - p @ np.maximum(margins, 0)
    sums = paid.sum(), bound, np.abs(paid).sum(), q @ np.abs(prices), typical * mass
    certificate = Certificate(*map(float, sums))
    step = score_step(certificate.typical / mass)

    scores = np.empty(n)
    scores[order] = ordered_scores(margins, np.bincount(row, flow, n) / p, step)
    answer = Answer(scores, order[row].astype(np.int32), column.astype(np.int32), flow)
    history = [{"rows": n, "scanned": 1.0, "gap": certificate.gap}]
    return Optimum(runner.spread([answer]), len(flow), prices, certificate, history)
