from itertools import combinations

import dask.config
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from scalable_pot import ConvergenceWarning, Exact, RunError, solve_pu, solve_pu_from_costs
from scalable_pot._solvers.exact import WarmStart
from scalable_pot._solvers.exact.answer import Certificate
from scalable_pot._solvers.exact.levels import SolverLimits
from tests.oracles import assert_feasible, dual_bound, lp_cost, lp_plan, pu_weights
from tests.solvers.exact_runs import SMALL_CORE, assert_certified, solved_pu


def blobs(seed=0, n=400, m=12, d=3):
    rng = np.random.default_rng(seed)
    unlabeled = rng.normal(size=(n, d)) + 2 * (rng.random((n, 1)) < 0.6)
    return unlabeled, rng.normal(size=(m, d))


def check(result, costs, prior, noise=0.0):
    """The plan is feasible and costs what the result says, and the prices prove its bound."""
    p, q = pu_weights(*costs.shape, prior, noise)
    plan, round_off = result.plan(), 1e-11 * np.abs(result.prices).max() + 1e-11 * result.cost
    assert_feasible(plan, p, q, prior)
    assert result.cost == pytest.approx((plan * costs).sum(), rel=1e-9, abs=round_off)
    bound = dual_bound(costs, p, q, prior, result.prices)
    assert result.lower_bound == pytest.approx(bound, rel=1e-9, abs=round_off)
    np.testing.assert_allclose(result.mass, plan.sum(axis=1) / p, atol=1e-8)
    ones = result.labels == 1
    assert ones.sum() == round(prior * len(p))
    assert result.scores[ones].min(initial=np.inf) >= result.scores[~ones].max(initial=-np.inf)
    assert result.mass[ones].min(initial=1) >= result.mass[~ones].max(initial=0) - 1e-8


def check_optimal(unlabeled, positives, prior, noise=0.0, metric="euclidean"):
    result = solve_pu(unlabeled, positives, prior, noise=noise, metric=metric)
    costs = cdist(unlabeled, positives, metric)
    check(result, costs, prior, noise)
    optimum = lp_cost(costs, *pu_weights(*costs.shape, prior, noise), prior)
    assert result.cost == pytest.approx(optimum, rel=1e-6, abs=1e-12 * costs.max())
    assert result.gap <= 1e-6
    return result


def check_solver(unlabeled, positives, prior, noise=0.0, metric="euclidean", **arguments):
    result = solved_pu(unlabeled, positives, prior, noise, metric, **arguments)
    costs = cdist(unlabeled, positives, metric)
    weights = pu_weights(*costs.shape, prior, noise)
    assert_certified(result, costs, *weights, prior)
    optimum = lp_cost(costs, *weights, prior)
    assert result.cost == pytest.approx(optimum, rel=1e-6, abs=1e-12 * costs.max())
    return result


U, P = blobs()
WHOLE = np.random.default_rng(1).integers(0, 3, (412, 3))
CASES = {
    "plain": (U, P, 0.4),
    "noise": (U, P, 0.4, 0.1),
    "most noise": (U, P, 0.4, 0.6),
    "sqeuclidean": (U, P, 0.4, 0.0, "sqeuclidean"),
    "cosine": (U, P, 0.4, 0.05, "cosine"),
    "cityblock": (U, P, 0.4, 0.0, "cityblock"),
    "duplicates": (WHOLE[:400], WHOLE[400:], 0.37, 0.02),
    "all rows equal": (np.ones((400, 3)), np.ones((12, 3)), 0.3),
    "equal unlabeled rows": (np.ones((400, 3)), P, 0.3),
    "one column": (U[:, :1], P[:, :1], 0.5),
    "one positive": (U, P[:1], 0.3),
    "prior of 1": (U, P, 1.0),
    "prior too small for a label": (U, P, 1e-4),
    "offset": (U + 1e6, P + 1e6, 0.4),
    "tiny": (U * 1e-9, P * 1e-9, 0.4),
    "huge": (U * 1e30, P * 1e30, 0.4, 0.0, "sqeuclidean"),
    "uint8": ((U * 30 + 100).astype(np.uint8), (P * 30 + 100).astype(np.uint8), 0.4),
    "float32": (U.astype(np.float32), P.astype(np.float32), 0.4),
}


@pytest.mark.parametrize("case", CASES)
def test_cost_equals_the_lp(case, small_blocks):
    check_optimal(*CASES[case])


