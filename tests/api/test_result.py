import dask.array as da
import dask.config
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from scalable_pot import Columns, InputError, open_result, solve_pu
from scalable_pot._results.contents import join_sparse, split_sparse
from scalable_pot._results.summary import Summary

rng = np.random.default_rng(0)
TRUTH = rng.permutation(300) < 60
U = rng.normal(size=(300, 3)) + [0, 5, 0] * TRUTH[:, None]
P = rng.normal(size=(45, 3)) + np.array([0, 5, 0])
ROWS = pd.DataFrame(U, columns=["age", "spend", "visits"]).assign(id=[f"u{i}" for i in range(300)])
KNOWN = pd.DataFrame(P, columns=["age", "spend", "visits"]).assign(id=[f"p{i}" for i in range(45)])
BY_ID = Columns(id_column="id")


@pytest.fixture(scope="module")
def refined(tmp_path_factory):
    """One refined result, in memory and from its store."""
    out = tmp_path_factory.mktemp("refined") / "run.zarr"
    with dask.config.set({"scalable-pot.block-rows": 128}):
        held = solve_pu(ROWS, KNOWN, 0.2, refine=True, columns=BY_ID)
        solve_pu(ROWS, KNOWN, 0.2, refine=True, columns=BY_ID, out=out)
    return held, open_result(out)


@pytest.mark.parametrize("count", [1, 47, 300])
def test_a_count_gives_the_labels_of_its_share(count):
    result = solve_pu(U, P, count=count)
    assert (result.labels.sum(), result.prior) == (count, None)
    assert_array_equal(result.labels, solve_pu(U, P, count / 300).labels)


@pytest.mark.parametrize(
    ("amount", "message"),
    [
        ({}, "give a prior"),
        ({"count": 0}, "count must be"),
        ({"count": 0.2}, "count must be"),
        ({"count": 301}, "only 300 rows"),
        ({"count": 270, "noise": 0.2}, "noise must be at most 1 - count / rows"),
    ],
)
def test_a_bad_amount_is_named(amount, message):
    with pytest.raises(InputError, match=message):
        solve_pu(U, P, **amount)


def test_another_count_is_another_run(tmp_path):
    solve_pu(U, P, count=10, out=tmp_path / "run.zarr")
    with pytest.raises(InputError, match="count was 10 and is now 11"):
        solve_pu(U, P, count=11, out=tmp_path / "run.zarr")


def test_a_prior_that_labels_no_row_warns_its_caller():
    with pytest.warns(UserWarning, match="labels no row out of 300") as caught:
        result = solve_pu(U, P, 0.001)
    assert caught[0].filename == __file__
    assert result.labels.sum() == result.predict(U).sum() == 0


@pytest.mark.parametrize("method", ["exact", "minibatch", "sliced"])
def test_a_match_takes_most_of_its_rows_mass(method, small_blocks):
    result = solve_pu(U, P, 0.2, method=method, noise=0.03)
    plan = result.plan().toarray()
    assert_array_equal(result.match, np.where(plan.any(axis=1), plan.argmax(axis=1), -1))


def test_what_does_not_apply_is_none(refined):
    for result in solve_pu(U, P, 0.2), refined[1].transport:
        assert result.quality is result.probabilities is result.importances is None
        with pytest.raises(InputError, match="refine=True and a prior"):
            result.predict_proba(U)
    counted = solve_pu(U, P, count=60, refine=True)
    assert counted.ids is counted.probabilities is counted.quality.precision is None
    assert counted.quality.lift > 4


def test_quality_probabilities_and_importances_tell_the_truth(refined):
    result = refined[0]
    assert result.quality.precision == pytest.approx(TRUTH[result.labels == 1].mean(), abs=0.1)
    assert np.abs(result.probabilities - TRUTH).mean() < 0.06
    assert result.importances.index.tolist() == ["age", "spend", "visits"]
    assert result.importances["spend"] > 0.8


def test_a_store_holds_all_that_memory_does(refined):
    held, stored = refined
    for name in "ids", "labels", "match", "probabilities", "importances":
        assert_array_equal(getattr(stored, name), getattr(held, name))
    assert stored.quality == held.quality
    for method in "decision_function", "predict_proba":
        assert_allclose(getattr(stored, method)(U + 0.1), getattr(held, method)(U + 0.1))
    assert isinstance(stored.to_frame(), dd.DataFrame)
    pd.testing.assert_frame_equal(stored.to_frame().compute(), held.to_frame())


