import logging
import shutil
from types import SimpleNamespace

import dask.array as da
import dask.config
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy.spatial.distance import cdist

from scalable_pot import Columns, InputError, cost_matrix, solve_pu_from_costs

pytestmark = pytest.mark.usefixtures("small_blocks")

RNG = np.random.default_rng(0)
# The spread grows down the rows, so that a fit to one block differs from a fit to all.
UNLABELED = RNG.normal(size=(150, 4)) * np.linspace(1, 9, 150)[:, None]
POSITIVES = RNG.normal(1, size=(7, 4))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "costs.zarr"


@pytest.mark.parametrize(
    "metric",
    ["euclidean", "sqeuclidean", "cosine", "cityblock", "canberra", "SEuclidean", "se", "mahal"],
)
def test_the_store_equals_cdist(metric, out):
    costs = cost_matrix(UNLABELED, POSITIVES, out=out, metric=metric, dtype="float64")
    assert isinstance(costs, da.Array)
    np.testing.assert_allclose(costs, cdist(UNLABELED, POSITIVES, metric), rtol=1e-10)


def test_plain_zarr_reads_the_scaled_float32_costs_and_their_settings(out):
    cost_matrix(da.from_array(UNLABELED, (40, 3)), POSITIVES, out=out, scale="minmax")
    spread = np.ptp(np.vstack([UNLABELED, POSITIVES]), axis=0)
    stored = zarr.open_array(out, mode="r")
    np.testing.assert_allclose(stored[:], cdist(UNLABELED / spread, POSITIVES / spread), rtol=1e-6)
    assert stored.dtype == np.float32
    assert (stored.attrs["format"], stored.attrs["format_version"]) == ("scalable_pot.costs", 1)
    assert stored.attrs["identity"].items() >= {"metric": "euclidean", "scale": "minmax"}.items()


def test_chunks_that_are_smaller_than_a_block_of_features(out):
    rng = np.random.default_rng(1)
    unlabeled, positives = rng.random((1100, 2)), rng.random((4100, 2))
    with dask.config.set({"scalable-pot.block-rows": None}):
        costs = cost_matrix(unlabeled, positives, out=out)
    assert costs.numblocks == (3, 1)
    assert np.allclose(costs, cdist(unlabeled, positives))


def test_workers_run_a_function_that_writes_to_its_arguments(out, client):
    def product(rows, positives):
        positives *= -1
        return rows @ positives.T

    costs = cost_matrix(UNLABELED, POSITIVES, out=out, metric=product, client=client)
    np.testing.assert_allclose(costs, -UNLABELED @ POSITIVES.T, rtol=1e-6)


def test_costs_that_are_all_zero_are_stored(out):
    assert not cost_matrix(np.ones((70, 2)), np.ones((3, 2)), out=out).compute().any()


def test_an_interrupted_build_is_refused_and_then_resumes(out):
    sizes, fails = [], True

    def metric(rows, positives):
        if fails and len(rows) == 64 and sizes.count(64):
            raise KeyboardInterrupt
        sizes.append(len(rows))
        return cdist(rows, positives)

    unlabeled = np.vstack([UNLABELED, -UNLABELED])[:256]
    with dask.config.set(num_workers=1), pytest.raises(KeyboardInterrupt):
        cost_matrix(unlabeled, POSITIVES, out=out, metric=metric)
    (partial,) = out.parent.glob("*.unfinished/run-*/store")
    for source in out, partial, zarr.open_array(partial), da.from_zarr(partial):
        with pytest.raises(InputError, match=r"is unfinished|has nan"):
            solve_pu_from_costs(source, 0.3)

    fails = False
    costs = cost_matrix(unlabeled, POSITIVES, out=out, metric=metric)
    assert sizes.count(64) == 4  # each chunk once
    np.testing.assert_allclose(costs, cdist(unlabeled, POSITIVES), rtol=1e-6)
    assert list(out.parent.iterdir()) == [out]


def test_a_finished_store_is_reused_only_for_the_same_function(out):
    def power(exponent):
        return lambda rows, positives: cdist(rows, positives) ** exponent

    first = cost_matrix(UNLABELED, POSITIVES, out=out, metric=power(1))
    written = (out / "c/0/0").stat().st_mtime_ns
    cost_matrix(UNLABELED, POSITIVES, out=out, metric=power(1))
    assert (out / "c/0/0").stat().st_mtime_ns == written
    with pytest.raises(InputError, match="other inputs or settings: function"):
        cost_matrix(UNLABELED, POSITIVES, out=out, metric=power(2))
    second = cost_matrix(UNLABELED, POSITIVES, out=out, metric=power(2), overwrite=True)
    np.testing.assert_allclose(second, cdist(UNLABELED, POSITIVES) ** 2, rtol=1e-6)
    with pytest.raises(InputError, match="overwritten"):
        first.compute()


def test_the_size_is_announced_and_a_short_disk_refused(out, monkeypatch, caplog):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with caplog.at_level(logging.INFO, "scalable_pot"), pytest.raises(InputError, match="GB free"):
        cost_matrix(UNLABELED, POSITIVES, out=out)
    assert "150 x 7 float32 costs take" in caplog.text
    assert not list(out.parent.iterdir())


@pytest.mark.parametrize("ids", [np.arange(-5, 145), [f"row {i}" for i in range(150)]])
def test_ids_reach_the_result(ids, out):
    unlabeled = pd.DataFrame(UNLABELED, columns=list("abcd")).assign(key=ids)
    positives = pd.DataFrame(POSITIVES, columns=list("abcd"))
    costs = cost_matrix(unlabeled, positives, out=out, columns=Columns(id_column="key"))
    assert list(solve_pu_from_costs(costs, 0.3).ids) == list(ids)
    (out / "ids/c/1").unlink()
    with pytest.raises(InputError, match="damaged"):
        solve_pu_from_costs(out, 0.3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"metric": "nearby"}, "metric must be"),
        ({"dtype": "int8"}, "dtype must be"),
        ({"out": None}, "path or URL"),
        ({"metric": lambda u, p: cdist(p, u)}, "metric must return"),
        ({"metric": lambda u, p: cdist(u, p) * np.nan}, r"nan at row \d+, column 0"),
        ({"metric": lambda u, p: cdist(u, p) * 1e50}, "do not fit float32"),
        ({"metric": lambda u, p: cdist(u, p) * 1e-50}, "do not fit float32"),
    ],
)
def test_bad_settings_leave_nothing_behind(change, message, out):
    with pytest.raises(InputError, match=message):
        cost_matrix(UNLABELED, POSITIVES, **{"out": out, **change})
    assert not out.exists()


@pytest.mark.parametrize(
    ("metric", "factor", "message"),
    [("seuclidean", 0, "column 4 is constant"), ("mahalanobis", 2, "linearly dependent")],
)
def test_a_metric_that_cannot_be_fitted(metric, factor, message, out):
    inputs = [np.c_[rows, 0.1 + factor * rows[:, 0]] for rows in (UNLABELED, POSITIVES)]
    with pytest.raises(InputError, match=message):
        cost_matrix(*inputs, out=out, metric=metric)