@pytest.mark.parametrize("case", CASES)
def test_a_sampled_core_ends_at_the_lp(case, small_blocks):
    check_solver(*CASES[case], limits=SMALL_CORE)


def test_a_sampled_core_gives_the_same_answer_on_any_runner(runner, small_blocks):
    result, expected = (solved_pu(U, P, 0.4, limits=SMALL_CORE, runner=r) for r in (runner, None))
    assert result.history[0]["rows"] < 400, "no sample was solved first"
    np.testing.assert_array_equal(result.scores, expected.scores)
    assert (result.plan() != expected.plan()).nnz == 0


@pytest.mark.parametrize("case", CASES)
def test_the_small_problem_shortcut_equals_the_lp(case):
    assert len(check_optimal(*CASES[case])._summary.history) == 1


@pytest.mark.parametrize("drift", [0.0, 1e-3, np.inf])
@pytest.mark.parametrize("error", [0.0, 0.1, 100.0])
def test_a_misleading_warm_start_still_ends_at_the_optimum(error, drift, small_blocks):
    prices = solve_pu(U, P, 0.4).prices + error * np.random.default_rng(0).normal(size=len(P))
    first_level = check_solver(U, P, 0.4, start=WarmStart(prices, drift)).history[0]["rows"]
    assert (first_level == len(U)) == np.isfinite(drift)


def test_more_positives_than_rows(small_blocks):
    for case in (
        (*blobs(n=100, m=130), 0.35, 0.01),
        (*blobs(n=3, m=200), 0.5),
        (*blobs(n=1, m=1), 0.5),
    ):
        check_optimal(*case)
        check_solver(*case, limits=SMALL_CORE)


@pytest.mark.parametrize("seed", range(20))
def test_random_problems(seed, small_blocks):
    rng = np.random.default_rng(seed)
    unlabeled, positives = blobs(
        seed, rng.integers(1, 300), rng.integers(1, 30), rng.integers(1, 9)
    )
    digits, prior = rng.choice([0, 1, 9]), rng.uniform(0.01, 1)
    noise = rng.choice([0, rng.uniform(0, 1 - prior)])
    metric = rng.choice(["euclidean", "sqeuclidean", "cityblock"])
    check_optimal(unlabeled.round(digits), positives.round(digits), prior, noise, str(metric))


@pytest.mark.parametrize("distance", [1e3, 1e9])
@pytest.mark.parametrize("noise", [0.0, 0.01, 0.1])
def test_a_far_positive_does_not_disturb_the_other_rows(distance, noise, small_blocks):
    positives = np.vstack([P, [distance, 0, 0]])
    costs = cdist(U, positives)
    result = solve_pu(U, positives, 0.4, noise=noise)
    check(result, costs, 0.4, noise)
    # Its column carries as little as it can at any large distance, so the LP can have it nearer.
    costs[:, -1] -= distance - 1e3
    best = lp_plan(costs, *pu_weights(*costs.shape, 0.4, noise), 0.4)
    np.testing.assert_allclose(result.plan().toarray(), best, atol=1e-7)
    sampled = solved_pu(U, positives, 0.4, noise, limits=SMALL_CORE)
    np.testing.assert_allclose(sampled.plan().toarray(), best, atol=1e-7)


@pytest.mark.parametrize(
    ("share", "prior", "huge"),
    [(0.002, 0.02, 1e12), (0.1, 0.3, 1e30), (0.3, 0.3, 1e30), (0.1, 0.3, 1e99), (0.3, 0.3, 1e50)],
)
def test_the_cost_of_forbidden_pairs_does_not_change_the_optimum(share, prior, huge):
    rng = np.random.default_rng(0)
    allowed, costs = rng.random((12_000, 50)) < share, rng.random((12_000, 50))
    mild, result = (solve_pu_from_costs(np.where(allowed, costs, c), prior) for c in (1e3, huge))
    assert result.cost == pytest.approx(mild.cost, rel=1e-6)
    check(result, np.where(allowed, costs, huge), prior)


def test_a_huge_fill_value_in_half_of_the_rows():
    unlabeled, positives = blobs(n=12_000, m=60)
    unlabeled[::2, 0] = positives[::2, 0] = np.finfo(np.float32).max
    result = solve_pu(unlabeled, positives, 0.3)
    check(result, cdist(unlabeled, positives), 0.3)
    assert result.gap <= 1e-6


def test_a_positive_too_far_for_float64_draws_a_warning():
    with pytest.warns(ConvergenceWarning, match="positive 12"):
        solve_pu(U, np.vstack([P, [1e20, 0, 0]]), 0.4)


