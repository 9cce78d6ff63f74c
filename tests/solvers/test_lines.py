import numpy as np
import pytest

from scalable_pot._solvers.lines import quantile_slices, solve_line
from tests.oracles import lp_cost


@pytest.mark.parametrize("bins", [2, 3, 16, 100])
def test_counts_and_lookups_equal_numpys_search(bins):
    rng = np.random.default_rng(bins)
    rows, directions = rng.normal(size=(700, 4)), rng.normal(size=(5, 4))
    slices, _ = quantile_slices(rows[:300], directions, bins)
    projected = directions @ (rows - slices.centre).T
    found = np.array(list(map(np.searchsorted, slices.edges, projected)))
    table = rng.random((5, bins))

    assert np.array_equal(slices.histogram(rows), [np.bincount(f, minlength=bins) for f in found])
    expected = np.take_along_axis(table, found, axis=1).sum(axis=0)
    np.testing.assert_allclose(slices.look_up(rows, table), expected)


def test_bins_hold_equal_shares_whatever_the_offset_and_the_outliers():
    rows = np.random.default_rng(0).standard_cauchy((1000, 3)) + 1e9
    slices, _ = quantile_slices(rows, np.eye(3), 10)
    assert np.abs(slices.histogram(rows) - 100).max() <= 1


def test_a_heavy_value_has_a_bin_to_itself():
    rows = np.concatenate([np.linspace(-1, 1, 60), np.full(40, 0.3)])[:, None]
    slices, _ = quantile_slices(rows, np.ones((1, 1)), 10)
    assert slices.histogram(rows).max() == 40


@pytest.mark.parametrize("seed", range(60))
def test_the_line_solver_equals_the_lp_with_ties_and_gaps(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(2, 25)
    positions = np.sort(rng.normal(size=size).round(seed % 3))
    supply, demand = (rng.random((2, size)).round(1 + seed % 4)) * (rng.random((2, size)) < 0.5)
    supply[rng.integers(size)] = demand[rng.integers(size)] = 0.5
    mass = min(supply.sum(), demand.sum()) * (1 if seed % 2 else rng.random())

    sent, received = solve_line(positions, supply, demand, mass)
    for moved, most in ((sent, supply), (received, demand)):
        assert ((moved >= 0) & (moved <= most)).all()
        assert moved.sum() == pytest.approx(mass)
    cost = np.abs(np.cumsum(sent - received)[:-1]) @ np.diff(positions)
    distances = np.abs(positions[:, None] - positions)
    assert cost == pytest.approx(lp_cost(distances, supply, demand, mass), abs=1e-9)
