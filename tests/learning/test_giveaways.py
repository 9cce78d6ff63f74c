import numpy as np
import pytest
from scipy.sparse import csr_array

from scalable_pot._learning.giveaways import giveaway_columns

N, M = 3000, 60
IS_KNOWN = np.arange(N + M) >= N
BELIEFS = [{"prior": 0.1}, {"count": 100}, {}]


def noise(columns=3, seed=0, rows=N + M):
    return np.random.default_rng(seed).normal(size=(rows, columns))


def found(table, owners=None, n=N, prior=None, count=None):
    owners = np.arange(table.shape[1]) if owners is None else np.array(owners)
    return giveaway_columns(table[:n], table[n:], owners, rows=n, prior=prior, count=count)


GIVEAWAYS = {
    "status": IS_KNOWN,
    "status that only the others have": ~IS_KNOWN,
    "status of most": IS_KNOWN & (np.arange(N + M) % 4 > 0),
    "serial number": np.arange(N + M),
    "dates in the middle": np.where(IS_KNOWN, 1500 + np.arange(N + M) / 1e4, np.arange(N + M)),
    "filled gap": np.where(IS_KNOWN, 0, noise(1, seed=1)[:, 0]),
}


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("belief", BELIEFS)
@pytest.mark.parametrize("kind", GIVEAWAYS)
def test_a_giveaway_is_found(kind, belief, form):
    assert found(form(np.column_stack([noise(), GIVEAWAYS[kind]])), **belief) == [3]


def test_a_few_unlabeled_rows_may_share_the_status():
    status = IS_KNOWN | (np.arange(N + M) < 4)
    assert found(np.column_stack([status, noise()]), prior=0.1) == [0]


def test_levels_of_one_column_add_up():
    level = np.where(IS_KNOWN, 2 + np.arange(N + M) % 3, np.arange(N + M) % 2)
    table = np.column_stack([noise(1), np.eye(5)[level][:, 2:]])
    assert found(table, [0, 1, 1, 1], prior=0.1) == [1]


@pytest.mark.parametrize("known", [2, 5, 60])
@pytest.mark.parametrize(
    ("hidden", "belief"),
    [(300, {"prior": 0.1}), (30, {"prior": 0.1}), (3, {"prior": 0.001}), (10, {"count": 200})],
)
def test_a_perfect_honest_column_stays(known, hidden, belief):
    is_positive = np.r_[np.arange(N) < hidden, np.ones(known, bool)]
    for seed in range(10):
        table = noise(seed=seed, rows=N + known)
        table[:, 0], table[:, 1] = is_positive, table[:, 1] + 20 * is_positive
        assert found(table, **belief) == []


@pytest.mark.parametrize(("distinct", "copies"), [(3, 1), (10, 1), (4, 15)])
def test_nothing_is_found_by_chance_in_wide_rows(distinct, copies):
    table = noise(1000, rows=500 + distinct)
    table[:10] += 3
    table = np.vstack([table[:500], np.repeat(table[500:] + 3, copies, axis=0)])
    assert found(table, n=500, prior=0.02) == []


def test_inputs_that_differ_in_every_column_lose_none():
    assert found(noise() + 50 * IS_KNOWN[:, None], prior=0.1) == []


@pytest.mark.parametrize(("hidden", "wanted"), [(0, [0]), (50, [])])
def test_all_rows_decide_what_a_sample_cannot(hidden, wanted):
    rows = np.column_stack([np.arange(100_000) >= 100_000 - hidden, noise(1, rows=100_000)])
    known = np.column_stack([np.ones(M), noise(1, seed=1, rows=M)])
    arguments = rows[:1000], known, np.arange(2)
    belief = {"rows": len(rows), "prior": None, "count": 200}
    assert giveaway_columns(*arguments, **belief) == []
    assert giveaway_columns(*arguments, **belief, total=lambda count: count(rows)) == wanted


@pytest.mark.parametrize("belief", [{"prior": 0.02, "count": None}, {"prior": None, "count": 200}])
def test_a_range_that_the_reviewed_rows_emptied_is_no_giveaway(belief):
    """The second column is a status, which confirmed rows have been given as well."""
    table = noise()
    table[:240, 0] += 4
    table[N:, 0] += 4
    is_reviewed = table[:N, 0] > 3.3
    table[:, 1] = np.r_[is_reviewed, np.ones(M)]
    rows, reviewed = table[:N][~is_reviewed], table[:N][is_reviewed]
    arguments = rows, table[N:], np.arange(3)
    assert giveaway_columns(*arguments, rows=len(rows), **belief) == [0, 1]
    assert giveaway_columns(*arguments, rows=len(rows), reviewed=reviewed, **belief) == [1]
