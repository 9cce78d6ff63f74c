import numpy as np
import pytest

from scalable_pot._solvers.sliced.slices import quantile_slices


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
