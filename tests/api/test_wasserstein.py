import dask.array as da
import numpy as np
import pytest
import zarr

from scalable_pot import Exact, InputError, partial_wasserstein
from tests.oracles import assert_feasible, dual_bound, lp_cost


def weighted(seed, n=30, m=8, zeros=0.0):
    rng = np.random.default_rng(seed)
    a, b = (rng.exponential(size=size) * (rng.random(size) >= zeros) for size in (n, m))
    return a, b * rng.uniform(0.3, 3) * n / m, rng.normal(1, size=(n, m))


def assert_optimal(result, a, b, costs, mass, optimum=None):
    optimum = lp_cost(costs, a, b, mass) if optimum is None else optimum
    assert_feasible(result.plan(), a, b, mass)
    bound = dual_bound(costs, a, b, mass, result.prices)
    f, g = result.row_prices, result.prices
    assert f.max() <= 0
    assert (f[:, None] + g <= costs + 1e-12 * np.abs(g).max()).all()
    by_both = a @ f + b @ g - (b.sum() - mass) * g.max()
    for figure in result.cost, (result.plan() * costs).sum(), result.lower_bound, bound, by_both:
        assert figure == pytest.approx(optimum, rel=1e-6, abs=0 if optimum else 1e-12)
    assert result.gap <= 1e-6


@pytest.mark.parametrize("share", [1e-4, 0.4, 1.0])
@pytest.mark.parametrize("zeros", [0.0, 0.4])
@pytest.mark.parametrize("shape", [(30, 8), (6, 40), (25, 1), (1500, 6)])
def test_weighted_problems_against_the_lp(shape, zeros, share):
    a, b, costs = weighted(1, *shape, zeros)
    b[0] += 0.5
    mass = share * min(a.sum(), b.sum())
    assert_optimal(partial_wasserstein(a, b, costs, mass), a, b, costs, mass)


@pytest.mark.usefixtures("small_blocks")
def test_costs_in_dask_and_zarr_on_a_cluster(tmp_path, client):
    a, b, costs = weighted(2, n=200)
    a[64:128] = 0  # a whole block
    zarr.create_array(tmp_path, data=costs, chunks=(70, 3))
    for source in da.from_array(costs, 50), tmp_path:
        assert_optimal(partial_wasserstein(a, b, source, 20, client=client), a, b, costs, 20)


@pytest.mark.parametrize("xi", [0.0, 0.7, 5.0])
def test_the_extended_problem_costs_xi_times_the_mass_left_over_more(xi):
    a, b, costs = weighted(3)
    costs, mass = np.abs(costs), 0.5 * min(a.sum(), b.sum())
    extended = np.pad(costs, (0, 1), constant_values=xi)
    extended[-1, -1] = 2 * xi + costs.max() + 1
    balanced = lp_cost(
        extended, np.r_[a, b.sum() - mass], np.r_[b, a.sum() - mass], a.sum() + b.sum() - mass
    )
    excess = balanced - partial_wasserstein(a, b, costs, mass).cost
    assert excess == pytest.approx(xi * (a.sum() + b.sum() - 2 * mass), abs=1e-6)


@pytest.mark.parametrize("weight", [0.0, 1.0])
def test_no_mass(weight):
    a, b, costs = weighted(4)
    assert_optimal(partial_wasserstein(weight * a, b, costs, 0), weight * a, b, costs, 0, optimum=0)


def test_a_mass_far_below_the_weights_takes_the_cheapest_pair():
    a, b, costs = weighted(4)
    result = partial_wasserstein(a, b, costs, 1e-15)
    assert_feasible(result.plan(), a, b, 1e-15)
    assert result.cost / 1e-15 == pytest.approx(costs.min())


def test_whole_rows():
    _, b, costs = weighted(4)
    plan = partial_wasserstein(np.full(30, 2), b, costs, 12, method=Exact(whole_rows=True)).plan()
    np.testing.assert_allclose(np.sort(plan.sum(axis=1)), np.repeat([0, 2], [24, 6]))


# What follows are the inputs on which POT's own solvers go wrong.


def test_integer_weights_are_not_truncated():
    result = partial_wasserstein([1, 1], [0.5, 1.5], [[1, 2], [4, 3]])
    np.testing.assert_allclose(result.plan().toarray(), [[0.5, 0.5], [0, 1]])


@pytest.mark.parametrize(("masses", "prices"), [(1e9, 1), (1e-12, 1), (1, 1e-12), (1, 1e12)])
def test_units_do_not_change_the_plan(masses, prices):
    a, b, costs = weighted(5)
    plain = partial_wasserstein(a, b, costs, 5)
    scaled = partial_wasserstein(masses * a, masses * b, prices * costs, masses * 5)
    np.testing.assert_allclose(scaled.plan().toarray() / masses, plain.plan().toarray(), atol=1e-8)
    assert scaled.cost / (masses * prices) == pytest.approx(plain.cost)


@pytest.mark.parametrize("weights", [np.full(6, 1 / 6), np.full(25, 1 / 25, np.float32)])
def test_a_total_that_rounds_below_the_mass_moves_everything(weights):
    assert weights.astype(np.float64).sum() < 1
    costs = np.random.default_rng(6).random((len(weights), len(weights)))
    plan = partial_wasserstein(weights, weights, costs, 1).plan()
    np.testing.assert_allclose(plan.sum(axis=1), weights)


@pytest.mark.parametrize(
    ("costs", "optimum"), [(np.zeros((4, 4)), 0), (np.array([[-5, 1], [1, -5]]), -2.5)]
)
def test_free_and_negative_costs_move_no_extra_mass(costs, optimum):
    weights = np.full(len(costs), 1 / len(costs))
    result = partial_wasserstein(weights, weights, costs, 0.5)
    assert_optimal(result, weights, weights, costs, 0.5, optimum)


def test_one_huge_cost_does_not_blur_the_others():
    a, b, costs = weighted(7)
    costs[3, 2] = 1e3
    optimum = lp_cost(costs, a, b, 5)
    costs[3, 2] = 1e12
    assert_optimal(partial_wasserstein(a, b, costs, 5), a, b, costs, 5, optimum)


def test_a_problem_past_pots_iteration_limit():
    """On a line, with a convex cost, the optimum matches the points in sorted order."""
    rng = np.random.default_rng(8)
    x, y = rng.random(30_000), rng.random(60)
    optimum = np.mean((np.sort(x) - np.repeat(np.sort(y), 500)) ** 2)
    a, b, costs = np.full(30_000, 1 / 30_000), np.full(60, 1 / 60), np.subtract.outer(x, y) ** 2
    assert_optimal(partial_wasserstein(a, b, costs, 1), a, b, costs, 1, optimum)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"M": [[1, 2], [np.nan, 3]]}, "M has nan at row 1, column 0"),
        ({"M": [[1, 2, np.nan], [1, 2, 3]], "b": None}, "M has nan at row 0, column 2"),
        ({"a": [1, -1]}, r"a\[1\] is -1"),
        ({"b": [np.nan, 1]}, r"b\[0\] is nan"),
        ({"b": [1, 1, 1]}, "b must hold 2 real weights"),
        ({"mass": 2.001}, "at most the smaller total"),
        ({"mass": -1}, "mass must be"),
        ({"a": [1, 2], "method": Exact(whole_rows=True)}, "weights in a to be equal"),
        ({"method": "sliced"}, "method must be"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(InputError, match=message):
        partial_wasserstein(**{"a": [1, 1], "b": [1, 2], "M": np.eye(2), "mass": 1, **change})
