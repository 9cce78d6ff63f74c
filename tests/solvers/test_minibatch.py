import dask.config
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from scalable_pot import MiniBatch, solve_pu, solve_pu_from_costs
from scalable_pot._solvers.minibatch.batches import Batches
from scalable_pot._solvers.minibatch.screen import Screen
from scalable_pot._solvers.minibatch.tape import Tape
from tests.oracles import lp_cost, pu_weights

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


def test_several_waves_keep_every_row_in_its_place(monkeypatch, tmp_path):
    monkeypatch.setattr("scalable_pot._execute.shuffle.WAVE_BLOCKS", 12)
    unlabeled, positives = points(n=900)
    method = MiniBatch(batch_size=64, positives_per_batch=10, epochs=1)
    held = solve_pu(unlabeled, positives, 0.3, method=method)
    stored = solve_pu(unlabeled, positives, 0.3, method=method, out=tmp_path / "run.zarr")
    assert held.cost == pytest.approx((held.plan().toarray() * cdist(unlabeled, positives)).sum())
    np.testing.assert_array_equal(held.scores, np.asarray(stored.scores))


def test_a_rerun_solves_only_the_unfinished_groups(monkeypatch, tmp_path):
    expected = solve_pu(*points(), 0.3, method=SMALL)
    solve, solved, failures = Batches.solve, [], [KeyboardInterrupt]

    def failing_once(self, values, group):
        if len(solved) == 3 and failures:
            raise failures.pop()
        solved.append(group.first)
        return solve(self, values, group)

    monkeypatch.setattr(Batches, "solve", failing_once)
    with dask.config.set(num_workers=1):
        with pytest.raises(KeyboardInterrupt):
            solve_pu(*points(), 0.3, method=SMALL, out=tmp_path / "run.zarr")
        result = solve_pu(*points(), 0.3, method=SMALL, out=tmp_path / "run.zarr")
    assert len(solved) == len(set(solved)) == 5
    np.testing.assert_array_equal(np.asarray(result.scores), expected.scores)


@pytest.mark.parametrize(("n", "m"), [(1003, 47), (57, 1000), (500, 11), (10**12 + 7, 20_011)])
def test_an_epoch_gives_out_each_positive_exactly_once(n, m):
    size = max(n // 20, 50)
    tape, given = Tape.of(n, m, MiniBatch(batch_size=size, positives_per_batch=10), 0), np.zeros(m)
    for first in range(0, n, size):
        count = min(size, n - first)
        columns, shares = tape.under(first, count, epoch=3)
        assert shares.min() > 0
        assert shares.sum() == pytest.approx(m * count / n, rel=1e-12)
        np.add.at(given, columns, shares)
    np.testing.assert_allclose(given, 1, rtol=1e-12)


def test_a_screen_misled_by_easy_batches_still_finds_the_optimum():
    rng, screen, capacity = np.random.default_rng(0), Screen(1e-9), np.append(20.0, np.full(9, 0.5))
    easy = np.arange(100.0)[:, None] + rng.random((100, 10))
    for costs in (easy, rng.random((100, 10))):
        plan, _ = screen.solve(costs, 1.0, capacity, 24.5)
        cost = costs[plan.row, plan.column] @ plan.flow
        assert cost == pytest.approx(lp_cost(costs, np.ones(100), capacity, 24.5))
