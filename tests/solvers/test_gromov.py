from dataclasses import replace

import dask.config
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import ortho_group

from scalable_pot import ConvergenceWarning, Gromov, InputError, open_result, solve_pu
from tests.oracles import assert_feasible, lp_cost, pu_weights


def dense_gradient(x, y, plan):
    d, e = cdist(x, x, "sqeuclidean"), cdist(y, y, "sqeuclidean")
    return (d**2 @ plan.sum(axis=1))[:, None] + e**2 @ plan.sum(axis=0) - 2 * d @ plan @ e


def dense_loss(x, y, plan):
    return np.vdot(dense_gradient(x, y, plan), plan)


def clouds(seed=0, n=150, m=25, d=4, e=3):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, d)), rng.normal(size=(m, e)) * np.linspace(0.5, 1.5, e)


def shape_in_clutter(seed, m=40, clutter=120):
    """A spiral in the plane, and its rotated copy in five dimensions among scattered rows."""
    rng = np.random.default_rng(seed)
    angle = np.sort(rng.uniform(1, 9, m))
    spiral = np.column_stack([angle * np.cos(angle), angle * np.sin(angle)]) / 9
    copy = spiral @ ortho_group.rvs(5, random_state=rng)[:2] + 1
    order = rng.permutation(m + clutter)
    return np.vstack([copy, rng.uniform(-3, 3, (clutter, 5))])[order], spiral, order < m


SAMPLED = 1100  # rows: more than the starts compete on, so the descent goes on in blocks


@pytest.fixture
def blocks():
    with dask.config.set({"scalable-pot.block-rows": 384}):
        yield


