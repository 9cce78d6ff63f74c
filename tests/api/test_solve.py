import dask.array as da
import dask.config
import numpy as np
import pytest
import scipy.sparse
import zarr
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from scalable_pot import Exact, InputError, open_result, solve_pu

rng = np.random.default_rng(0)
# Rounded, so that ties have to be broken alike too.
U = (rng.normal(size=(600, 4)) + 2 * (rng.random((600, 1)) < 0.7)).round()
P = rng.normal(size=(15, 4)).round()


def assert_same(result, expected):
    for name in ("labels", "scores", "mass", "prices"):
        np.testing.assert_array_equal(getattr(result, name), getattr(expected, name))
    assert (result.plan() != expected.plan()).nnz == 0
    assert (result.cost, result.lower_bound) == (expected.cost, expected.lower_bound)


def test_same_answer_on_threads_one_worker_and_two(client):
    with dask.config.set({"scalable-pot.block-rows": 200}):
        expected = solve_pu(U, P, 0.3)
        assert_same(solve_pu(da.from_array(U, chunks=(77, 3)), P, 0.3, client=client), expected)
        client.cluster.scale(1)
        try:
            client.cluster.sync(client.cluster._correct_state)
            assert len(client.nthreads()) == 1
            assert_same(solve_pu(U, P, 0.3, client=client), expected)
        finally:
            client.cluster.scale(2)
            client.wait_for_workers(2)


def as_zarr(folder, values, **options):
    path = folder / "u.zarr"
    zarr.create_array(path, data=values, **options)
    return path


def as_npy(folder, values):
    np.save(folder / "u.npy", values)
    return folder / "u.npy"


@pytest.mark.parametrize(
    "store",
    [
        lambda folder: U.tolist(),
        lambda folder: np.asfortranarray(U).astype(">f4"),
        lambda folder: U.astype(np.int8),
        lambda folder: U.astype(np.float16),
        lambda folder: scipy.sparse.coo_matrix(U),
        lambda folder: da.from_array(U, chunks=(50, 1)),
        lambda folder: da.from_array(U, chunks=250)[da.ones(600, chunks=250) > 0],
        lambda folder: as_npy(folder, U),
        lambda folder: as_zarr(folder, U, chunks=(37, 3)),
        lambda folder: str(as_zarr(folder, U, chunks=(600, 1), zarr_format=2)),
        lambda folder: zarr.open_array(as_zarr(folder, U, chunks=(10, 4), shards=(100, 4))),
        lambda folder: zarr.array(U),
    ],
)
def test_every_kind_of_array_gives_the_same_answer(store, tmp_path):
    with dask.config.set({"scalable-pot.block-rows": 256}):
        assert_same(solve_pu(store(tmp_path), P, 0.3), solve_pu(U, P, 0.3))


def test_a_stored_result_equals_the_one_in_memory(tmp_path, small_blocks):
    expected = solve_pu(U, P, 0.3, noise=0.02, scale="rank")
    solve_pu(U, P, 0.3, noise=0.02, scale="rank", out=tmp_path / "run.zarr")
    stored = open_result(tmp_path / "run.zarr")
    assert isinstance(stored.labels, da.Array)
    assert_same(stored, expected)
    np.testing.assert_array_equal(stored.predict(U + 0.1), expected.predict(U + 0.1))
    root = zarr.open_group(tmp_path / "run.zarr", mode="r")
    assert (root.metadata.zarr_format, root.attrs["format_version"]) == (3, 1)
    np.testing.assert_array_equal(root["labels"][:], expected.labels)
    assert [path.name for path in tmp_path.iterdir()] == ["run.zarr"]


@pytest.mark.parametrize(
    ("scale", "definition"),
    [
        ("minmax", lambda x: (x - x.min(axis=0)) / np.ptp(x, axis=0)),
        ("standard", lambda x: (x - x.mean(axis=0)) / x.std(axis=0)),
        ("rank", lambda x: (rankdata(x, axis=0) - 0.5) / len(x)),
    ],
)
def test_scalings_follow_their_definitions(scale, definition, small_blocks):
    both = np.vstack([U, P]) * [1, 1e4, 1e-4, 1] + [0, 0, 0, 1e7]
    scaled = definition(both)
    both = np.column_stack([both, np.full(len(both), 0.1)])  # a constant column changes nothing
    result = solve_pu(both[:600], both[600:], 0.3, scale=scale)
    assert result.cost == pytest.approx(solve_pu(scaled[:600], scaled[600:], 0.3).cost, rel=1e-6)


def test_predict_is_the_margin_against_the_cut():
    points = np.random.default_rng(1).normal(size=(900, 3))
    unlabeled, positives, new = points[:500], points[500:520] / 2, points[520:]
    result = solve_pu(unlabeled, positives, 0.3, noise=0.1)
    cut = result.scores[result.labels == 1].min()
    expected = (result.prices - cdist(new, positives)).max(axis=1) >= cut
    np.testing.assert_array_equal(result.predict(new), expected)
    lazy = result.predict(da.from_array(new, chunks=(100, 2)))
    assert isinstance(lazy, da.Array)
    np.testing.assert_array_equal(lazy, expected)
    with pytest.raises(InputError, match="2 columns"):
        result.predict(new[:, :2])


def spoiled(values, row, column, value):
    values = values.copy()
    values[row, column] = value
    return values


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"unlabeled": spoiled(U, 431, 2, np.nan)}, "unlabeled has nan at row 431, column 2"),
        ({"unlabeled": spoiled(U, 5, 0, -np.inf)}, "unlabeled has -inf at row 5, column 0"),
        ({"unlabeled": np.ma.masked_equal(spoiled(U, 9, 1, 99), 99)}, "row 9, column 1"),
        ({"positives": spoiled(P, 3, 1, np.inf)}, "positives has inf at row 3, column 1"),
        ({"positives": P[:, :3]}, "4 columns and positives has 3"),
        ({"unlabeled": U[:0]}, "unlabeled is empty"),
        ({"positives": P[:0]}, "positives is empty"),
        ({"unlabeled": U[:, 0]}, "two dimensions"),
        ({"unlabeled": U + 1j}, "real numbers"),
        ({"unlabeled": "nowhere.npy"}, "does not exist"),
        ({"prior": 0}, "prior must be"),
        ({"prior": 1.5}, "prior must be"),
        ({"prior": float("nan")}, "prior must be"),
        ({"noise": -0.1}, "noise must be"),
        ({"noise": 0.8}, "noise must be at most 1 - prior"),
        ({"metric": "hamming"}, "metric must be one of"),
        ({"scale": "log"}, "scale must be one of"),
        ({"method": "fast"}, "method must be one of"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_input_is_named_and_leaves_no_result(change, message, tmp_path, small_blocks):
    arguments = {"unlabeled": U, "positives": P, "prior": 0.3, **change}
    with pytest.raises(InputError, match=message):
        solve_pu(**arguments, out=tmp_path / "run.zarr")
    with pytest.raises(InputError):
        open_result(tmp_path / "run.zarr")


@pytest.mark.parametrize("options", [{"tol": -1}, {"max_passes": 0}, {"whole_rows": "yes"}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Exact(**options)
