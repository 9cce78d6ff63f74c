import re
import sys
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist

from scalable_pot import (
    Columns,
    InputError,
    TreeSliced,
    open_result,
    solve_pu,
    solve_pu_from_costs,
    write_report,
)
from scalable_pot._pipeline.predict import predict_to_store
from scalable_pot._report.columns import leading_columns
from scalable_pot._report.geometry import projection, suspects
from scalable_pot._results.profile import ColumnProfile, Profile

WRONG = 7  # the known positive that is really a negative


def draw(n=200):
    rng = np.random.default_rng(0)
    unlabeled, positives = rng.normal(size=(n, 3)), rng.normal(size=(40, 3))
    unlabeled[round(0.3 * n) :] += 5
    positives[WRONG] += 5
    return unlabeled, positives


def near_pairs(unlabeled, positives):
    costs = cdist(unlabeled, positives)
    return scipy.sparse.csr_array(costs * (costs < 6))


def customers(n=900, seed=0):
    """Those who leave are new, and pay monthly. The first 60 of them are known."""
    rng = np.random.default_rng(seed)
    leaves = (np.arange(n) < 60) | (rng.random(n) < 0.3)
    table = pd.DataFrame(
        {
            "<i>id": [f"<u>person{row}" for row in range(n)],
            "tenure": np.where(leaves, rng.integers(1, 12, n), rng.integers(1, 73, n)),
            "<b>$x^$": np.where(leaves | (rng.random(n) < 0.3), "<s>monthly", "yearly"),
            "noise": rng.normal(size=n),
        }
    )
    return table[60:], table[:60]


