import dask.array as da
import numpy as np
import pytest
import scipy.sparse

from scalable_pot import InputError
from scalable_pot._data.matrices import open_matrix
from scalable_pot._data.rows import survey
from scalable_pot._execute.threads import ThreadRunner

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
