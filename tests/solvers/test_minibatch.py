import numpy as np
import pytest
from scipy.spatial.distance import cdist

from scalable_pot import MiniBatch, open_result, solve_pu, solve_pu_from_costs
from scalable_pot._solvers.minibatch import BatchShape, MiniBatches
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


class WatchedCosts:
    """Stored costs that note the shape of each matrix that is asked of them."""

    def __init__(self, columns, shapes):
        self.columns, self.shapes = columns, shapes

    def __len__(self):
        return len(self.columns)

    def take(self, columns):
        return WatchedCosts(self.columns[columns], self.shapes)

    def dense(self, rows):
        self.shapes.append((len(rows), len(self)))
        return rows[:, self.columns]


@pytest.mark.parametrize("prior", [0.3, 0.02])
def test_the_options_shape_the_batches_and_an_epoch_prices_each_positive_once(prior):
    costs = WatchedCosts(np.arange(30), [])
    batches = MiniBatches(costs, cdist(*points()), prior, prior, BatchShape.of(SMALL, 30), 0)
    priced = []
    for batch in range(6):
        priced.append(batches.prices(batch) != 0)
        assert costs.shapes[-1] == (50, 10)
    assert (np.reshape(priced, (2, 3, 30)).sum(axis=1) == 1).all()


def test_at_a_low_prior_batches_of_likely_rows_give_a_closer_bound():
    class RandomRows(BatchShape):
        def candidates(self, moving_share):
            return self.rows

    matrix = cdist(*points(n=3000))
    problem = matrix, *pu_weights(3000, 30, 0.02), 0.02

    def shortfall(shape):
        batches = MiniBatches(WatchedCosts(np.arange(30), []), matrix, 0.02, 0.02, shape, 0)
        prices = np.mean([batches.prices(epoch) for epoch in range(4)], axis=0)
        prices -= np.quantile((prices - matrix).max(axis=1), 0.98)
        return optimum - dual_bound(*problem, prices)

    optimum = solve_pu_from_costs(matrix, 0.02).cost
    assert shortfall(BatchShape(100, 30)) < 0.7 * shortfall(RandomRows(100, 30))


@pytest.mark.parametrize("noise", [0, 0.1])
def test_many_positives_are_not_all_scanned_but_all_are_served(tmp_path, noise):
    unlabeled, positives = points(m=9000)
    method = MiniBatch(batch_size=20, positives_per_batch=1000, epochs=1)
    solve_pu(unlabeled, positives, 0.3, method=method, noise=noise, out=tmp_path / "run.zarr")
    result = open_result(tmp_path / "run.zarr")
    plan = result.plan().toarray()
    assert_feasible(plan, *pu_weights(260, 9000, 0.3, noise), 0.3)
    assert result.cost == pytest.approx((plan * cdist(unlabeled, positives)).sum())
    assert (result.prices, result.lower_bound, result.gap) == (None, None, None)
    np.testing.assert_array_equal(result.predict(unlabeled), result.labels)


def test_a_rerun_neither_solves_batches_nor_scans_blocks_again(script, tmp_path):
    expected = solve_pu(*points(), 0.3, method=SMALL)
    script.clear()
    script.fail(at="Scanning", block=3)
    with pytest.raises(KeyboardInterrupt):
        solve_pu(*points(), 0.3, method=SMALL, out=tmp_path / "run.zarr")
    result = solve_pu(*points(), 0.3, method=SMALL, out=tmp_path / "run.zarr")
    assert script.passes.count("Solving batches") == 1
    assert not script.repeated
    np.testing.assert_array_equal(np.asarray(result.scores), expected.scores)
