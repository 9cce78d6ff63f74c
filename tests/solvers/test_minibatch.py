import dask.config
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from scalable_pot import MiniBatch, open_result, solve_pu, solve_pu_from_costs
from scalable_pot._solvers.minibatch import batches, solve
from scalable_pot._solvers.simplex import solve_partial
from tests.oracles import assert_feasible, dual_bound, lp_cost, pu_weights

pytestmark = pytest.mark.usefixtures("small_blocks")
SMALL = MiniBatch(batch_size=50, positives_per_batch=10, epochs=2)


def points(n=260, m=30):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, 3)), rng.normal(size=(m, 3)) + 1


@pytest.mark.parametrize("noise", [0, 0.1])
def test_one_batch_of_everything_is_the_exact_method(noise):
    everything = MiniBatch(batch_size=260, positives_per_batch=30, epochs=1)
    result = solve_pu(*points(), 0.3, method=everything, noise=noise)
    exact = solve_pu(*points(), 0.3, noise=noise)
    optimum = lp_cost(cdist(*points()), *pu_weights(260, 30, 0.3, noise), 0.3)
    assert result.cost == pytest.approx(optimum, rel=1e-9)
    np.testing.assert_allclose(result.plan().toarray(), exact.plan().toarray(), atol=1e-12)
    assert np.array_equal(result.labels[exact.mass == 0], exact.labels[exact.mass == 0])


@pytest.mark.parametrize("shift", [0, -100])
def test_stored_costs_give_the_answer_of_features(shift):
    costs = cdist(*points()) + shift
    stored = solve_pu_from_costs(costs, 0.3, method=SMALL)
    computed = solve_pu(*points(), 0.3, method=SMALL)
    assert stored.cost == pytest.approx(computed.cost + 0.3 * shift, rel=1e-9)
    assert np.array_equal(stored.labels, computed.labels)
    assert np.array_equal(stored.predict(costs), computed.predict(points()[0]))


def test_scores_order_rows_by_the_share_that_moved():
    result = solve_pu(*points(), 0.3, method=SMALL)
    assert np.diff(result.mass[np.argsort(result.scores)]).min() > -1e-3


@pytest.mark.parametrize("seed", range(6))
def test_the_bound_is_that_of_the_prices_and_never_above_the_optimum(seed):
    rng = np.random.default_rng(seed)
    costs, prior = rng.normal(size=(150, 17)) + rng.normal(size=17), rng.uniform(0.05, 0.7)
    noise = 0.2 * (seed % 2)
    result = solve_pu_from_costs(costs, prior, method=SMALL, noise=noise)
    problem = costs, *pu_weights(150, 17, prior, noise), prior
    assert result.lower_bound == pytest.approx(dual_bound(*problem, result.prices), rel=1e-9)
    assert result.lower_bound <= lp_cost(*problem) <= result.cost
    larger = max(abs(result.cost), abs(result.lower_bound))
    assert result.gap == pytest.approx((result.cost - result.lower_bound) / larger)
    np.testing.assert_allclose(result.scores, (result.prices - costs).max(axis=1), atol=1e-8)


def test_the_defaults_come_close_to_the_optimum():
    result = solve_pu(*points(3000, 60), 0.3, method="minibatch")
    assert 0 < result.gap < 0.2


@pytest.fixture
def solved(monkeypatch):
    """The shape of every batch that is solved."""
    shapes = []

    def recording(costs, *weights):
        shapes.append(costs.shape)
        return solve_partial(costs, *weights)

    monkeypatch.setattr(batches, "solve_partial", recording)
    return shapes


@pytest.mark.parametrize("prior", [0.3, 0.02])
def test_the_options_shape_the_batches(solved, prior):
    solve_pu(*points(), prior, method=SMALL)
    assert solved == [(50, 10)] * 6


def test_at_a_low_prior_batches_of_likely_rows_give_a_closer_bound(monkeypatch):
    def gap():
        method = MiniBatch(batch_size=100, positives_per_batch=30)
        return solve_pu(*points(n=3000), 0.02, method=method).gap

    of_likely_rows = gap()
    monkeypatch.setattr(batches, "_MOST_CANDIDATES", 1)
    assert of_likely_rows < 0.7 * gap()


@pytest.mark.parametrize("noise", [0, 0.1])
def test_many_positives_are_not_all_scanned_but_all_are_served(
    monkeypatch, tmp_path, solved, noise
):
    monkeypatch.setattr(solve, "MOST_SCANNED", 20)
    monkeypatch.setattr("scalable_pot._solvers.minibatch.overflow._SIDE", 7)
    unlabeled, positives = points(m=90)
    solve_pu(unlabeled, positives, 0.3, method=SMALL, noise=noise, out=tmp_path / "run.zarr")
    result = open_result(tmp_path / "run.zarr")
    plan = result.plan().toarray()
    assert len(solved) == 4
    assert_feasible(plan, *pu_weights(260, 90, 0.3, noise), 0.3)
    assert result.cost == pytest.approx((plan * cdist(unlabeled, positives)).sum())
    assert (result.prices, result.lower_bound, result.gap) == (None, None, None)
    np.testing.assert_array_equal(result.predict(unlabeled), result.labels)


def test_a_rerun_neither_solves_batches_nor_scans_blocks_again(monkeypatch, tmp_path, solved):
    expected = solve_pu(*points(), 0.3, method=SMALL)
    scan, scanned, failures = solve._scan, [], [KeyboardInterrupt]

    def failing_once(values, *rest):
        if len(scanned) == 3 and failures:
            raise failures.pop()
        scanned.append(values[0, 0])
        return scan(values, *rest)

    monkeypatch.setattr(solve, "_scan", failing_once)
    solved.clear()
    with dask.config.set(num_workers=1):
        with pytest.raises(KeyboardInterrupt):
            solve_pu(*points(), 0.3, method=SMALL, out=tmp_path / "run.zarr")
        result = solve_pu(*points(), 0.3, method=SMALL, out=tmp_path / "run.zarr")
    assert len(solved) == 6
    assert len(scanned) == len(set(scanned)) == 5
    np.testing.assert_array_equal(np.asarray(result.scores), expected.scores)
