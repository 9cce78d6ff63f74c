"""What the mini-batch, sliced and tree-sliced methods all promise."""

import dask.array as da
import dask.config
import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist

from scalable_pot import InputError, MiniBatch, Sliced, TreeSliced, open_result, solve_pu
from tests.oracles import assert_feasible, lp_cost, pu_weights

pytestmark = pytest.mark.usefixtures("small_blocks")
each_method = pytest.mark.parametrize(
    "method",
    [
        MiniBatch(batch_size=50, positives_per_batch=11, epochs=3),
        Sliced(directions=30, bins=12),
        TreeSliced(trees=6),
    ],
    ids=["minibatch", "sliced", "tree-sliced"],
)


def blobs(n, m, prior=0.3, seed=0):
    """Two classes that barely overlap, with the positive rows first."""
    rng = np.random.default_rng(seed)
    truth = np.arange(n) < round(prior * n)
    return rng.normal(size=(n, 3)) + 3 * truth[:, None], rng.normal(size=(m, 3)) + 3, truth


def assert_same(one, other):
    for name in ("labels", "scores", "mass"):
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name))
    assert (one.plan() != other.plan()).nnz == 0
    assert one.cost == other.cost


@each_method
@pytest.mark.parametrize(
    ("n", "m", "prior", "noise", "metric"),
    [
        (193, 37, 0.3, 0.0, "euclidean"),
        (193, 37, 0.31, 0.07, "sqeuclidean"),
        (131, 13, 0.6, 0.4, "cityblock"),
        (23, 101, 0.45, 0.02, "cosine"),
        (70, 1, 1.0, 0.0, "euclidean"),
        (70, 20, 0.001, 0.0, "euclidean"),
        (1, 3, 0.7, 0.0, "euclidean"),
    ],
)
def test_the_plan_is_feasible_and_its_cost_is_true(method, n, m, prior, noise, metric):
    unlabeled, positives, _ = blobs(n, m)
    result = solve_pu(unlabeled, positives, prior, method=method, noise=noise, metric=metric)
    costs, (p, q) = cdist(unlabeled, positives, metric), pu_weights(n, m, prior, noise)
    plan = result.plan().toarray()

    assert_feasible(plan, p, q, prior)
    assert result.cost == pytest.approx((plan * costs).sum(), rel=1e-9)
    assert result.cost >= lp_cost(costs, p, q, prior) * (1 - 1e-9)
    assert result.labels.sum() == round(prior * n)
    np.testing.assert_allclose(result.mass, plan.sum(axis=1) / p, atol=1e-9)
    assert (result.gap is None) == (not isinstance(method, MiniBatch))


def test_blocks_that_share_their_places_give_a_feasible_plan():
    """So many blocks times cells that the coordinator counts by groups of blocks."""
    unlabeled, positives, _ = blobs(800, 8000)
    method = MiniBatch(batch_size=20, positives_per_batch=2000, epochs=1)
    with dask.config.set({"scalable-pot.block-rows": 2}):
        result = solve_pu(unlabeled, positives, 0.4, method=method, noise=0.03)
    plan = result.plan().toarray()
    assert_feasible(plan, *pu_weights(800, 8000, 0.4, 0.03), 0.4)
    assert result.cost == pytest.approx((plan * cdist(unlabeled, positives)).sum(), rel=1e-9)


@each_method
def test_the_best_rows_move_wholly_and_the_last_one_partly(method):
    result = solve_pu(*blobs(500, 200)[:2], 0.3, method=method, noise=0.1)  # 166 2/3 rows move
    expected = np.concatenate([np.ones(166), [2 / 3], np.zeros(333)])
    np.testing.assert_allclose(result.mass[np.lexsort((-result.mass, -result.scores))], expected)


@each_method
def test_the_plan_pairs_rows_with_positives_nearby(method):
    unlabeled, positives = np.split(np.random.default_rng(0).normal(size=(700, 2)), [500])
    result = solve_pu(unlabeled, positives, 1.0, method=method)
    assert result.cost < cdist(unlabeled, positives).mean() / 3


