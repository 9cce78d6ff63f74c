import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from scalable_pot import Columns, InputError, estimate_prior, solve_pu, solve_pu_from_costs

rng = np.random.default_rng(0)
TRUTH = rng.permutation(400) < 120
U = rng.normal(size=(400, 3)) + 2 * TRUTH[:, None]
P = rng.normal(2, 1, (30, 3))
ROWS = pd.DataFrame(U, columns=[*"abc"]).assign(id=[f"u{i}" for i in range(400)])
KNOWN = pd.DataFrame(P, columns=[*"abc"]).assign(id=[f"p{i}" for i in range(30)])
BY_ID = Columns(id_column="id")
SEEN = np.sort(rng.choice(400, 50, replace=False))
OTHERS = np.delete(np.arange(400), SEEN)
BY_ROW = pd.DataFrame({"row": SEEN, "outcome": TRUTH[SEEN]})
VERDICTS = pd.DataFrame({"id": ROWS.id[SEEN], "outcome": np.where(TRUTH[SEEN], "yes", "no")})


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("method", ["exact", "minibatch", "sliced", "tree-sliced", "gromov"])
def test_the_result_is_that_of_the_other_rows(method):
    result = solve_pu(U, P, count=40, method=method, reviewed=BY_ROW)
    assert_array_equal(result.ids, OTHERS)
    assert_array_equal(result.labels, solve_pu(U[OTHERS], P, count=40, method=method).labels)


@pytest.mark.usefixtures("small_blocks")
def test_any_input_can_be_reviewed(tmp_path, client):
    expected = solve_pu(U[OTHERS], P, count=40).labels
    ROWS.to_csv(tmp_path / "u.csv", index=False)
    wide = [csr_array(np.pad(values, [(0, 0), (0, 30)])) for values in (U, P)]
    for result in (
        solve_pu(da.from_array(U, (70, 2)), P, count=40, reviewed=BY_ROW, client=client),
        solve_pu(*wide, count=40, reviewed=BY_ROW),
        solve_pu_from_costs(cdist(U, P), count=40, reviewed=BY_ROW),
        solve_pu(tmp_path / "u.csv", KNOWN, count=40, reviewed=VERDICTS, columns=BY_ID),
    ):
        assert_array_equal(result.labels, expected)
    assert result.ids.tolist() == ROWS.id[OTHERS].tolist()


def test_the_prior_refers_to_the_whole_table():
    result = solve_pu(U, P, 0.3, reviewed=BY_ROW)
    assert (result.prior, result.labels.sum()) == (0.3, TRUTH[OTHERS].sum())
    with pytest.raises(InputError, match=f"{TRUTH[SEEN].sum()} rows are confirmed"):
        solve_pu(U, P, 0.01, reviewed=BY_ROW)


def test_other_verdicts_are_another_run(tmp_path):
    settings = {"count": 40, "out": tmp_path / "run.zarr"}
    solve_pu(U, P, **settings, reviewed=BY_ROW)
    solve_pu(U, P, **settings, reviewed=BY_ROW[::-1])
    with pytest.raises(InputError, match="verdicts"):
        solve_pu(U, P, **settings, reviewed=BY_ROW.assign(outcome=True))


def test_unknown_ids_are_counted_and_named(caplog):
    strangers = pd.DataFrame({"id": ["nobody"], "outcome": ["no"]})
    assert len(solve_pu(ROWS, KNOWN, 0.3, columns=BY_ID, reviewed=strangers).labels) == 400
    assert "1 of the 1 reviewed ids, such as 'nobody'" in caplog.text


def test_nothing_left_to_label_is_named():
    with pytest.raises(InputError, match="all 400 rows are reviewed"):
        solve_pu(U, P, 0.3, reviewed=pd.DataFrame({"row": range(400), "outcome": TRUTH}))


def test_confirmed_rows_that_were_also_added_to_the_known_count_as_reviewed():
    settings = {"count": 40, "refine": True, "columns": BY_ID, "reviewed": VERDICTS}
    added = pd.concat([KNOWN, ROWS.iloc[SEEN[TRUTH[SEEN]]]])
    result, expected = (solve_pu(ROWS, known, 0.3, **settings) for known in (added, KNOWN))
    assert result.quality.known == expected.quality.known == 30
    assert result._summary.verdicts == expected._summary.verdicts
    assert result.ids.tolist() == expected.ids.tolist()


def test_rejected_rows_lower_the_scores_of_rows_like_them():
    """The known positives have two kinds, and all reviewed rows of one kind are rejected."""
    random = np.random.default_rng(1)
    kind, centres = random.integers(0, 4, 800), np.array([[5, 0], [0, 5], [0, 0], [-4, 0]])
    rows = centres[kind] + random.normal(size=(800, 2))
    known = centres[np.arange(40) % 2] + random.normal(size=(40, 2))
    seen = np.flatnonzero(kind < 2)[:100]
    verdicts = pd.DataFrame({"row": seen, "outcome": kind[seen] == 0})
    before, after = (
        solve_pu(rows, known, count=100, refine=True, reviewed=verdicts.assign(outcome=outcome))
        for outcome in (None, verdicts.outcome)
    )
    assert np.sum(kind[before.ids[before.labels == 1]] == 1) > 20
    assert np.sum(kind[after.ids[after.labels == 1]] == 1) < 10


