"""Short lists from each positive's nearest rows, and coarse problems on both sides."""

import dask.config
import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

from benchmarks import draws
from scalable_pot import PointCloud, partial_wasserstein, solve_pu
from scalable_pot._solvers.exact.levels import SolverLimits
from tests.costs.test_kinds import KINDS, problem
from tests.oracles import lp_cost, pu_weights
from tests.scripted import ScriptedRunner
from tests.solvers.exact_runs import assert_certified, solved, solved_pu
from tests.solvers.test_exact_awkward import SHAPES

SMALL_CELLS = SolverLimits(coarse_cells=2)


def drawn(seed, n, m, d):
    """A block, its costs and their matrix, of each kind and shape in turn."""
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    points = list(SHAPES.values())[rng.integers(len(SHAPES) - 1)](rng, (n + m, d))
    if rng.random() < 0.3:  # the positives come in three bunches
        points[n:] = points[n + np.arange(m) % 3] + 1e-3 * rng.normal(size=(m, d))
    block, costs, matrix = problem(kind, points[:n], points[n:], rng)
    return block, costs, matrix, rng


def check(block, costs, matrix, p, q, mass, **arguments):
    """Gives the names of the work that the solve did."""
    runner = ScriptedRunner()
    with dask.config.set({"scalable-pot.block-rows": len(p) // 3}):
        result = solved(block, costs, p, q, mass, runner=runner, **arguments)
    assert_certified(result, matrix, p, q, mass)
    if matrix.size <= 12_000 and np.isfinite(matrix).all():
        assert result.cost == pytest.approx(lp_cost(matrix, p, q, mass), rel=2e-6, abs=1e-8 * mass)
    return " ".join(name for name, _ in runner.script.computed)


@pytest.mark.parametrize("seed", range(3 * len(KINDS)))
def test_short_lists_are_optimal(seed):
    n, m = [(600, 20), (3_000, 150), (900, 400)][seed // len(KINDS)]
    block, costs, matrix, rng = drawn(seed, n, m, d=2 + seed % 7)
    prior, noise = rng.choice([1, 7.3, n // 40]) / n, rng.choice([0, 0, 0.002, 0.3])
    p, q = pu_weights(n, m, prior, noise)
    if seed % 4 == 0:
        p *= rng.uniform(0.5, 2, n) * (rng.random(n) < 0.9)
    assert "nearest" in check(block, costs, matrix, p, q, prior)


@pytest.mark.parametrize("seed", range(3 * len(KINDS)))
def test_coarse_problems_lead_to_the_optimum(seed):
    n, m = [(111, 97), (700, 530), (1_500, 210)][seed // len(KINDS)]
    block, costs, matrix, rng = drawn(seed, n, m, d=[2, 3, 3, 100][seed % 4])
    p, q = (rng.lognormal(0, seed % 3, size) for size in (n, m))
    p, q = (each * (rng.random(len(each)) > 0.1 * (seed % 3)) for each in (p, q))
    p, q, is_complete = (
        p / p.sum(),
        rng.choice([1, 1, 0.4, 3]) * q / q.sum(),
        np.isfinite(matrix).all(),
    )
    mass = min(p.sum(), q.sum()) * (rng.choice([1, 1, 0.5]) if is_complete else 0.2)
    assert ("coarse" in check(block, costs, matrix, p, q, mass, limits=SMALL_CELLS)) == is_complete


@pytest.mark.parametrize(
    ("n", "m", "prior"),
    [(3_000, 60, 0.01), (3_000, 500, 0.6), (12_000, 2_100, 0.6)],
    ids=["short list", "coarse", "adjusted prices"],
)
def test_the_answer_is_the_same_on_any_runner(n, m, prior, runner):
    draw = draws.mixture(n, m, 5)
    with dask.config.set({"scalable-pot.block-rows": n // 4 - 50}):
        given = draw.unlabeled.round(1), draw.positives.round(1), prior
        result, expected = (
            solved_pu(*given, runner=each, limits=SolverLimits(local_pairs=0))
            for each in (runner, ScriptedRunner())
        )
    np.testing.assert_array_equal(result.scores, expected.scores)
    assert (result.plan() != expected.plan()).nnz == 0


@pytest.mark.parametrize("count", [1, 40, 1_500])
def test_a_short_list_takes_one_scan_and_few_rounds(count, script):
    draw = draws.mixture(100_000, 200, 16)
    result = solve_pu(draw.unlabeled, draw.positives, count=count)
    assert result.gap <= 1e-6
    assert sum(step["scanned"] for step in result._summary.history) < 1.01
    assert len(script.passes) <= 11  # one of them is the coordinator's own

    margins = (result.prices - cdist(draw.unlabeled[:5_000], draw.positives)).max(axis=1)
    assert (result.scores[:5_000] <= margins + 1e-7).all()
    assert spearmanr(result.scores[:5_000], margins).statistic > 0.9


@pytest.mark.parametrize("n", [30, 300, 1_001])
def test_a_plan_has_no_entries_that_are_only_round_off(n):
    x, y = np.random.default_rng(n).normal(size=(2, n, 2))
    plan = scipy.sparse.coo_array(partial_wasserstein(None, None, PointCloud(x, y)).plan())
    assert plan.nnz == n
    np.testing.assert_allclose(plan.data, 1 / n)


def test_clouds_need_few_steps_after_their_coarse_problems():
    x, y = draws.helix_and_cube(3_000)
    result = solved_pu(x, y, 1.0, metric="sqeuclidean")
    assert result.gap <= 1e-6
    assert len(result.history) <= 4