@pytest.fixture(params=[150, SAMPLED], ids=["whole", "sampled"])
def n(request):
    with dask.config.set({"scalable-pot.block-rows": request.param // 3 + 1}):
        yield request.param


@pytest.mark.parametrize(
    ("prior", "noise", "d"), [(0.3, 0, 4), (0.31, 0.1, 4), (1.0, 0, 4), (0.3, 0, 30)]
)
def test_plan_is_feasible_stationary_and_has_the_reported_loss(n, prior, noise, d):
    x, y = clouds(n=n, m=12, d=d)
    result = solve_pu(x, y, prior, noise=noise, method=Gromov(starts=1, tol=1e-5))
    plan, weights = result.plan().toarray(), pu_weights(len(x), len(y), prior, noise)
    assert_feasible(plan, *weights, prior)
    assert np.count_nonzero(plan) < 3 * len(x)
    assert result.cost == pytest.approx(dense_loss(x, y, plan), rel=1e-9)
    assert lp_cost(dense_gradient(x, y, plan), *weights, prior) > result.cost * (1 - 1e-3)
    assert result.labels.sum() == round(prior * len(x))
    assert (np.diff(result.mass[np.argsort(result.scores)]) > -1e-8).all()
    assert (result.prices, result.lower_bound, result.gap) == (None, None, None)


@pytest.mark.filterwarnings("ignore::scalable_pot.ConvergenceWarning")
def test_loss_never_rises_also_on_partial_steps(n):
    x, y = clouds(*{150: (2, 150), SAMPLED: (0, SAMPLED, 4)}[n])
    result = solve_pu(x, y, 0.2, noise=0.5, method=Gromov(starts=1, max_iter=6, tol=0))
    losses, plan = [step["cost"] for step in result._summary.history], result.plan().toarray()
    assert len(losses) > 2
    assert (np.diff(losses) < 0).all()
    # A vertex has fewer entries than it has rows and columns in use, so this plan is a blend.
    assert np.count_nonzero(plan) >= plan.any(axis=0).sum() + plan.any(axis=1).sum()
    assert losses[-1] == pytest.approx(dense_loss(x, y, plan))


@pytest.mark.parametrize("seed", range(3))
def test_finds_a_rotated_copy_in_more_dimensions_among_clutter(seed):
    x, y, truth = shape_in_clutter(seed)
    result = solve_pu(x, y, truth.mean(), method="gromov")
    np.testing.assert_array_equal(result.labels, truth)
    assert result.cost < 1e-12


@pytest.mark.usefixtures("blocks")
def test_finds_most_of_the_copy_from_a_sample():
    x, y, truth = shape_in_clutter(0, clutter=SAMPLED)
    assert solve_pu(x, y, truth.mean(), method="gromov").labels[truth].mean() > 0.9


def test_more_starts_are_never_worse_and_the_wasserstein_plan_is_one():
    x, y = clouds(e=4)
    y = x[:25] + 0.02 * y
    losses = [solve_pu(x, y, 1 / 6, method=Gromov(starts=k)).cost for k in (1, 2, 5)]
    wasserstein = dense_loss(x, y, solve_pu(x, y, 1 / 6).plan().toarray())
    assert losses[0] > wasserstein * (1 + 1e-9) >= losses[1] >= losses[2]


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_loss_is_in_the_users_units(unit):
    x, y, method = *clouds(m=30), Gromov(starts=1)
    plain, moved = (solve_pu((x + 1e4) * u, y * u, 0.2, method=method) for u in (1, unit))
    assert moved.cost / unit**4 == pytest.approx(plain.cost, rel=1e-6)
    np.testing.assert_array_equal(moved.labels, plain.labels)


@pytest.mark.parametrize("d", [4, 30])  # by moments, and by distances
@pytest.mark.parametrize("constant", [1.7e18, -3e40])
def test_a_huge_constant_column_changes_nothing(n, constant, d):
    x, y, method = *clouds(n=n, m=30, d=d), Gromov(starts=3, tol=1e-2)
    plain = solve_pu(x, y, 0.2, method=method)
    padded = [np.column_stack([side, np.full(len(side), constant)]) for side in (x, y)]
    result = solve_pu(*padded, 0.2, method=method)
    assert result.cost == pytest.approx(dense_loss(x, y, result.plan().toarray()), rel=1e-9)
    np.testing.assert_array_equal(result.labels, plain.labels)


def test_a_timestamp_that_one_row_lacks_leaves_the_loss_right(n):
    x, y = clouds(n=n)
    x = np.column_stack([x, np.r_[0, np.full(len(x) - 1, 1.7e18)]])
    result = solve_pu(x, y, 0.2, method=Gromov(starts=3))
    assert result.mass[0] == 0
    assert result.cost == pytest.approx(dense_loss(x, y, result.plan().toarray()), rel=1e-9)


@pytest.mark.parametrize(
    ("ours", "theirs", "normalize"),
    [(1e-170, 1e-170, False), (1e-170, 1, True), (1, 1e-160, True)],
)
def test_refuses_differences_whose_squares_vanish(ours, theirs, normalize):
    x, y = clouds()
    with pytest.raises(InputError, match="too little to square"):
        solve_pu(x * ours, y * theirs, 0.2, method=Gromov(normalize=normalize))


@pytest.mark.filterwarnings("ignore:a prior of 1e-13 labels no row")
def test_refuses_a_prior_that_is_lost_in_round_off():
    with pytest.raises(InputError, match="prior of 1e-13"):
        solve_pu(*clouds(), 1e-13, method="gromov")


def test_normalize_divides_each_side_by_its_mean_squared_distance():
    x, y = clouds()
    result = solve_pu(x * 1e80, y * 1e-9, 0.2, method=Gromov(starts=1, normalize=True))
    x, y = (points / np.sqrt(cdist(points, points, "sqeuclidean").mean()) for points in (x, y))
    assert result.cost == pytest.approx(dense_loss(x, y, result.plan().toarray()))


def test_each_side_is_scaled_on_its_own():
    x, y = clouds()
    result = solve_pu(x * 7, y / 9, 0.2, method=Gromov(starts=1), scale="standard")
    expected = dense_loss(x / x.std(axis=0), y / y.std(axis=0), result.plan().toarray())
    assert result.cost == pytest.approx(expected)


@pytest.mark.parametrize("same_rows", [False, True])
def test_points_that_coincide(n, same_rows):
    x = np.ones((n, 2)) if same_rows else clouds(n=n)[0].round()
    y = np.full((3, 1), 0.1)
    result = solve_pu(x, y, 0.2, method=Gromov(starts=3, tol=1e-2))
    assert_feasible(result.plan().toarray(), *pu_weights(n, 3, 0.2), 0.2)
    assert result.cost == pytest.approx(dense_loss(x, y, result.plan().toarray()), rel=1e-9)


def test_a_stored_result_predicts(tmp_path):
    x, y, truth = shape_in_clutter(1)
    solve_pu(x, y, truth.mean(), method="gromov", out=tmp_path / "run.zarr")
    result = open_result(tmp_path / "run.zarr")
    assert np.mean(result.predict(x) == truth) > 0.98
    assert not result.predict(x + 20).any()


@pytest.mark.usefixtures("blocks")
def test_same_answer_on_workers(client):
    x, y, method = *clouds(n=SAMPLED, m=8), Gromov(starts=2, tol=0.5)
    local, remote = (solve_pu(x, y, 0.3, method=method, client=c) for c in (None, client))
    assert remote.cost == local.cost
    np.testing.assert_array_equal(remote.scores, local.scores)
    np.testing.assert_array_equal(remote.plan().toarray(), local.plan().toarray())


@pytest.mark.usefixtures("blocks")
def test_an_interrupted_run_repeats_no_finished_work(script, tmp_path):
    x, y, method = *clouds(n=SAMPLED), Gromov(starts=2, tol=1e-3)
    expected = solve_pu(x, y, 0.3, method=method)
    script.clear()
    script.fail(at="Measuring the loss", skip=1, block=3)
    with pytest.raises(KeyboardInterrupt):
        solve_pu(x, y, 0.3, method=method, out=tmp_path / "run.zarr")
    resumed = solve_pu(x, y, 0.3, method=method, out=tmp_path / "run.zarr")
    ours = [work for work in script.computed if work[0].startswith("gromov-")]
    assert len(ours) == len(set(ours)) > 2
    assert resumed.cost == expected.cost
    np.testing.assert_array_equal(resumed.labels, expected.labels)


def test_warns_when_out_of_steps():
    with pytest.warns(ConvergenceWarning, match="max_iter=1 "):
        solve_pu(*clouds(), 0.3, method=Gromov(starts=1, max_iter=1))


@pytest.mark.parametrize(
    "option", [{"starts": 0}, {"max_iter": 1.5}, {"tol": -1}, {"normalize": 1}]
)
def test_bad_options(option):
    with pytest.raises(InputError, match=next(iter(option))):
        replace(Gromov(), **option)


def test_refuses_what_it_cannot_honour():
    x, y = clouds()
    with pytest.raises(InputError, match="not 'cityblock'"):
        solve_pu(x, y, 0.3, method="gromov", metric="cityblock")
    with pytest.raises(InputError, match="normalize=True"):
        solve_pu(x * 1e90, y, 0.3, method="gromov")
    with pytest.raises(InputError, match="limit is 4,096"):
        solve_pu(x, np.eye(2, 4097), 0.3, method="gromov")
