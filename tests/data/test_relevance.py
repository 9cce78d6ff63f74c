import numpy as np
from scipy.stats import chi2_contingency

from scalable_pot._data.relevance import LEAST, MOST, column_weights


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
    assert (weights[0], weights[2]) == (MOST, LEAST)
    assert weights[1] > 1
    assert np.mean(weights[3:] == LEAST) > 0.9
