import numpy as np
import pytest
import scipy.sparse
from scipy.stats import chi2_contingency

from scalable_pot._data.scaling import (
    LEAST_WEIGHT,
    MOST_WEIGHT,
    Moments,
    auto_scaling,
    column_weights,
    drowning_column,
    linear_scaling,
    rank_scaling,
)

RNG = np.random.default_rng(0)
SHARES = RNG.dirichlet([2] * 5, 500)
FITS = {
    "minmax": lambda values: linear_scaling("minmax", Moments.of(values)),
    "standard": lambda values: linear_scaling("standard", Moments.of(values)),
    "rank": rank_scaling,
    "auto": lambda values: auto_scaling(values, Moments.of(values), values.shape[1]),
}


@pytest.mark.parametrize("kind", FITS)
def test_round_off_is_not_blown_up_but_small_differences_count(kind):
    total, real = SHARES.sum(axis=1), SHARES[:, 0]
    constant = np.c_[total, -1e9 * total, total - 1, SHARES.astype(np.float32).sum(axis=1)]
    varied = np.c_[1e-20 * real, 1 + 1e-10 * real, 1.7e9 + real.round(), 2.0**24 + 2 * real.round()]
    assert np.ptp(constant, axis=0).all()
    assert FITS[kind](constant)(constant).std(axis=0).max() < 1e-6
    assert FITS[kind](varied)(varied).std(axis=0).min() > 0.05


def test_auto_keeps_a_skewed_column_spread_out_and_in_order():
    values = np.sort(np.c_[RNG.lognormal(0, 3, 2000), RNG.normal(50, 7, 2000)], axis=0)
    auto, standard = (FITS[kind](values)(values) for kind in ("auto", "standard"))
    np.testing.assert_allclose(auto.std(axis=0), 1)
    assert (np.diff(auto, axis=0) > 0).all()
    assert np.ptp(auto[200:-200, 0]) > 5 * np.ptp(standard[200:-200, 0])
    assert np.corrcoef(auto[:, 1], standard[:, 1])[0, 1] > 0.999
    np.testing.assert_allclose(FITS["auto"](1e6 * values + 9)(1e6 * values + 9), auto, atol=1e-9)


@pytest.mark.parametrize("kind", ["minmax", "standard"])
def test_sparse_rows_are_scaled_like_dense_ones_but_for_a_shift(kind):
    values = np.c_[
        RNG.normal(size=(50, 6)) * (RNG.random((50, 6)) < 0.2), SHARES[:50], np.zeros(50)
    ]
    matrix = scipy.sparse.csr_array(values)
    scaling, shifting = linear_scaling(kind, Moments.of(matrix), shifts=False), FITS[kind](values)
    scaled = scaling(matrix)
    assert scaled.nnz == matrix.nnz
    np.testing.assert_array_equal(scaled.toarray(), scaling(values))
    np.testing.assert_allclose(np.diff(scaled.toarray(), axis=0), np.diff(shifting(matrix), axis=0))
    np.testing.assert_array_equal(matrix.toarray(), values)


def test_a_category_weighs_by_its_chi_squared_distance():
    rows = np.tile(np.c_[np.eye(2), np.eye(2)], (5000, 1))
    positives = np.c_[np.eye(2)[np.arange(1000) % 2], np.eye(2)[(np.arange(1000) < 800) * 1]]
    weights = column_weights(rows, positives, np.array([3, 3, 5, 5]))
    statistic = chi2_contingency([[5000, 5000], [200, 800]], correction=False).statistic
    distance = np.sqrt(2 * statistic * (1 / 10_000 + 1 / 1000))  # once for each of two levels
    np.testing.assert_allclose(weights, [0.5, 0.5, *[(1 + distance) / 2] * 2], atol=0.01)


def test_a_number_weighs_more_for_a_shift_or_a_spread_and_seldom_by_chance():
    rng = np.random.default_rng(0)
    rows, positives = rng.normal(size=(5000, 203)), rng.normal(size=(50, 203))
    positives[:, :2] = positives[:, :2] * [1, 3] + [9, 0]
    rows[:, 2] = positives[:, 2] = 7
    weights = column_weights(rows, positives, np.empty(0, int))
    assert (weights[0], weights[2]) == (MOST_WEIGHT, LEAST_WEIGHT)
    assert weights[1] > 1
    assert np.mean(weights[3:] == LEAST_WEIGHT) > 0.9


@pytest.mark.parametrize(
    ("spreads", "owners", "column"),
    [
        ([1, 2, 500, 1], [0, 1, 2, 3], 2),
        ([1, 400, 500, 450, 2], [0, 1, 2, 3, 4], 2),
        ([1, 0, 50], [0, 1, 2], 2),
        ([1, 2, 5, 1], [0, 1, 2, 3], None),
        ([100] * 20 + [1] * 30, range(50), None),
        ([500, 1, 1, 1], [0, 0, 0, 0], None),
        ([7, 0, 0], [0, 1, 2], None),
    ],
)
def test_a_few_wide_columns_drown_the_others(spreads, owners, column):
    found = drowning_column(RNG.normal(size=(500, len(spreads))) * spreads, np.array(owners))
    assert (found and found[0]) == column
