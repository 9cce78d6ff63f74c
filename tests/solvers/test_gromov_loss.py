import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from scalable_pot._solvers.gromov.descent import best_step
from scalable_pot._solvers.gromov.loss import PlanGradient, PlanMoments, squared_distances


def four_index(x, y):
    d, e = cdist(x, x, "sqeuclidean"), cdist(y, y, "sqeuclidean")
    return (d[:, None, :, None] - e[None, :, None, :]) ** 2


def defined_loss(x, y, plan):
    return np.einsum("ijkl,ij,kl", four_index(x, y), plan, plan)


def problem(seed, d=3, e=5):
    rng = np.random.default_rng(seed)
    plans = rng.random((2, 11, 7)) * (rng.random((2, 11, 7)) < 0.15)
    plans *= 0.4 / plans.sum(axis=(1, 2), keepdims=True)
    return rng.normal(size=(11, d)), rng.normal(size=(7, e)), *plans


def moments(x, y, plan):
    return PlanMoments.of(x, y, csr_array(plan))


@pytest.mark.parametrize(("d", "e"), [(3, 5), (5, 3), (1, 1)])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_loss_and_gradient_match_the_definition(d, e, offset):
    x, y, plan, _ = problem(0, d, e)
    x, y = x + offset, y - offset
    found = moments(x, y, plan)
    assert found.loss() == pytest.approx(defined_loss(x, y, plan), rel=1e-8)
    half_gradient = np.einsum("ijkl,kl->ij", four_index(x, y), plan)
    np.testing.assert_allclose(found.gradient().dense(x, y), half_gradient, rtol=1e-7)
    row_factor, factors = found.gradient().factors(x[:4], y)
    np.testing.assert_allclose(row_factor.embed(x) @ factors.T, half_gradient, rtol=1e-7)


@pytest.mark.parametrize("offset", [0, 1e6])
def test_distances_give_the_same_loss_and_gradient(offset):
    x, y, *plans = problem(0)
    x, y, between = x + offset, y - offset, 0.7 * plans[0] + 0.3 * plans[1]
    here, there = (PlanGradient.of(x, squared_distances(y), csr_array(plan)) for plan in plans)
    found = here.towards(there, 0.3)
    assert found.loss() == pytest.approx(defined_loss(x, y, between), rel=1e-8)
    half_gradient = np.einsum("ijkl,kl->ij", four_index(x, y), between)
    np.testing.assert_allclose(found.gradient, half_gradient, rtol=1e-7)


def test_blocks_add_up_even_when_some_are_empty():
    x, y, plan, _ = problem(1)
    plan[:4] = 0
    total = moments(x[:2], y, plan[:2])
    for rows in slice(2, 4), slice(4, 8), slice(0, 2), slice(8, 11):
        total = total.merge(moments(x[rows], y, plan[rows]))
    assert total.loss() == pytest.approx(defined_loss(x, y, plan))


def test_product_plan_needs_no_matrix():
    x, y, *_ = problem(2)
    expected = defined_loss(x, y, np.full((11, 7), 0.4 / 77))
    assert PlanMoments.of_product(x, y, 0.4).loss() == pytest.approx(expected)


def test_line_search_finds_the_lowest_point_of_the_segment():
    steps = []
    for seed in range(20):
        x, y, here, there = problem(seed)
        steps.append(best_step(moments(x, y, here), moments(x, y, there)))
        found, *grid = (
            defined_loss(x, y, here + step * (there - here))
            for step in (steps[-1], *np.linspace(0, 1, 41))
        )
        assert found <= min(grid) * (1 + 1e-12)
    assert {0, 1} < set(steps)