def test_the_frame_names_rows_and_their_matches(refined):
    result = refined[0]
    frame = result.to_frame()
    assert list(frame) == ["id", "label", "score", "probability", "mass", "match", "match_id"]
    assert frame.id.tolist() == ROWS.id.tolist()
    assert frame.match_id.fillna("").tolist() == [f"p{j}" * (j >= 0) for j in result.match.tolist()]


def test_an_id_column_never_hides_a_column_of_the_frame():
    rows = ROWS.rename(columns={"id": "score"})
    frame = solve_pu(rows, P, 0.2, columns=Columns(id_column="score")).to_frame()
    assert (frame.score_id[0], frame.score.dtype) == ("u0", np.float64)


@pytest.mark.parametrize("method", ["predict", "decision_function", "predict_proba"])
def test_lazy_rows_give_lazy_values(refined, method):
    apply = getattr(refined[1], method)
    for lazy_rows in da.from_array(U, chunks=(70, 2)), dd.from_pandas(ROWS, npartitions=2):
        lazy = apply(lazy_rows)
        assert isinstance(lazy, da.Array)
        assert_allclose(lazy.compute(), apply(U), rtol=1e-6, atol=1e-9, strict=True)


def test_decisions_are_above_zero_for_the_rows_that_are_predicted(refined):
    for result in refined[1], refined[1].transport:
        assert_array_equal(result.decision_function(U) > 0, result.predict(U))


def test_a_summary_ignores_what_a_later_release_adds(refined):
    summary = refined[1]._summary
    assert Summary.from_fields({**summary.fields(), "later": 1}) == summary


def test_a_stored_sparse_array_is_checked_before_use():
    matrix = scipy.sparse.csr_array(np.eye(3))
    parts = split_sparse({"model/positives": matrix})
    assert_array_equal(join_sparse(parts)["model/positives"].toarray(), np.eye(3))
    with pytest.raises(InputError, match="damaged"):
        join_sparse(parts | {"model/positives/csr/indices": np.array([0, 1, 9])})


@pytest.mark.parametrize("reopened", [False, True])
def test_new_rows_may_have_the_id_column_and_only_others_draw_a_warning(tmp_path, caplog, reopened):
    result = solve_pu(ROWS, KNOWN, 0.2, columns=BY_ID, out=tmp_path / "run.zarr")
    result = open_result(tmp_path / "run.zarr") if reopened else result
    expected = result.predict(ROWS.drop(columns="id"))
    for rows in ROWS, ROWS.assign(id=None), dd.from_pandas(ROWS, npartitions=2):
        assert_array_equal(np.asarray(result.predict(rows)), expected)
    assert "ignoring" not in caplog.text
    result.predict(ROWS.assign(height=1))
    assert caplog.text.rstrip().endswith("ignoring 'height'")


@pytest.mark.parametrize("method", ["exact", "minibatch", "sliced", "tree-sliced", "gromov"])
@pytest.mark.parametrize("prior", [0.02, 0.4])
def test_new_rows_that_tie_at_the_cut_get_the_runs_share(method, prior):
    rows, new_rows = np.random.default_rng(1).integers(0, 2, (2, 5000, 2)).astype(float)
    result = solve_pu(rows, np.repeat([[1.0, 1], [1, 0]], [27, 3], axis=0), prior, method=method)
    predicted = result.predict(new_rows)
    assert predicted.mean() == pytest.approx(prior, abs=0.25 * prior)
    assert_array_equal(result.decision_function(new_rows) > 0, predicted)


def test_ties_fall_the_same_way_however_new_rows_are_split(tmp_path):
    rows = pd.DataFrame(np.random.default_rng(1).integers(0, 2, (900, 2)), columns=["a", "b"])
    solve_pu(rows, rows[:30] * 0 + 1, 0.1, out=tmp_path / "run.zarr")
    result = open_result(tmp_path / "run.zarr")
    expected = result.predict(rows)
    assert 0 < expected.sum() < rows.all(axis=1).sum()
    with_empty_parts = dd.concat(
        [dd.from_pandas(part) for part in (rows[:0], rows[:70], rows[:0], rows[70:])]
    )
    for lazy in with_empty_parts, da.from_array(rows.to_numpy(), (100, 1)):
        assert_array_equal(result.predict(lazy).compute(), expected)


def test_a_prior_that_is_lost_in_round_off_is_refused():
    with pytest.raises(InputError, match="a prior of 1e-13 labels no row"):
        solve_pu(U, P, 1e-13)
