import numpy as np
import pytest
import scipy.sparse
from scipy.optimize import linprog

from scalable_pot._solvers.exact.arcs import Arcs, starts
from scalable_pot._solvers.exact.flow import solve_flow


def random_problem(seed):
    """Whole numbers for even seeds, which makes ties and degenerate pivots."""
    rng = np.random.default_rng(seed)
    n, m = rng.integers(1, 80), rng.integers(1, 15)
    is_listed = rng.random((n, m + 1)) < rng.uniform(0.1, 1)
    is_listed[np.arange(n), rng.integers(m + 1, size=n)] = True
    column = np.nonzero(is_listed)[1].astype(np.int32)
    cost, weight = 3 * rng.normal(size=len(column)), 3 * rng.random(n)
    if seed % 2 == 0:
        cost, weight = cost.round(), weight.round()
    capacity = np.bincount(rng.integers(m + 1, size=n), weight, m + 1)
    radius = np.append(10.0 ** rng.uniform(-1, 2.5) * rng.uniform(0.5, 1, m), 0)
    return Arcs(starts(is_listed.sum(axis=1)), column, cost), weight, capacity, radius


def lp_cost_with_slack(arcs, weight, capacity, radius):
    """A column may overflow or stay short, at its radius for each unit."""
    m, each = len(capacity) - 1, np.arange(len(arcs.cost))
    rows = scipy.sparse.coo_array(
        (np.ones(len(each)), (np.repeat(range(len(weight)), arcs.size), each))
    )
    columns = scipy.sparse.csr_array((np.ones(len(each)), (arcs.column, each)), (m + 1, len(each)))
    slack = scipy.sparse.eye_array(m)
    sums = scipy.sparse.block_array([[rows, None, None], [columns[:m], slack, -slack]])
    costs = np.concatenate([arcs.cost, radius[:m], radius[:m]])
    return linprog(costs, A_eq=sums, b_eq=np.append(weight, capacity[:m])).fun


@pytest.mark.parametrize("seed", range(60))
def test_flow_and_prices_both_reach_the_lp_optimum(seed):
    arcs, weight, capacity, radius = random_problem(seed)
    windows = np.sign(radius) * 10.0 ** (seed % 5 - 3)
    prices, row, arc, used, slack = solve_flow(arcs, weight, capacity, radius, windows, seed)
    flow = np.bincount(arc, used, len(arcs.cost))
    optimum = pytest.approx(lp_cost_with_slack(arcs, weight, capacity, radius), abs=1e-7)

    assert (used > 0).all()
    assert (np.diff(arc) > 0).all()
    np.testing.assert_array_equal(row, np.searchsorted(arcs.start, arc, "right") - 1)
    np.testing.assert_allclose(np.add.reduceat(flow, arcs.start[:-1]), weight, atol=1e-12)
    missed = np.abs(np.bincount(arcs.column, flow, len(capacity)) - capacity)
    assert slack == pytest.approx(missed[:-1].sum(), abs=1e-10)
    assert flow @ arcs.cost + missed @ radius == optimum

    assert (np.abs(prices) <= radius + 1e-9).all()
    least = np.minimum.reduceat(arcs.cost - prices[arcs.column], arcs.start[:-1])
    assert capacity @ prices + weight @ least == optimum
