import numpy as np
import pytest
from scipy.spatial.distance import cdist

from scalable_pot._costs.costs import feature_costs, product_costs, stored_costs
from scalable_pot._costs.scan import scan
from scalable_pot._data.scaling import Scaling


def problem(kind, m, rng):
    # Tight clusters far apart, where a float32 product cannot tell neighbours from each other.
    centres = 100 * rng.normal(size=(3, 7))
    rows, positives = (
        centres[rng.integers(3, size=n)] + 1e-3 * rng.normal(size=(n, 7)) for n in (300, m)
    )
    if kind == "product":
        return rows, product_costs(Scaling(), positives), rows @ positives.T
    if kind == "stored":
        matrix = cdist(rows, positives) - 50
        return matrix, stored_costs(matrix), matrix
    return rows, feature_costs(positives, kind, Scaling()), cdist(rows, positives, kind)


@pytest.mark.parametrize(("m", "room"), [(40, 0), (43, 3), (43, 43), (1100, 1100)])
@pytest.mark.parametrize("kind", ["euclidean", "sqeuclidean", "cityblock", "product", "stored"])
def test_lists_hold_the_best_and_floors_hold_for_the_rest(kind, m, room):
    rng = np.random.default_rng(0)
    rows, costs, matrix = problem(kind, m, rng)
    window = np.median(np.diff(np.sort(matrix, axis=1))[:, :5]) * 4
    prices = np.median(matrix.min(axis=1)) + window * rng.normal(size=m)
    found = scan(rows, costs.columns, prices, window, np.full(300, room), np.uint64(1))

    row = np.repeat(np.arange(300), np.diff(found.start))
    np.testing.assert_allclose(found.cost, matrix[row, found.column], rtol=1e-12)
    reduced, listed = matrix - prices, np.zeros(matrix.shape, bool)
    listed[row, found.column] = True
    assert listed[np.arange(300), reduced.argmin(axis=1)].all()
    assert listed.sum(axis=1).max() <= room + 1
    left_out = np.where(listed, np.inf, reduced).min(axis=1)
    assert (found.floor <= left_out).all()
    if room == m:
        assert (left_out > np.minimum(reduced.min(axis=1), 0) + window).all()


@pytest.mark.parametrize("huge", [1e42, 1e45, 1e50, 1e99])
def test_margins_survive_costs_that_underflow_beside_huge_ones(huge):
    rng = np.random.default_rng(0)
    matrix = np.where(rng.random((300, 100)) < 0.6, huge, rng.random((300, 100)))
    prices = rng.random(100)
    margins = stored_costs(matrix).margins(matrix, prices)
    np.testing.assert_array_equal(margins, (prices - matrix).max(axis=1))
