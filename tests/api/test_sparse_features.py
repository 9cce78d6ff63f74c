import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from sklearn.metrics import pairwise_distances

from scalable_pot import open_result, solve_pu
from tests.oracles import lp_cost, pu_weights

RNG = np.random.default_rng(0)
# Word counts, with repeated rows and rows of zeros on both sides.
UNLABELED, POSITIVES = (RNG.poisson(0.15, size=(n, 12)).astype(float) for n in (300, 20))


def hashed(counts, width=2**24):
    """The same rows among many columns of zeros."""
    row, column = np.nonzero(counts)
    return scipy.sparse.csr_array(
        (counts[row, column], (row, (column + 1) * (width // 13))), (len(counts), width)
    )


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "cityblock"])
@pytest.mark.parametrize("form", [np.asarray, hashed])
def test_against_the_lp_on_scikit_learns_distances(form, metric):
    assert not UNLABELED.any(axis=1).all()
    assert not POSITIVES.any(axis=1).all()
    optimum = lp_cost(
        pairwise_distances(UNLABELED, POSITIVES, metric), *pu_weights(300, 20, 0.6), 0.6
    )
    result = solve_pu(form(UNLABELED), form(POSITIVES), 0.6, metric=metric)
    assert result.cost == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize("scale", [None, "standard"])
def test_from_files_to_a_store_that_scores_new_rows(scale, tmp_path, client):
    paths = tmp_path / "unlabeled.npz", tmp_path / "positives.npz"
    for path, counts in zip(paths, (UNLABELED, POSITIVES), strict=True):
        scipy.sparse.save_npz(path, hashed(counts, 2**18))
    solve_pu(*paths, 0.6, scale=scale, out=tmp_path / "run", client=client)
    stored, dense = open_result(tmp_path / "run"), solve_pu(UNLABELED, POSITIVES, 0.6, scale=scale)
    assert stored.cost == pytest.approx(dense.cost, rel=1e-6)
    far_and_known = hashed(np.vstack([np.full(12, 9.0), POSITIVES[stored.prices.argmax()]]), 2**18)
    assert np.asarray(stored.predict(far_and_known)).tolist() == [0, 1]


def test_memory_follows_the_entries_and_not_the_width():
    unlabeled, positives = hashed(UNLABELED), hashed(POSITIVES)
    solve_pu(unlabeled, positives, 0.6)  # compiling takes memory too
    tracemalloc.start()
    solve_pu(unlabeled, positives, 0.6).predict(unlabeled)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24
