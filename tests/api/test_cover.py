import dask.config
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from scalable_pot import InputError, open_result, solve_pu, solve_pu_from_costs
from scalable_pot._learning.cover import coverage
from tests.oracles import assert_feasible, dual_bound, lp_cost, pu_weights
from tests.scripted import scripted

CENTRES = np.array([[9.0, 0, 0], [0, 9, 0], [0, 0, 9], [0, 7, 7], [5, 5, 5]])


def topics(n=600, seed=0):
    """Topics 0 and 1 are wanted. The first is tight and far from all others, and so is easier."""
    rng = np.random.default_rng(seed)
    topic, known = rng.integers(0, 5, n), np.repeat([0, 1], [18, 12])
    spreads = np.array([0.3, 1.5, 2, 2, 2])[:, None]
    rows, positives = (
        CENTRES[t] + spreads[t] * rng.normal(size=(len(t), 3)) for t in (topic, known)
    )
    return rows, positives, topic


U, P, TOPIC = topics()


@pytest.fixture(scope="module")
def covered():
    return solve_pu(U, P, 0.4, count=40, cover=True)


def test_a_cover_keeps_the_topic_that_refining_loses(covered):
    refined = solve_pu(U, P, count=40, refine=True)
    assert np.sum(TOPIC[refined.labels == 1] == 1) < 8
    assert np.bincount(TOPIC[covered.labels == 1])[:2] == pytest.approx([24, 16], abs=2)
    assert refined.coverage < 0.85 < covered.coverage


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize(
    ("metric", "noise"), [("euclidean", 0), ("cosine", 0), ("sqeuclidean", 0.05), ("cityblock", 0)]
)
def test_the_plan_is_optimal_for_the_costs_plus_the_row_costs(metric, noise, form):
    rows, known = (np.pad(values, [(0, 0), (0, 20)]) for values in (U[:200], P))
    result = solve_pu(form(rows), form(known), count=45, cover=True, metric=metric, noise=noise)
    costs = cdist(rows, known, metric) + result.row_costs[:, None]
    weights = *pu_weights(200, 30, 45 / 200, noise), 45 / 200
    assert_feasible(result.plan().toarray(), *weights)
    assert result.cost == pytest.approx(lp_cost(costs, *weights), rel=1e-6)
    assert result.cost == pytest.approx(dual_bound(costs, *weights, result.prices), rel=1e-6)
    assert result.labels.sum() == 45
    assert result.mass[result.labels == 1].min() >= result.mass[result.labels == 0].max() - 1e-9


def test_scores_put_the_list_first_and_probabilities_follow_the_learned_score(covered):
    refined, is_listed = solve_pu(U, P, 0.4, count=40, refine=True), covered.labels == 1
    assert covered.scores[is_listed].min() > covered.scores[~is_listed].max()
    assert_array_equal(covered.scores[~is_listed], refined.scores[~is_listed])
    assert_allclose(covered.probabilities, refined.probabilities, rtol=1e-5)
    assert (np.diff(covered.row_costs[np.argsort(refined.scores)]) <= 0).all()
    assert (covered.match[is_listed] >= 0).all()
    low, high = covered.quality.intervals["precision"]
    assert low <= np.mean(TOPIC[is_listed] < 2) <= high + 0.03


def test_new_rows_are_covered_too(covered):
    new_rows, _, topic = topics(6000, seed=1)
    picked = topic[covered.predict(new_rows) == 1]
    assert len(picked) == pytest.approx(400, rel=0.5)
    assert np.mean(picked < 2) > 0.9
    assert np.mean(picked == 1) > 0.15


def test_copies_of_a_row_take_one_place():
    result = solve_pu(np.tile(U[:200], (4, 1)), P, count=40, cover=True)
    assert result.labels.reshape(4, 200).sum(axis=0).max() == 1
    assert result.labels.sum() == 40
    assert result.gap <= 1e-6
    assert result.predict(np.tile(U[:200], (40, 1))).mean() == pytest.approx(40 / 800, rel=0.5)
    with pytest.raises(InputError, match="only 20 rows are distinct"):
        solve_pu(np.tile(U[:20], (9, 1)), P, count=40, cover=True)


def test_a_cluster_and_a_resumed_run_give_the_same_cover(client, tmp_path):
    settings = {"count": 40, "cover": True}
    with dask.config.set({"scalable-pot.block-rows": 128}):
        expected = solve_pu(U, P, **settings, client=client)
        with scripted() as script:
            script.fail(at="Writing")
            with pytest.raises(KeyboardInterrupt):
                solve_pu(U, P, **settings, out=tmp_path / "run.zarr")
            solve_pu(U, P, **settings, out=tmp_path / "run.zarr")
    assert not script.repeated
    opened = open_result(tmp_path / "run.zarr")
    for name in "labels", "scores", "row_costs", "prices":
        assert_array_equal(getattr(opened, name), getattr(expected, name))
    assert_array_equal(opened.predict(U + 0.1), expected.predict(U + 0.1))


def test_a_cover_needs_the_exact_method():
    with pytest.raises(InputError, match="cover needs the exact method"):
        solve_pu(U, P, count=40, cover=True, method="sliced")


@pytest.mark.parametrize("count", [10, 100, 2000])
def test_coverage_blames_a_lost_topic_and_not_a_short_list(count):
    rng = np.random.default_rng(count)
    draws = [(rng.normal(size=(count, 8)), rng.normal(size=(300, 8))) for _ in range(8)]
    shift = 20 * (np.arange(300) < 150)[:, None]
    even, halved = np.mean(
        [[coverage(picks, known + by, "euclidean") for by in (0, shift)] for picks, known in draws],
        axis=0,
    )
    assert even > 0.93
    assert halved == pytest.approx(0.5, abs=0.03)


def test_coverage_needs_a_metric_that_both_inputs_share():
    assert solve_pu(U, P, count=40, method="sliced").coverage > 0.5
    assert solve_pu(U[:100], P, count=40, method="gromov").coverage is None
    assert solve_pu_from_costs(cdist(U, P), count=40).coverage is None
