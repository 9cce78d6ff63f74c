"""A problem so small that one dense solve is quicker than levels and scans."""

import numpy as np

from scalable_pot._execute.runner import Runner
from scalable_pot._solvers.exact.certificate import Certificate, Optimum, score_step
from scalable_pot._solvers.exact.start import typical_cost
from scalable_pot._solvers.margins import ordered_scores
from scalable_pot._solvers.problem import Answer, Problem
from scalable_pot._solvers.simplex import solve_partial

_MOST_CELLS = 500_000


def is_small(problem: Problem) -> bool:
    rows = problem.rows
    is_pu = not isinstance(problem.row_weights, np.ndarray) and problem.column_weights.all()
    return bool(is_pu and len(rows.spans) == 1 and len(rows) * len(problem.costs) <= _MOST_CELLS)


def solve_directly(problem: Problem, runner: Runner) -> Optimum | None:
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

    paid, typical = flow * costs[row, column], typical_cost(costs) or 1.0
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