def test_far_rows_that_must_move_do_so_in_few_passes(small_blocks):
    unlabeled = np.vstack([U, [[1e9, 0, 0]]])
    result = solve_pu(unlabeled, P, 0.3, noise=0.7, method=Exact(max_passes=15))
    assert result.mass[-1] == 1


@pytest.mark.parametrize("d", [1, 2])
def test_lists_too_short_for_the_window_still_converge(d, small_blocks):
    check_solver(*blobs(n=500, m=40, d=d), 0.5, limits=SolverLimits(room=2))


@pytest.mark.parametrize("noise", [0.0, 0.05])
@pytest.mark.parametrize("seed", range(2))
def test_stopping_short_warns_and_returns_a_feasible_plan(seed, noise, small_blocks):
    unlabeled, positives = blobs(seed, n=90, m=60, d=2)
    short = {"options": Exact(max_passes=1), "limits": SolverLimits(room=seed)}
    with pytest.warns(ConvergenceWarning, match="max_passes=1"):
        result = solved_pu(unlabeled, positives, 0.5, noise, **short)
    costs, weights = cdist(unlabeled, positives), pu_weights(90, 60, 0.5, noise)
    assert_feasible(result.plan(), *weights, 0.5)
    assert result.cost == pytest.approx((result.plan() * costs).sum())
    assert result.lower_bound == pytest.approx(dual_bound(costs, *weights, 0.5, result.prices))
    larger = max(result.cost, abs(result.lower_bound))
    assert result.gap == pytest.approx((result.cost - result.lower_bound) / larger)
    assert result.gap > 1e-6


@pytest.mark.parametrize("rows_per_block", [500, 4000])
def test_ties_are_not_broken_by_position(rows_per_block):
    with dask.config.set({"scalable-pot.block-rows": rows_per_block}):
        equal = solve_pu(np.zeros((4000, 2)), np.ones((5, 2)), 0.5).labels
        offsets = np.arange(4000.0)[:, None] * [0, 1]  # rows differ only where no plan goes
        tied = solve_pu_from_costs(np.hstack([np.ones((4000, 3)), 9 + offsets]), 0.25, noise=0.5)
    assert 0.35 < equal[:2000].mean() < 0.65
    assert 0.2 < tied.labels[:2000].mean() < 0.3
    assert 0.45 < tied.mass[:2000].mean() < 0.55


def test_whole_rows_against_brute_force():
    reached = []
    for seed, (n, m, moved) in enumerate([(8, 4, 2), (9, 2, 3), (8, 3, 4), (7, 6, 3)] * 4):
        unlabeled, positives = blobs(seed, n, m, d=2)
        costs, prior = cdist(unlabeled, positives), moved / n
        p, q = pu_weights(n, m, prior)
        subsets = map(list, combinations(range(n), moved))
        optimum = min(lp_cost(costs[rows], p[rows], q, prior) for rows in subsets)
        result = solve_pu(unlabeled, positives, prior, method=Exact(whole_rows=True))
        check(result, costs, prior)
        assert set(result.mass) == {0, 1}
        assert result.lower_bound <= optimum * (1 + 1e-9) <= result.cost * (1 + 2e-9)
        reached.append(result.cost <= optimum * (1 + 1e-9))
    print(f"whole rows reached the optimum on {sum(reached)} of {len(reached)} problems")
    assert np.mean(reached) >= 0.6


@pytest.mark.parametrize(("prior", "noise"), [(0.1, 0.0), (0.1234, 0.0), (0.1, 0.03)])
def test_whole_rows_split_at_most_one_row(prior, noise, small_blocks):
    unlabeled, positives = blobs(n=900, m=70, d=8)
    relaxed = solve_pu(unlabeled, positives, prior, noise=noise)
    result = solve_pu(unlabeled, positives, prior, noise=noise, method=Exact(whole_rows=True))
    check(result, cdist(unlabeled, positives), prior, noise)
    assert ((relaxed.mass > 0) & (relaxed.mass < 1)).sum() > 1
    assert ((result.mass > 0) & (result.mass < 1)).sum() == ((prior, noise) != (0.1, 0.0))
    assert relaxed.cost <= result.cost <= 1.05 * relaxed.cost


def test_a_bound_above_the_cost_is_an_error_and_no_gap_of_zero():
    impossible = Certificate(cost=1, bound=1.1, absolute_cost=1, absolute_prices=2, sampled=1)
    with pytest.raises(RunError, match="above the plan's cost"):
        impossible.meets(1e-6)
