import re

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist

from scalable_pot import Columns, InputError, solve_pu, solve_pu_from_costs, write_report
from scalable_pot._report import page
from scalable_pot._report.geometry import _principal, misfits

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
    assert misfits(result._summary, result._sample).worst[0].row == WRONG
    view = result._repr_html_()
    assert "60 of 200 rows" in view
    assert view.count("data:image/png") >= 3


def test_sparse_rows_show_the_same_misfits_as_dense_ones():
    unlabeled, positives = draw()

    def spread(values):
        at = np.repeat(np.arange(len(values)), 3), np.tile([5, 70_000, 999_999], len(values))
        return scipy.sparse.csr_array((values.ravel(), at), shape=(len(values), 2**20))

    results = solve_pu(spread(unlabeled), spread(positives), 0.3), solve_pu(*draw(), 0.3)
    sparse, dense = (misfits(result._summary, result._sample).worst for result in results)
    np.testing.assert_allclose(sparse, dense)
    assert "Projection" in results[0]._repr_html_()


def test_a_refined_page_leads_with_quality_and_names_columns_as_text():
    names = ["<b>$x^$", "y", "z"]
    unlabeled, positives = (pd.DataFrame(rows, columns=names) for rows in draw())
    unlabeled[["y", "z"]] = positives[["y", "z"]] = 0.0
    view = solve_pu(unlabeled, positives, 0.3, refine=True)._repr_html_()
    order = "of the list is positive", "typical of all", "&lt;b&gt;$x^$", "Gains", "transport plan"
    assert sorted(order, key=view.index) == list(order)
    assert "little better than chance" not in view


def test_a_list_from_noise_is_called_little_better_than_chance():
    noise = np.random.default_rng(1).normal(size=(400, 3))
    view = solve_pu(noise[:300], noise[300:], count=30, refine=True)._repr_html_()
    assert "little better than chance" in view
    assert "Precision needs a prior" in view


def test_a_stored_result_gives_one_page_with_names_escaped(tmp_path):
    unlabeled, positives = (pd.DataFrame(rows, columns=list("xyz")) for rows in draw())
    unlabeled["<i>name"] = [f"<u>{row}" for row in range(200)]
    columns = Columns(id_column="<i>name")
    result = solve_pu(unlabeled, positives, 0.3, columns=columns, out=tmp_path / "run.zarr")
    write_report(result, tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text()
    assert "&lt;i&gt;name" in html
    assert f"&lt;u&gt;{result._sample.border_rows[0]}<" in html
    assert not re.search(r'<[iu]>|<script|href=|src="(?!data:)', html)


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


@pytest.mark.filterwarnings("ignore:a prior of 0.1 labels no row")
@pytest.mark.parametrize("prior", [0.1, 1.0])
def test_one_row_and_one_positive(prior):
    assert f"{round(prior)} of 1 rows" in solve_pu([[1.0]], [[1.0]], prior)._repr_html_()


def test_without_matplotlib_only_the_figures_are_missing(monkeypatch):
    monkeypatch.setattr(page, "find_spec", lambda name: None)
    view = solve_pu(*draw(), 0.3)._repr_html_()
    assert "<img" not in view
    assert "scalable-pot[plot]" in view
    assert "Rows nearest the cut" in view


def test_only_an_html_file_is_written(tmp_path):
    with pytest.raises(InputError, match=r"must end in \.html"):
        write_report(solve_pu(*draw(), 0.3), tmp_path / "customers.csv")


def test_a_link_does_not_lead_the_report_onto_a_table(tmp_path):
    (table := tmp_path / "customers.csv").write_text("a\n1\n")
    (link := tmp_path / "report.html").symlink_to(table)
    with pytest.raises(InputError, match=r"must end in \.html, not .*customers\.csv"):
        write_report(solve_pu(*draw(), 0.3), link)
    assert table.read_text() == "a\n1\n"


@pytest.mark.parametrize("constant", [1.7e18 + 256, -3e40])
def test_a_huge_constant_column_does_not_move_the_plotted_points(constant):
    points = draw()[0]
    plain, huge = (_principal(np.c_[points, np.full(len(points), at)]) for at in (0, constant))
    np.testing.assert_allclose(huge, plain, atol=1e-9)
