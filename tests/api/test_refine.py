import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from scalable_pot import InputError, open_result, solve_pu, solve_pu_from_costs


def draw(n=300, seed=0):
    """One column separates the classes, and three louder ones mislead a distance."""
    rng = np.random.default_rng(seed)
    truth = np.arange(n) < 0.4 * n
    unlabeled, positives = (rng.normal(size=(rows, 4)) * [1, 30, 30, 30] for rows in (n, 80))
    unlabeled[~truth, 0] += 6
    return unlabeled, positives, truth


@pytest.fixture(scope="module")
def refined():
    return solve_pu(*draw()[:2], 0.4, refine=True)


def test_refining_finds_the_column_that_matters(refined):
    truth = draw()[2]
    assert np.mean(refined.labels == truth) > 0.88
    assert np.mean(refined.transport.labels == truth) < 0.8
    assert refined.labels.sum() == 120
    assert refined.scores[refined.labels == 1].min() >= refined.scores[refined.labels == 0].max()
    new_rows, _, truth = draw(seed=1)
    assert np.mean(refined.predict(new_rows) == truth) > 0.88


def test_the_transport_is_the_unrefined_result(refined):
    plain, new_rows = solve_pu(*draw()[:2], 0.4), draw(seed=1)[0]
    assert plain.transport is None
    assert refined.transport.transport is None
    assert_array_equal(refined.transport.labels, plain.labels)
    assert_array_equal(refined.transport.scores, plain.scores)
    assert_array_equal(refined.transport.predict(new_rows), plain.predict(new_rows))
    assert_array_equal(refined.plan().toarray(), plain.plan().toarray())
    assert (refined.cost, refined.gap) == (plain.cost, plain.gap)


def test_an_opened_store_predicts_the_same(refined, tmp_path):
    solve_pu(*draw()[:2], 0.4, refine=True, out=tmp_path / "run.zarr")
    opened, new_rows = open_result(tmp_path / "run.zarr"), draw(seed=1)[0]
    assert_array_equal(opened.scores, refined.scores)
    assert_array_equal(opened.transport.labels, refined.transport.labels)
    assert_array_equal(opened.predict(da.from_array(new_rows)), refined.predict(new_rows))


def test_wide_sparse_rows_are_refined_stored_and_predicted(tmp_path):
    def spread(rows):
        at = np.repeat(np.arange(len(rows)), 4), np.tile([3, 70, 9_000, 2**20 - 1], len(rows))
        return csr_array(((rows / [1, 30, 30, 30]).ravel(), at), (len(rows), 2**20))

    unlabeled, positives, truth = draw()
    solve_pu(spread(unlabeled), spread(positives), 0.4, refine=True, out=tmp_path / "run.zarr")
    opened = open_result(tmp_path / "run.zarr")
    assert np.mean(np.asarray(opened.labels) == truth) > 0.9
    assert np.mean(opened.predict(spread(draw(seed=1)[0])) == truth) > 0.9
    assert np.argmax(opened.importances) == 3


def test_a_resumed_run_scores_no_block_again(refined, tmp_path, script):
    script.fail(at="Writing")
    with pytest.raises(KeyboardInterrupt):
        solve_pu(*draw()[:2], 0.4, refine=True, out=tmp_path / "run.zarr")
    resumed = solve_pu(*draw()[:2], 0.4, refine=True, out=tmp_path / "run.zarr")
    assert script.computed
    assert not script.repeated
    assert_array_equal(resumed.scores, refined.scores)


@pytest.mark.parametrize("method", ["minibatch", "sliced"])
def test_any_method_with_shared_features_can_be_refined(method):
    unlabeled, positives, truth = draw()
    result = solve_pu(unlabeled, positives, 0.4, method=method, refine=True)
    assert np.mean(result.labels == truth) > 0.9


def test_learning_needs_shared_features():
    unlabeled, positives, _ = draw()
    with pytest.raises(InputError, match=r"refine .* 'gromov'"):
        solve_pu(unlabeled, positives, 0.4, method="gromov", refine=True)
    with pytest.raises(InputError, match=r"auto.* 'gromov'"):
        solve_pu(unlabeled, positives, "auto", method="gromov")
    with pytest.raises(InputError, match=r"auto.* stored costs"):
        solve_pu_from_costs(np.ones((5, 2)), "auto")
    with pytest.raises(InputError, match="refine must be True or False"):
        solve_pu(unlabeled, positives, 0.4, refine="no")


def test_equal_rows_have_a_lift_of_one_and_draw_lots_at_the_cut():
    result = solve_pu(np.ones((200, 2)), np.ones((40, 2)), 0.2, refine=True)
    assert result.quality.lift == pytest.approx(1)
    assert result.quality.near_chance
    assert result.predict(np.ones((5000, 2))).mean() == pytest.approx(0.2, abs=0.02)
