import numpy as np
import pandas as pd
import pytest

from scalable_pot import Columns, InputError, estimate_prior, open_result, solve_pu


def draw(gap, prior=0.3, n=300, m=150):
    rng = np.random.default_rng(0)
    unlabeled, positives = rng.normal(size=(n, 2)), rng.normal(size=(m, 2))
    unlabeled[round(prior * n) :, 0] += gap
    return unlabeled, positives


@pytest.mark.filterwarnings("error::UserWarning")
def test_auto_uses_and_stores_the_estimate(tmp_path):
    estimate = estimate_prior(*draw(gap=7))
    assert estimate.prior == pytest.approx(0.3, abs=0.04)
    assert estimate.interval[0] < 0.3 < estimate.interval[1]
    assert "equals the prior only if" in estimate.caveat
    solve_pu(*draw(gap=7), "auto", out=tmp_path / "run.zarr")
    result = open_result(tmp_path / "run.zarr")
    assert result.prior == estimate.prior
    assert np.asarray(result.labels).sum() == round(300 * estimate.prior)


def test_a_marked_table_gives_the_same_estimate():
    table = pd.DataFrame(np.vstack(draw(gap=7)), columns=["x", "y"]).assign(known=0)
    table.loc[300:, "known"] = 1
    marked = estimate_prior(table, None, columns=Columns(label_column="known"), scale="rank")
    assert marked == estimate_prior(*draw(gap=7), scale="rank")


def test_overlap_warns_at_the_caller():
    with pytest.warns(UserWarning, match="only an upper bound") as caught:
        result = solve_pu(*draw(gap=0.5), "auto")
    assert result.prior > 0.3
    assert caught[0].filename == __file__


def test_selection_bias_is_flagged():
    unlabeled, positives = draw(gap=7)
    positives[15:, 1] += 20  # nine in ten come from somewhere else
    with pytest.warns(UserWarning, match="not a random sample"):
        estimate = estimate_prior(unlabeled, positives)
    assert estimate.interval[1] == 1


def test_auto_refuses_to_label_nothing():
    with pytest.raises(InputError, match="give the prior as a number"):
        solve_pu(*draw(gap=50, prior=0), "auto")


def test_an_estimate_of_one_warns_and_leaves_no_room_for_noise():
    alike = np.ones((40, 2)), np.ones((10, 2))
    with pytest.warns(UserWarning, match="estimated at 1,"):
        assert solve_pu(*alike, "auto").labels.all()
    with pytest.raises(InputError, match="noise must be at most"):
        solve_pu(*alike, "auto", noise=0.1)
