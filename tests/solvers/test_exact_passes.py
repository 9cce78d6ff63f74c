"""What the workers do between the coordinator's solves, against the whole cost matrix."""

from dataclasses import replace

import dask.config
import numpy as np
import pytest

from benchmarks import awkward, draws
from scalable_pot import solve_pu
from scalable_pot._costs import point_costs
from scalable_pot._data.rows import Part, survey
from scalable_pot._data.scaling import Scaling
from scalable_pot._execute.threads import ThreadRunner
from scalable_pot._solvers.exact import step
from scalable_pot._solvers.exact.coarse import nearest_costs
from scalable_pot._solvers.exact.core import Box
from scalable_pot._solvers.exact.levels import Guess, ProblemLevels, SolverLimits
from scalable_pot._solvers.exact.listing import WeightedRows
from scalable_pot._solvers.problem import Problem
from tests.oracles import dual_bound, pu_weights
from tests.solvers.exact_runs import assert_certified, solved_pu

N, M = 6_000, 200


def level_of(draw, limits, noise=0.0):
    """All the rows as one level, the cost matrix, and the problem's weights and mass."""
    runner, costs = ThreadRunner(), point_costs(draw.positives, "euclidean", Scaling())
    p, q = pu_weights(N, M, draw.prior, noise)
    with dask.config.set({"scalable-pot.block-rows": N // 3}):
        rows = survey(draw.unlabeled, "rows", runner, seed=0)
    levels = ProblemLevels.of(Problem(rows, costs, p[0], q, draw.prior), limits, runner)
    return levels.level(), levels.balanced.costs.dense(draw.unlabeled), (p, q, draw.prior)


def is_listed(level, listings):
    """For each pair, and each row's bound for the others."""
    blocks, listed = level.runner.gather("Collecting", listings.blocks), np.zeros((N, M), bool)
    size, column, unlisted = (
        np.concatenate([getattr(block, name) for block in blocks])
        for name in ("size", "column", "unlisted")
    )
    listed[np.repeat(np.arange(N), size), column] = True
    return listed, unlisted


@pytest.mark.parametrize("seed", range(8))
def test_a_later_scan_lists_what_a_full_one_would_from_fewer_pairs(seed):
    rng = np.random.default_rng(seed)
    level, matrix, _ = level_of(draws.mixture(N, M, 8), SolverLimits(room=M))
    prices, windows = np.append(np.quantile(matrix, 0.003, axis=0), 0), np.append([0.05] * M, 0)
    listings, _ = level.scan(Box(prices, windows, 0.0, 0.05, 0), windows)
    for _ in range(4):
        prices = prices + windows * rng.standard_t(1 + seed % 3, M + 1).clip(-20, 20) / 4
        listings, sums = level.scan(Box(prices, windows, 0.0, 0.05, 0), windows, listings)
        assert sums.scanned < N / 2

        listed, unlisted = is_listed(level, listings)
        assert (
            np.where(listed, np.inf, matrix - listings.scan.ceiling[:-1]).min(1) >= unlisted
        ).all()
        near = windows[:-1] / 4  # the least that prices may still move
        most_paid = (matrix - prices[:-1] + near).min(axis=1, initial=0, keepdims=True)
        assert listed[matrix - prices[:-1] - near < most_paid].all()


@pytest.mark.parametrize(("prior", "noise"), [(0.3, 0), (0.3, 0.1), (1.0, 0)])
def test_the_workers_alone_remove_most_of_a_guess_s_error(prior, noise):
    draw = replace(draws.mixture(N, M, 16), prior=prior)
    level, matrix, weights = level_of(draw, SolverLimits(core_arcs=100), noise)
    best = solved_pu(draw.unlabeled, draw.positives, prior, noise)
    prices = best.prices - 0.3 * np.random.default_rng(0).random(M)
    state = step.start(level, Guess.of(prices, np.full(M, 0.3), np.full(M, 1.0)))

    before, after = (
        best.cost - dual_bound(matrix, *weights, each) for each in (prices, state.box.prices[:-1])
    )
    assert 0 <= after < before / 10


def test_workers_find_the_nearest_rows_of_sorted_columns_too():
    rng = np.random.default_rng(0)
    rows, columns = rng.random((500, 1)), np.sort(rng.random((40_000, 1)), axis=0)
    level, _, _ = level_of(draws.mixture(N, M, 2), SolverLimits(local_pairs=0))
    some, own = WeightedRows(Part(np.arange(500), rows), None), rng.random(500) / 100
    found = nearest_costs(some, own, point_costs(columns, "euclidean", Scaling()), level)
    expected = np.sort(np.abs(columns - rows.T) + own, axis=1)[:, : found.shape[1]]
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("noise", [0, 0.2])
def test_thousands_of_positives_leave_the_coordinator_a_solve_or_two(noise):
    draw = draws.mixture(30_000, 2_100, 16)
    result = solved_pu(draw.unlabeled, draw.positives, draw.prior, noise)
    matrix = point_costs(draw.positives, "euclidean", Scaling()).dense(draw.unlabeled)
    assert_certified(result, matrix, *pu_weights(*matrix.shape, draw.prior, noise), draw.prior)
    assert sum(each["rows"] == len(matrix) for each in result.history) <= 2


def test_tight_clusters_take_few_steps():
    draw = awkward.SYNTHETIC["tight clusters"](30_000, 300)
    runs = (solve_pu(draw.unlabeled, draw.positives, draw.prior, seed=seed) for seed in range(3))
    steps = [sum("gap" in each for each in run._summary.history) for run in runs]
    assert sum(steps) <= 15
