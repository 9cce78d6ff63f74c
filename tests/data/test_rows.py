import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import zarr

from scalable_pot import InputError, solve_pu
from scalable_pot._data.matrices import open_matrix
from scalable_pot._data.rows import survey
from scalable_pot._execute.threads import ThreadRunner
from scalable_pot._stores.arrays import StoredMatrix

VALUES = np.random.default_rng(0).normal(5, 1, (1500, 4))


def surveyed(source):
    return survey(open_matrix(source, "x"), "x", ThreadRunner(), seed=0, moments=True)


def test_the_layout_in_memory_changes_no_bit_of_the_moments():
    by_column = surveyed(np.asfortranarray(VALUES))
    np.testing.assert_equal(by_column.moments, surveyed(VALUES).moments)


@pytest.mark.parametrize("change", [np.s_[1:], np.s_[:, 1:], np.s_[:, [0, 1, 2, 3, 3]]])
def test_chunks_that_differ_from_their_declared_shape_are_refused(change):
    lazy = da.from_array(VALUES).map_blocks(lambda chunk: chunk[change], dtype=float)
    with pytest.raises(InputError, match=r"x declares the shape \(1500, 4\)"):
        surveyed(lazy)


@pytest.mark.parametrize("index", [-1, 2])
@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.csc_matrix])
def test_a_sparse_index_outside_the_shape_is_refused(kind, index, tmp_path):
    matrix = kind(([1.0, 1.0], [0, index], [0, 1, 2]), shape=(2, 2))
    scipy.sparse.save_npz(tmp_path / "x.npz", matrix)
    for source in matrix, tmp_path / "x.npz":
        with pytest.raises(InputError, match="x is not a valid sparse matrix"):
            open_matrix(source, "x")


@pytest.mark.parametrize("out", [None, "run.zarr"])
@pytest.mark.parametrize("kind", ["npy", "zarr", "memmap", "dask"])
def test_an_input_that_is_rewritten_during_a_run_gives_no_answer(kind, out, tmp_path, script):
    rows, known = np.tile(VALUES, (30, 1)), VALUES[:20] + 1
    path, out = tmp_path / ("x.zarr" if kind == "zarr" else "x.npy"), out and tmp_path / out
    if kind == "zarr":
        stored = zarr.create_array(path, data=rows, chunks=(4096, 4))
    else:
        np.save(path, rows)
        stored = np.load(path, mmap_mode="r+")
    lazy = da.from_array(StoredMatrix.at(str(path)), (1000, 4), name=False)
    source = {"memmap": stored, "dask": lazy}.get(kind, path)

    def rewrite():
        if len(script.passes) > 1:
            stored[40_000, 2] = 9.0

    script.call(rewrite)
    with pytest.raises(InputError, match=r"unlabeled has changed .* rows 32,768 to 44,999"):
        solve_pu(source, known, 0.3, out=out)
    assert not (tmp_path / "run.zarr").exists()


@pytest.mark.parametrize("shape", [(2_000_000_000, 4), (4, 2_000_000_000)])
def test_a_sparse_matrix_that_claims_too_many_rows_is_refused_unread(shape, tmp_path):
    matrix = scipy.sparse.coo_array(([1.0], ([0], [0])), shape)
    scipy.sparse.save_npz(tmp_path / "x.npz", matrix)
    for source in matrix, tmp_path / "x.npz":
        with pytest.raises(InputError, match=r"2000000000.*the limit is"):
            open_matrix(source, "x")
