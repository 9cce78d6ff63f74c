import warnings

import numpy as np
import pytest

from scalable_pot import InputError, RunError
from scalable_pot._solvers.simplex import solve_partial
from tests.oracles import assert_feasible, dual_bound, lp_cost


def plan_of(costs, p, q, mass):
    found = solve_partial(np.asarray(costs), np.asarray(p), np.asarray(q), mass)
    plan = np.zeros(np.shape(costs))
    plan[found.row, found.column] = found.flow
    assert_feasible(plan, np.asarray(p), np.asarray(q), mass)
    return plan


def random_problem(seed, n=40, m=15):
    rng = np.random.default_rng(seed)
    return rng.random((n, m)) + 0.5, np.full(n, 1 / n), np.full(m, 0.5 / m)


@pytest.mark.parametrize("seed", range(20))
def test_equals_the_lp_and_its_prices_prove_it(seed):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(1, 25, 2)
    costs = rng.normal(size=(n, m)).round(seed % 3)
    p, q = rng.random(n) + 0.1, rng.random(m) + 0.1
    mass = min(p.sum(), q.sum()) * (1 if seed % 2 else rng.random())
    optimum = pytest.approx(lp_cost(costs, p, q, mass), abs=1e-9)
    assert (plan_of(costs, p, q, mass) * costs).sum() == optimum
    assert dual_bound(costs, p, q, mass, solve_partial(costs, p, q, mass).prices) == optimum


def test_goes_past_the_default_iteration_limit(monkeypatch):
    rng = np.random.default_rng(0)
    x, y = np.sort(rng.random(8000)), np.sort(rng.random(100))
    problem = (x[:, None] - y) ** 2, np.full(8000, 1 / 8000), np.full(100, 1 / 100), 1.0
    cost = (plan_of(*problem) * problem[0]).sum()
    assert cost == pytest.approx(np.mean((x - np.repeat(y, 80)) ** 2))

    monkeypatch.setattr("scalable_pot._solvers.simplex._NO_LIMIT", 100_000)
    with pytest.raises(RunError, match="numItermax"), warnings.catch_warnings(action="ignore"):
        solve_partial(*problem)


def test_integer_weights_are_not_truncated():
    assert plan_of([[0, 1], [1, 0]], [1, 1], [0.5, 1.5], 2).tolist() == [[0.5, 0.5], [0, 1]]


@pytest.mark.parametrize(("cost_unit", "mass_unit"), [(1, 1e9), (1, 1e-20), (1e-12, 1), (1e30, 1)])
def test_units_do_not_matter(cost_unit, mass_unit):
    costs, p, q = random_problem(0)
    scaled = plan_of(costs * cost_unit, p * mass_unit, q * mass_unit, 0.4 * mass_unit)
    np.testing.assert_allclose(scaled / mass_unit, plan_of(costs, p, q, 0.4), atol=1e-12)


def test_an_offset_does_not_matter():
    costs, p, q = random_problem(0)
    np.testing.assert_allclose(
        plan_of(costs + 1e9, p, q, 0.4), plan_of(costs, p, q, 0.4), atol=1e-12
    )


def test_weights_that_sum_just_below_the_mass_all_move():
    sixths = np.full(6, 1 / 6)
    np.testing.assert_allclose(plan_of(1 - np.eye(6), sixths, sixths, 1.0), np.eye(6) / 6)


@pytest.mark.parametrize(("costs", "cost"), [(np.zeros((4, 4)), 0), ([[-5, 1], [1, -5]], -2.5)])
def test_free_and_negative_costs_move_only_the_mass(costs, cost):
    weights = np.full(len(costs), 1 / len(costs))
    assert (plan_of(costs, weights, weights, 0.5) * costs).sum() == pytest.approx(cost)


@pytest.mark.parametrize("huge", [1e12, -1e12, 1e100])
@pytest.mark.parametrize("where", [np.s_[3, 4], np.s_[3], np.s_[:, :2], np.s_[::2, 1::2]])
def test_huge_costs_do_not_spoil_the_others(huge, where):
    costs, p, q = random_problem(1)
    mild = costs.copy()
    costs[where], mild[where] = huge, np.sign(huge) * 1e3
    cost = (plan_of(costs, p, q, 0.4) * mild).sum()
    assert cost == pytest.approx(lp_cost(mild, p, q, 0.4), rel=1e-8 if huge > 0 else 1e-4)


def test_a_nan_is_named():
    costs, p, q = random_problem(0)
    costs[7, 2] = np.nan
    with pytest.raises(InputError, match="row 7, column 2 is nan"):
        solve_partial(costs, p, q, 0.4)


def test_too_much_mass_is_refused():
    with pytest.raises(InputError, match=r"at most 0\.5, not 0\.6"):
        solve_partial(*random_problem(0), 0.6)


@pytest.mark.parametrize("change", [0, 0.01, 0.1, 10])
@pytest.mark.parametrize("seed", range(6))
def test_any_start_leads_to_the_optimum(seed, change):
    rng = np.random.default_rng(seed)
    costs = rng.normal(size=(70, 45)).round(1 + seed % 3)
    p, q = rng.random(70) + 0.1, rng.random(45) + 0.1
    p *= 1 if seed else q.sum() / p.sum()
    mass = min(p.sum(), q.sum()) * (rng.random() if seed % 2 else 1)
    start = solve_partial(costs + change * rng.normal(size=costs.shape), p, q, mass)
    found, plan = solve_partial(costs, p, q, mass, start), np.zeros(costs.shape)
    plan[found.row, found.column] = found.flow
    assert_feasible(plan, p, q, mass)
    optimum = pytest.approx(lp_cost(costs, p, q, mass), abs=1e-8)
    assert np.vdot(plan, costs) == optimum
    assert dual_bound(costs, p, q, mass, found.prices) == optimum


def test_costs_in_use_that_are_only_round_off_are_proved_optimal():
    rng = np.random.default_rng(0)
    costs, p, q = rng.uniform(1, 2, (300, 40)), np.full(300, 1 / 300), np.full(40, 1 / 300)
    costs[range(40), range(40)] = 1e-16 * rng.normal(size=40)
    start = solve_partial(costs + 0.1 * rng.random(costs.shape), p, q, q.sum())
    found = solve_partial(costs, p, q, q.sum(), start)
    assert found.row.tolist() == found.column.tolist() == list(range(40))
