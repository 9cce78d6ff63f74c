import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from scipy.spatial.distance import cdist
from scipy.stats import wasserstein_distance

from scalable_pot import InputError, PointCloud, partial_wasserstein
from tests.api.test_wasserstein import assert_optimal


def clouds(n, m):
    rng = np.random.default_rng(n)
    x, y = rng.normal(size=(n, 3)), rng.normal(0.5, size=(m, 3))
    return rng.exponential(size=n) / n, rng.exponential(size=m) / m, x, y


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean", "cosine", "cityblock"])
@pytest.mark.parametrize("shape", [(60, 9), (9, 60), (25, 25), (1, 7)])
@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_against_the_lp(shape, metric, share):
    a, b, x, y = clouds(*shape)
    mass = share * min(a.sum(), b.sum())
    moved = partial_wasserstein(a, b, PointCloud(x, y, metric=metric), mass)
    assert_optimal(moved, a, b, cdist(x, y, metric), mass)


def test_absent_weights_are_uniform():
    _, _, x, y = clouds(7, 30)
    moved = partial_wasserstein(None, [], PointCloud(x, y))
    assert_optimal(moved, np.full(7, 1 / 7), np.full(30, 1 / 30), cdist(x, y, "sqeuclidean"), 1)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("shape", [(200, 9), (9, 200)])
def test_points_in_any_form_on_a_cluster(shape, tmp_path, client):
    a, b, x, y = clouds(*shape)
    stored, csr = zarr.create_array(tmp_path, data=x, chunks=(70, 2)), scipy.sparse.csr_array
    for forms in (stored, da.from_array(y, 50)), (da.from_array(x, 50), csr(y)), (csr(x), csr(y)):
        moved = partial_wasserstein(a, b, PointCloud(*forms), 0.4, client=client)
        assert_optimal(moved, a, b, cdist(x, y, "sqeuclidean"), 0.4)


@pytest.mark.parametrize(
    ("x", "y", "metric", "message"),
    [
        ([[0.0]], [[1.0, 2.0]], "euclidean", "x has 1 columns and y has 2"),
        ([[0.0]], [[1.0], [np.inf]], "euclidean", "y has inf at row 1"),
        ([[np.nan]], [[1.0], [2.0]], "euclidean", "x has nan at row 0"),
        ([[0.0]], [[1.0]], "chebyshev", "metric must be one of"),
    ],
)
def test_bad_input(x, y, metric, message):
    with pytest.raises(InputError, match=message):
        partial_wasserstein(None, None, PointCloud(x, y, metric))


@pytest.mark.parametrize("form", [np.asarray, list, pd.Series, da.from_array])
def test_a_flat_array_is_points_on_a_line(form):
    x, y = np.split(np.random.default_rng(0).normal(size=70), [30])
    moved = partial_wasserstein(None, None, PointCloud(form(x), form(y), metric="euclidean"))
    assert moved.cost == pytest.approx(wasserstein_distance(x, y))