@pytest.mark.parametrize(
    "method", [MiniBatch(batch_size=200, positives_per_batch=50), Sliced(bins=16), TreeSliced()]
)
def test_sorted_input_is_as_accurate_as_shuffled(method):
    unlabeled, positives, truth = blobs(1000, 100)
    order = np.random.default_rng(1).permutation(1000)
    in_order = solve_pu(unlabeled, positives, 0.3, method=method).labels == truth
    shuffled = solve_pu(unlabeled[order], positives, 0.3, method=method).labels == truth[order]
    assert min(in_order.mean(), shuffled.mean()) > 0.95
    assert in_order.mean() > shuffled.mean() - 0.01


@each_method
def test_scores_are_graded_and_agree_with_the_labels(method):
    unlabeled, positives, _ = blobs(400, 60)
    result = solve_pu(unlabeled, positives, 0.3, method=method)
    assert len(np.unique(result.scores)) > 300
    assert result.scores[result.labels == 1].min() >= result.scores[result.labels == 0].max()


@each_method
def test_identical_rows_are_not_labelled_by_position(method):
    result = solve_pu(np.ones((400, 2)), np.ones((20, 2)), 0.5, method=method)
    assert_feasible(result.plan().toarray(), *pu_weights(400, 20, 0.5), 0.5)
    assert result.cost == 0
    assert 75 < result.labels[:200].sum() < 125


@each_method
@pytest.mark.parametrize(("unit", "offset"), [(2.0**-60, 0), (2.0**60, 0), (1, 1e6)])
def test_units_and_offsets_do_not_matter(method, unit, offset):
    unlabeled, positives, _ = blobs(200, 40)
    moved = solve_pu(unlabeled * unit + offset, positives * unit + offset, 0.3, method=method)
    assert np.array_equal(moved.labels, solve_pu(unlabeled, positives, 0.3, method=method).labels)


@each_method
@pytest.mark.parametrize("scale", [None, "standard"])
def test_a_stored_result_predicts_new_rows(method, scale, tmp_path):
    unlabeled, positives, _ = blobs(300, 80)
    solve_pu(unlabeled, positives, 0.3, method=method, scale=scale, out=tmp_path / "run.zarr")
    new, _, truth = blobs(500, 1, prior=0.6, seed=1)
    assert np.mean(open_result(tmp_path / "run.zarr").predict(new) == truth) > 0.93


@each_method
def test_the_seed_alone_decides_the_answer(method, client, tmp_path):
    unlabeled, positives, _ = blobs(330, 40)

    def solve(rows=unlabeled, **where):
        return solve_pu(rows, positives, 0.3, method=method, noise=0.05, **where)

    with dask.config.set(num_workers=1):
        expected = solve()
    assert_same(expected, solve(da.from_array(unlabeled, chunks=(47, 2)), client=client))
    assert_same(expected, solve(client=client, out=tmp_path / "run.zarr"))
    assert not np.array_equal(expected.scores, solve(seed=1).scores)


@pytest.mark.parametrize(
    ("options", "name", "value"),
    [
        (MiniBatch, "batch_size", 0),
        (MiniBatch, "positives_per_batch", 2.5),
        (MiniBatch, "epochs", True),
        (Sliced, "directions", -1),
        (Sliced, "bins", 1),
        (TreeSliced, "trees", 0),
    ],
)
def test_a_bad_option_is_named(options, name, value):
    with pytest.raises(InputError, match=f"{name} must be a whole number .* not {value}"):
        options(**{name: value})


@pytest.mark.parametrize(
    "method", [MiniBatch(batch_size=50, positives_per_batch=11), TreeSliced(trees=4)]
)
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "cityblock"])
def test_sparse_features_give_the_labels_of_dense_ones(method, metric, tmp_path):
    unlabeled, positives, _ = blobs(200, 40)

    def widened(rows):
        at = np.repeat(np.arange(len(rows)), 3), np.tile([5, 70_000, 2**20 - 1], len(rows))
        return scipy.sparse.csr_array((rows.ravel(), at), shape=(len(rows), 2**20))

    expected = solve_pu(unlabeled, positives, 0.3, method=method, metric=metric)
    out = tmp_path / "run.zarr"
    solve_pu(widened(unlabeled), widened(positives), 0.3, method=method, metric=metric, out=out)
    result = open_result(out)
    assert result.cost == pytest.approx(expected.cost, rel=1e-9)
    np.testing.assert_array_equal(result.labels, expected.labels)
    np.testing.assert_array_equal(result.predict(widened(unlabeled)), expected.labels)