IDS = Columns(id_column="<i>id")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The store of a short, refined list."""
    folder = tmp_path_factory.mktemp("run")
    files = folder / "customers.csv", folder / "left.csv"
    for table, file in zip(customers(), files, strict=True):
        table.to_csv(file, index=False)
    solve_pu(*files, 0.3, count=40, refine=True, columns=IDS, out=folder / "run.zarr")
    return folder / "run.zarr"


@pytest.fixture
def report(tmp_path):
    def written(result, **options):
        write_report(result, tmp_path / "report.html", **options)
        html = (tmp_path / "report.html").read_text()
        assert not re.search(r'<[us]>|<i>id|<b>\$|<script|href=|src="(?!data:)', html)
        return text_of(html)

    return written


def text_of(html):
    return " ".join(unescape(re.sub(r"(?s)<style>.*</style>|<[^>]*>", " ", html)).split())


SOLVES = {
    "refined": lambda u, p: solve_pu(u, p, 0.3, refine=True),
    "minibatch": lambda u, p: solve_pu(u, p, 0.3, method="minibatch"),
    "sliced": lambda u, p: solve_pu(u, p, 0.3, method="sliced"),
    "tree-sliced": lambda u, p: solve_pu(u, p, 0.3, method="tree-sliced"),
    "gromov": lambda u, p: solve_pu(u, p[:, :2], 0.3, method="gromov"),
    "costs": lambda u, p: solve_pu_from_costs(cdist(u, p), 0.3),
    "allowed pairs": lambda u, p: solve_pu_from_costs(near_pairs(u, p), 0.3),
}


@pytest.mark.parametrize("kind", SOLVES)
def test_every_kind_of_result_shows_its_wrong_positive(kind):
    result = SOLVES[kind](*draw())
    assert suspects(result._summary, result._sample).tolist() == [WRONG]
    view = result._repr_html_()
    assert "60 of 200 rows" in view
    assert "may be mislabelled" in view
    assert view.count("data:image/png") >= 3


def test_sparse_rows_show_the_same_suspects_as_dense_ones():
    unlabeled, positives = draw()

    def spread(values):
        at = np.repeat(np.arange(len(values)), 3), np.tile([5, 70_000, 999_999], len(values))
        return scipy.sparse.csr_array((values.ravel(), at), shape=(len(values), 2**20))

    results = solve_pu(spread(unlabeled), spread(positives), 0.3), solve_pu(*draw(), 0.3)
    for result in results:
        assert suspects(result._summary, result._sample).tolist() == [WRONG]
        assert "principal axes" in result._repr_html_()


@pytest.mark.parametrize("length", [{"count": 5}, {"prior": 0.03}, {"prior": 0.3, "count": 5}])
def test_a_short_list_calls_no_known_positive_mislabelled(report, length):
    assert "mislabelled" not in report(solve_pu(*draw(), **length), rows=True)


def test_the_page_leads_with_its_inputs_and_precision_and_puts_recall_in_its_place(run, report):
    text, result = report(run), open_result(run)
    order = [
        *("40 of 840 rows", "customers.csv", "left.csv", f"made on {result._summary.date[:10]}"),
        *(f"{result.quality.precision:.0%} of the list is positive", "as in a random list"),
        *("hidden positives", "it has room for 16%", "How the list differs", "transport plan"),
    ]
    assert sorted(order, key=text.index) == order
    assert "little better than chance" not in text


def test_the_leading_columns_show_the_lists_own_values_beside_all_rows(run, report):
    text, rows = report(run), customers()[0]
    picks = rows[np.asarray(open_result(run).labels) == 1]
    shares = ((table["<b>$x^$"] == "<s>monthly").mean() for table in (picks, rows))
    assert "<s>monthly {:.0%} {:.0%}".format(*shares) in text
    medians = (table.tenure.quantile(0.5, "nearest") for table in (picks, rows))
    assert "Median {} , against {}".format(*medians) in text


def test_an_unrefined_list_is_described_by_the_columns_in_which_it_differs(report):
    unlabeled, positives = np.random.default_rng(0).normal(size=(2, 2000, 3))
    text = report(solve_pu(unlabeled, positives[:200] + np.array([0, 2, 0]), count=600))
    assert "column 1" in text
    assert "column 0" not in text


def test_only_a_page_with_rows_names_anybody(run, report):
    assert "person" not in report(run) + text_of(open_result(run)._repr_html_())
    result = open_result(run)
    best, text = (
        np.asarray(result.ids)[np.argmax(np.asarray(result.scores))],
        report(run, rows=True),
    )
    assert re.search(rf"The best rows <i>id score reasons .*{best} .*tenure = \d", text)
    assert "Rows nearest the cut" in text


def test_a_list_of_a_few_rows_does_not_give_their_values_away(report):
    unlabeled, positives = customers()
    result = solve_pu(unlabeled, positives, count=1, columns=IDS)
    assert "Median" not in report(result)
    assert "Median" in report(result, rows=True)


def test_the_largest_value_of_a_column_is_not_shown():
    values = np.array([1.0, 2, 3, 4, *[5] * 95, 777])
    column = Profile(np.arange(1), [ColumnProfile("income", "number", [], values, 100)])
    (shown,) = leading_columns(column, column, {"income": 1})
    assert [bar.label for bar in shown.bars] == ["up to 5", "over 5"]


def test_the_best_rows_are_shown_without_reasons_once_the_input_has_gone(run, report):
    moved = (run.parent / "customers.csv").rename(run.parent / "elsewhere.csv")
    try:
        text = report(run, rows=True)
    finally:
        moved.rename(run.parent / "customers.csv")
    assert re.search(r"The best rows <i>id score <u>person.* reasons are left out", text)


def test_the_verdicts_precision_stands_beside_the_estimate(report):
    unlabeled, positives = customers()
    verdicts = unlabeled[["<i>id"]][:20].assign(outcome=["yes"] * 15 + ["no"] * 5)
    result = solve_pu(
        unlabeled, positives, 0.3, count=40, refine=True, columns=IDS, reviewed=verdicts
    )
    text = report(result)
    assert re.search(
        r"estimated precision, \S+ to \S+ 75% of 20 reviewed rows were confirmed", text
    )
    assert f"{result.coverage:.0%} of the known positives have a pick near them" in text


def test_a_prediction_shows_the_columns_that_have_moved(run, report, tmp_path):
    new = customers(seed=1)[0]
    predict_to_store(run, new, out=tmp_path / "same.zarr")
    text = report(tmp_path / "same.zarr")
    assert "No column has moved" in text
    assert "of the run's rows were 40 of 840" in text
    assert "person" not in text

    new.assign(tenure=30 * new.tenure).to_csv(tmp_path / "days.csv", index=False)
    predict_to_store(run, tmp_path / "days.csv", out=tmp_path / "days.zarr")
    text = report(tmp_path / "days.zarr")
    assert re.search(r"'tenure' has a median.*another unit.*Columns that have moved.*tenure", text)
    assert "noise" not in text


@pytest.mark.parametrize("refine", [False, True])
def test_a_column_that_gives_the_known_away_is_named_before_the_figures(report, refine):
    unlabeled, positives = customers()
    tables = unlabeled.assign(status=0), positives.assign(status=1)
    text = report(solve_pu(*tables, 0.3, columns=IDS, refine=refine))
    assert text.index("'status'") < text.index("have a pick near them")


def test_a_list_from_noise_is_called_little_better_than_chance():
    noise = np.random.default_rng(1).normal(size=(400, 3))
    view = solve_pu(noise[:300], noise[300:], count=30, refine=True)._repr_html_()
    assert "little better than chance" in view
    assert "Precision needs a prior" in view


@pytest.mark.usefixtures("small_blocks")
def test_the_border_rows_are_the_nearest_of_all():
    result = solve_pu(*draw(), 0.3)
    expected = np.sort(result.scores)[::-1][55:65]
    np.testing.assert_array_equal(result.scores[result._sample.border_rows], expected)
    assert result._sample.border_labels.tolist() == [1] * 5 + [0] * 5


def test_the_sample_is_bounded_and_shows_a_rare_label():
    sample = solve_pu(*draw(n=20_000), 0.02)._sample
    assert len(sample.values) < 2_200
    assert sample.labels.sum() == 400


def test_a_short_list_of_many_rows_is_kept_whole():
    unlabeled, positives = draw(n=200_000)
    result = solve_pu(unlabeled, positives, count=50, method=TreeSliced(trees=1))
    sample, picks = result._sample, unlabeled[result.labels == 1]
    np.testing.assert_array_equal(sample.values[sample.labels == 1], picks)
    np.testing.assert_array_equal(
        sample.scores[sample.labels == 1], result.scores[result.labels == 1]
    )
    np.testing.assert_array_equal(
        result._contents.fields("profile/list/")["values"], np.sort(picks.T)
    )


@pytest.mark.filterwarnings("ignore:a prior of 0.1 labels no row")
@pytest.mark.parametrize("prior", [0.1, 1.0])
def test_one_row_and_one_positive(prior):
    assert f"{round(prior)} of 1 rows" in solve_pu([[1.0]], [[1.0]], prior)._repr_html_()


def test_without_matplotlib_only_the_figures_are_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    view = solve_pu(*draw(), 0.3)._repr_html_()
    assert "<img" not in view
    assert "scalable-pot[plot]" in view
    assert "How the list differs" in view


def test_only_an_html_file_is_written(tmp_path):
    with pytest.raises(InputError, match=r"must end in \.html"):
        write_report(solve_pu(*draw(), 0.3), tmp_path / "customers.csv")


def test_a_report_replaces_only_an_earlier_one_unless_asked(run, tmp_path):
    page = tmp_path / "report.html"
    page.write_text("<title>My notes</title>")
    with pytest.raises(InputError, match="not an earlier report"):
        write_report(run, page)
    assert page.read_text() == "<title>My notes</title>"
    write_report(run, page, overwrite=True)
    write_report(run, page, rows=True)
    assert "person" in page.read_text()


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_a_link_does_not_lead_the_report_onto_an_input(run, tmp_path, link):
    table = run.parent / "customers.csv"
    before = table.read_text()
    link(tmp_path / "report.html", table)
    with pytest.raises(InputError, match=r"input .*customers\.csv"):
        write_report(run, tmp_path / "report.html", overwrite=True)
    assert table.read_text() == before


@pytest.mark.parametrize("constant", [1.7e18 + 256, -3e40])
def test_a_huge_constant_column_does_not_move_the_plotted_points(constant):
    result = solve_pu(*draw(), 0.3)

    def plotted(value):
        rows, known = (np.c_[x, np.full(len(x), value)] for x in (sample.values, sample.positives))
        return projection(result._summary, sample._replace(values=rows, positives=known))[0]

    sample = result._sample
    np.testing.assert_allclose(plotted(constant), plotted(0), atol=1e-9)
