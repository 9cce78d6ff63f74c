import numpy as np
import pytest
from scipy.sparse import csr_array

from scalable_pot._learning.repeats import related_rows

N = 2000


def noise(rows, columns=8, seed=0):
    return np.random.default_rng([seed, rows]).normal(size=(rows, columns))


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("columns", [4, 300])
@pytest.mark.parametrize("jitter", [0, 1e-7, 4e-3])
def test_near_copies_among_the_known_share_a_group(form, columns, jitter):
    known = np.tile(noise(50, columns), (3, 1)) + jitter * noise(150, columns)
    groups = related_rows(form(np.vstack([noise(N, columns), known])), N)
    copies = groups[N:].reshape(3, 50)
    assert (copies == copies[0]).all()
    assert len(set(groups)) >= N + 49


def test_a_known_positive_is_grouped_with_its_copy_among_the_unlabeled():
    rows = noise(N) * np.logspace(-3, 6, 8)
    groups = related_rows(np.vstack([rows, rows[:40].astype("f4")]), N)
    assert list(groups[N:]) == list(groups[:40])
    assert len(set(groups)) == N


@pytest.mark.parametrize("hidden", [0, 100])
def test_a_tight_cluster_of_positives_is_no_group(hidden):
    rows = np.vstack([noise(N - hidden), 5 + 1e-4 * noise(hidden + 60)])
    assert len(set(related_rows(rows, N)[N:])) >= 55


def test_natural_repeats_are_no_group():
    rows = np.random.default_rng(0).integers(6, size=(N + 200, 3)).astype(float)
    assert len(set(related_rows(rows, N))) == len(rows)


def test_the_few_copies_of_an_unlabeled_row_share_a_group():
    groups = related_rows(np.vstack([np.tile(noise(500), (3, 1)), noise(60)]), 1500)
    assert list(groups) == [*range(500)] * 3 + [*range(500, 560)]


def test_rows_of_one_id_share_a_group():
    ids = np.array(["a", None, None, "b", "b", "a", "c"], object)
    assert list(related_rows(noise(7), 4, ids)) == [0, 1, 2, 3, 3, 0, 4]
