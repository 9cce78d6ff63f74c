import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from scalable_pot import open_result, solve_pu, solve_pu_from_costs
from scalable_pot._solvers.margins import MarginScorer

ROWS, WANTED, KNOWN = 3_000, 60, 300


def source(seed):
    """Draws unlabeled rows whose last ones are positive; and the known positives."""
    rng = np.random.default_rng(seed)
    shift = 1.5 * (np.arange(ROWS) >= ROWS - WANTED)[:, None]
    return lambda: rng.normal(size=(ROWS, 8)) + shift, rng.normal(1.5, 1, (KNOWN, 8))


@pytest.mark.parametrize("method", ["exact", "minibatch"])
@pytest.mark.parametrize("seed", range(3))
def test_few_wanted_rows_keep_their_share_among_new_ones(method, seed):
    draw, positives = source(seed)
    rows = draw()
    result = solve_pu(rows, positives, count=WANTED, method=method)
    assert result.predict(rows).sum() == pytest.approx(WANTED, abs=1)
    fresh = np.array([result.predict(draw()) for _ in range(5)])
    assert fresh.sum(axis=1).mean() == pytest.approx(WANTED, rel=0.35)
    assert fresh[:, -WANTED:].sum() > 0.6 * fresh.sum()
    assert len(set(result.scores[result.labels == 1])) > 0.9 * WANTED


def test_labels_still_go_to_the_rows_that_move_most():
    draw, positives = source(0)
    result = solve_pu(draw(), positives, count=WANTED)
    assert result.mass[result.labels == 1].min() >= result.mass[result.labels == 0].max() - 1e-9


def test_a_store_from_costs_predicts_as_features_do(tmp_path):
    draw, positives = source(0)
    rows, fresh = draw(), draw()
    solve_pu_from_costs(cdist(rows, positives), count=WANTED, out=tmp_path / "run.zarr")
    predicted = open_result(tmp_path / "run.zarr").predict(cdist(fresh, positives))
    assert_array_equal(predicted, solve_pu(rows, positives, count=WANTED).predict(fresh))


@pytest.mark.parametrize("nearest", [1, 7, 90, 400])
def test_shortfalls_are_those_of_the_definition(nearest):
    rng = np.random.default_rng(nearest)
    costs, prices = rng.random((300, 400)), rng.random(400) / 20
    costs[:20, ::16] = 0  # which misleads an estimate from those columns
    costs[rng.random(costs.shape) < rng.random((300, 1)) ** 4] = np.inf
    least = np.sort((costs - prices).clip(0))[:, :nearest]
    scorer = MarginScorer(np.zeros((400, 0)), None, prices, 2**-40, nearest=nearest)
    expected = np.ma.masked_invalid(least).mean(axis=1).filled(0)
    np.testing.assert_allclose(scorer.shortfalls(costs), expected, atol=1e-11)