def test_a_count_sets_the_list_and_a_prior_adds_its_precision():
    both, alone = (solve_pu(U, P, prior, count=40, refine=True) for prior in (0.3, None))
    assert (both.labels.sum(), both.prior, alone.quality.precision) == (40, 0.3, None)
    assert both.probabilities.mean() == pytest.approx(0.3, abs=0.02)
    low, high = both.quality.intervals["precision"]
    assert low <= TRUTH[both.labels == 1].mean() <= high + 0.01


def test_each_refined_pick_has_a_match():
    result = solve_pu(U, P, count=40, refine=True)
    unmoved = (result.labels == 1) & (result.mass == 0)
    assert unmoved.any()
    assert_array_equal(result.match[unmoved], cdist(U[unmoved], P).argmin(axis=1))
    assert_array_equal(result.transport.match, solve_pu(U, P, count=40).match)


@pytest.mark.parametrize("scale", [None, "rank", "none"])
def test_a_column_that_gives_the_known_away_counts_for_nothing(scale, caplog):
    rows, known = ROWS.assign(serial=np.arange(400.0)), KNOWN.assign(serial=np.arange(900.0, 930))
    result = solve_pu(rows, known, 0.3, refine=True, columns=BY_ID, scale=scale)
    assert TRUTH[result.labels == 1].mean() > 0.85
    assert "serial" in result.quality.caveat
    assert "Leaving out 'serial'" in caplog.text
    moved = rows.assign(serial=910)
    assert_array_equal(result.decision_function(moved), result.decision_function(rows))


def test_the_prior_is_estimated_without_a_column_that_gives_the_known_away():
    rows, known = ROWS.assign(status="open"), KNOWN.assign(status="won")
    estimate = estimate_prior(rows, known, columns=BY_ID)
    assert estimate.prior == solve_pu(rows, known, "auto", columns=BY_ID).prior
    assert estimate.prior == pytest.approx(0.3, abs=0.15)


def test_more_verdicts_than_refining_can_hold_are_refused():
    verdicts = pd.DataFrame({"row": range(100_001), "outcome": False})
    with pytest.raises(InputError, match="at most 100,000 verdicts"):
        solve_pu(np.resize(U, (100_100, 3)), P, count=5, refine=True, reviewed=verdicts)


CUSTOMERS = ROWS.drop(columns="id").assign(
    name=[f"Ann {chr(97 + i // 20)}{chr(97 + i % 20)}" for i in range(400)],
    joined=pd.date_range("2020-01-01", periods=400).strftime("%Y-%m-%d"),
    member=np.arange(400) % 3 == 0,
    country="de",
)
ONLY_ABC = Columns(columns=[*"abc"])


def filled_in(path, extra):
    solve_pu(CUSTOMERS, KNOWN, 0.3, columns=ONLY_ABC).export(path, top=40, extra=extra)
    return pd.read_csv(path).assign(won="yes")


@pytest.mark.parametrize("extra", [["a"], ["name"], ["joined"], ["country", "member"], ["all"]])
def test_row_numbers_of_a_table_that_was_sorted_are_refused(tmp_path, extra):
    week = filled_in(tmp_path / "week.csv", extra)
    week.to_csv(tmp_path / "week.csv", index=False, sep=";", decimal=",", float_format="%.9f")
    for rows in CUSTOMERS.sort_values("b"), CUSTOMERS.drop(index=100):
        rows.to_csv(tmp_path / "rows.csv", index=False)
        with pytest.raises(InputError, match=r"week\.csv go by row number.*other values of"):
            solve_pu(
                tmp_path / "rows.csv", KNOWN, 0.3, columns=ONLY_ABC, reviewed=tmp_path / "week.csv"
            )


@pytest.mark.parametrize(
    ("extra", "edit"),
    [
        (["a"], lambda week: week.round(2)),
        (
            ["joined"],
            lambda week: week.assign(joined=pd.to_datetime(week.joined).dt.strftime("%x")),
        ),
        (["member"], lambda week: week.assign(member=np.where(week.member, "WAHR", "FALSCH"))),
        (["name"], lambda week: week.assign(name=week.name.mask(week.index < 2, "Bo Lee"))),
        (["a", "name"], lambda week: week.assign(a=week.a + 1).sort_values("name")),
        (["name"], lambda week: week.assign(row=week.row + 1000)[:3]),
    ],
)
def test_row_numbers_stand_if_cells_are_respelled_or_updated(tmp_path, extra, edit):
    week = edit(filled_in(tmp_path / "week.csv", extra))
    result = solve_pu(CUSTOMERS, KNOWN, 0.3, columns=ONLY_ABC, reviewed=week)
    assert_array_equal(result.to_frame().row, np.setdiff1d(np.arange(400), week.row))
