import re
import tracemalloc

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from scipy.optimize import linprog

from scalable_pot import InputError, open_result, partial_wasserstein, solve_pu_from_costs
from tests.oracles import assert_feasible, dual_bound, pu_weights


def listed(costs):
    allowed = np.nonzero(costs < np.inf)
    return scipy.sparse.coo_array((costs[allowed], allowed), costs.shape)


def with_holes(seed, n, m, density):
    """Whole numbers of both signs, so with zeros and ties."""
    rng = np.random.default_rng(seed)
    costs = np.where(rng.random((n, m)) < density, rng.integers(-3, 20, (n, m)), np.inf)
    return rng.exponential(size=n) / n, rng.exponential(size=m) / m, costs


def lp(a, b, costs, mass=None):
    """The least cost of moving `mass` over the allowed pairs, or without one the most that can."""
    pairs = listed(costs)
    ones, each = np.ones(pairs.nnz), np.arange(pairs.nnz)
    ends = np.r_[pairs.row, len(a) + pairs.col], np.r_[each, each]
    sums = scipy.sparse.coo_array((np.r_[ones, ones], ends), (len(a) + len(b), pairs.nnz))
    if mass is None:
        return -linprog(-ones, sums, np.r_[a, b]).fun
    return linprog(pairs.data, sums, np.r_[a, b], [ones], [mass]).fun


@pytest.mark.parametrize("form", [np.asarray, listed])
@pytest.mark.parametrize("share", [0, 0.3, 1])
@pytest.mark.parametrize("shape", [(30, 30, 0.08), (12, 90, 0.1), (3000, 20, 0.02), (60, 9, 0.9)])
def test_against_the_lp(shape, share, form):
    a, b, costs = with_holes(0, *shape)
    mass = share * lp(a, b, costs) * (1 - 1e-12)
    moved, optimum = partial_wasserstein(a, b, form(costs), mass), lp(a, b, costs, mass)
    assert_feasible(moved.plan(), a, b, mass)
    plan = moved.plan().tocoo()
    bound = dual_bound(costs, a, b, mass, moved.prices)
    for figure in moved.cost, plan.data @ costs[plan.coords], bound:
        assert figure == pytest.approx(optimum, rel=1e-6, abs=1e-9)
    assert (moved.row_prices[:, None] + moved.prices <= costs + 1e-9).all()


@pytest.mark.parametrize("form", [np.asarray, listed])
@pytest.mark.parametrize("shape", [(30, 30, 0.04), (12, 90, 0.03), (3000, 200, 0.0003)])
def test_the_error_says_how_much_can_move(shape, form):
    a, b, costs = with_holes(1, *shape)
    with pytest.raises(InputError, match="at most") as refusal:
        partial_wasserstein(a, b, form(costs))
    most = float(re.search(r"at most ([\d.e-]+)", str(refusal.value))[1])
    assert most == pytest.approx(lp(a, b, costs), rel=1e-4)


@pytest.mark.parametrize("form", [np.asarray, listed])
def test_nothing_is_allowed(form):
    costs = form(np.full((3, 2), np.inf))
    assert partial_wasserstein(None, None, costs, 0).cost == 0
    with pytest.raises(InputError, match="at most 0"):
        partial_wasserstein(None, None, costs)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("form", [np.asarray, listed])
def test_labels_from_costs(form, tmp_path):
    costs = with_holes(2, 300, 9, 0.15)[2]
    solve_pu_from_costs(form(costs), 0.3, out=tmp_path / "run")
    result = open_result(tmp_path / "run")
    assert result.cost == pytest.approx(lp(*pu_weights(300, 9, 0.3), costs, 0.3), rel=1e-6)
    assert np.isfinite(result.scores).all()
    is_barred = np.isinf(costs).all(axis=1)
    assert is_barred.any()
    assert not np.asarray(result.labels)[is_barred].any()
    assert not np.asarray(result.predict(form(costs)))[is_barred].any()


def test_a_sparse_matrix_is_never_made_dense():
    n, m, rng = 60_000, 1_000, np.random.default_rng(3)
    row, column = np.repeat(np.arange(n), 3), rng.integers(m, size=3 * n)
    costs = scipy.sparse.csr_array((1 + rng.random(3 * n), (row, column)), (n, m))
    partial_wasserstein(None, None, costs[:3_000], 0.5)  # compiling takes memory too
    tracemalloc.start()
    moved = partial_wasserstein(None, None, costs, 0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert moved.gap <= 1e-6
    assert peak < 2 * n * m


def test_formats_that_pad_with_zeros_are_refused_where_they_store_one():
    costs = scipy.sparse.diags_array([1.0, 2.0])
    assert partial_wasserstein(None, None, costs).cost == 1.5
    for unclear in costs.tobsr((2, 2)), scipy.sparse.diags_array([0.0, 2.0]):
        with pytest.raises(InputError, match="may be costs or padding"):
            partial_wasserstein(None, None, unclear)


def test_sparse_chunks_of_a_dask_array_forbid_nothing_and_say_so():
    costs = da.from_array(np.diag([1.0, 2.0])).map_blocks(scipy.sparse.csr_matrix)
    with pytest.warns(UserWarning, match="are costs of 0"):
        assert partial_wasserstein(None, None, costs).cost == 0
