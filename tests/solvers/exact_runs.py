"""The exact solver on its own, so that a test can give it limits, a start or a runner."""

from contextlib import closing, nullcontext
from types import SimpleNamespace

import numpy as np
import scipy.sparse

from scalable_pot import Exact
from scalable_pot._costs import point_costs
from scalable_pot._data.rows import survey
from scalable_pot._data.scaling import Scaling
from scalable_pot._execute.threads import ThreadRunner
from scalable_pot._solvers.exact import solve_exact
from scalable_pot._solvers.exact.levels import SolverLimits
from scalable_pot._solvers.problem import Problem
from tests.oracles import assert_feasible, dual_bound, pu_weights

# With these, a few hundred rows take the path of many millions.
SMALL_CORE = SolverLimits(core_arcs=20, core_arcs_per_column=2, local_pairs=0)


def solved(rows, costs, p, q, mass, *, options=None, runner=None, **arguments):
    with nullcontext(runner) if runner else closing(ThreadRunner()) as runner:
        surveyed = survey(rows, "rows", runner, seed=0, keep_sparse=True, allow_inf=True)
        problem = Problem(surveyed, costs, p[0] if np.ptp(p) == 0 else p, q, mass)
        solution = solve_exact(problem, options or Exact(), runner, **arguments)
        answers = runner.gather("Collecting", solution.answers)
    blocks = [
        scipy.sparse.csr_array((each.flow, (each.row, each.column)), (len(each.scores), len(q)))
        for each in answers
    ]
    scores = np.concatenate([each.scores for each in answers])
    return SimpleNamespace(
        **vars(solution), scores=scores, plan=lambda: scipy.sparse.vstack(blocks)
    )


def solved_pu(unlabeled, positives, prior, noise=0.0, metric="euclidean", **arguments):
    weights = pu_weights(unlabeled.shape[0], positives.shape[0], prior, noise)
    return solved(
        unlabeled, point_costs(positives, metric, Scaling()), *weights, prior, **arguments
    )


def assert_certified(result, costs, p, q, mass):
    """The plan is feasible, costs what the result says, and its prices prove it optimal."""
    plan = result.plan()
    assert_feasible(plan, p, q, mass)
    typical = np.abs(costs[costs < np.inf]).mean()
    entries, round_off = plan.tocoo(), 1e-12 * (q @ np.abs(result.prices) + mass * typical)
    cost = entries.data @ costs[entries.row, entries.col]
    assert abs(result.cost - cost) <= 1e-9 * abs(cost) + round_off
    bound = dual_bound(costs, p, q, mass, result.prices)
    assert result.lower_bound <= bound + 1e-9 * abs(bound) + round_off
    assert cost - bound <= 1e-6 * abs(cost) + round_off
