"""Data on which the exact method could stall. The certificate, recomputed here, is the oracle."""

import dask.config
import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial.distance import cdist

from benchmarks import awkward, draws
from scalable_pot import InputError, partial_wasserstein, solve_pu
from scalable_pot._costs import point_costs
from scalable_pot._data.rows import Part
from scalable_pot._data.scaling import Scaling
from scalable_pot._solvers.exact import listing
from scalable_pot._solvers.exact.levels import SolverLimits
from tests.oracles import dual_bound, lp_cost, pu_weights
from tests.solvers.exact_runs import assert_certified, solved_pu

SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "log-normal": lambda rng, size: rng.lognormal(0, 2, size),
    "Cauchy": lambda rng, size: rng.standard_cauchy(size),
    "whole numbers": lambda rng, size: rng.poisson(2, size).astype(float),
    "tight clusters": lambda rng, size: rng.integers(2, size=size) + 1e-5 * rng.normal(size=size),
    "uneven scales": lambda rng, size: rng.normal(size=size) * 100.0 ** np.arange(size[1]),
}


def random_problem(seed):
    rng = np.random.default_rng(seed)
    n, m, d = int(10 ** rng.uniform(1.5, 3.5)), int(10 ** rng.uniform(0, 2.3)), rng.integers(1, 6)
    points = list(SHAPES.values())[seed % len(SHAPES)](rng, (n + m, d))
    points[n:] += rng.choice([0, 0, 1, 10])
    metric = str(rng.choice(["euclidean", "sqeuclidean", "cityblock"]))
    prior = rng.choice([rng.uniform(0.002, 0.05), rng.uniform(0.05, 1), rng.uniform(0.05, 1), 1])
    noise = rng.choice([0, rng.uniform(0, 1 - prior)])
    return points[:n], points[n:], float(prior), float(noise), metric


@pytest.mark.parametrize("seed", range(36))
def test_random_problems_are_certified_in_few_passes(seed):
    unlabeled, positives, prior, noise, metric = random_problem(seed)
    limits = SolverLimits(200, 4, local_pairs=0) if seed % 5 < 2 else SolverLimits()
    with dask.config.set({"scalable-pot.block-rows": len(unlabeled) // 3}):
        result = solved_pu(unlabeled, positives, prior, noise, metric, limits=limits)
    costs = cdist(unlabeled, positives, metric)
    assert_certified(result, costs, *pu_weights(*costs.shape, prior, noise), prior)
    assert sum(step["rows"] == len(costs) for step in result.history) <= 20


@pytest.mark.parametrize("seed", range(12))
def test_random_weights_are_certified(seed):
    x, y, share, _, metric = random_problem(1_000 + seed)
    rng, costs = np.random.default_rng(seed), cdist(x, y, metric)
    a, b = (rng.lognormal(0, seed % 3, size) * (np.arange(size) % 7 != 3) for size in costs.shape)
    mass = share * min(a.sum(), b.sum())
    assert_certified(partial_wasserstein(a, b, costs, mass), costs, a, b, mass)


@pytest.mark.parametrize(
    ("name", "arcs_per_row"), [("log-normal", 6), ("Cauchy", 8), ("Gaussian, d = 2", 8)]
)
def test_few_arcs_are_listed(name, arcs_per_row, script, tmp_path):
    def measure():
        for scan in tmp_path.rglob("scan-*"):
            listed.append(sum(len(np.load(file)["arr_3"]) for file in scan.glob("*.npz")))

    listed, draw = [], awkward.SYNTHETIC[name](20_000, 200)
    script.call(measure)
    assert solve_pu(draw.unlabeled, draw.positives, draw.prior, out=tmp_path / "run").gap <= 1e-6
    assert 20_000 <= max(listed) <= arcs_per_row * 20_000


@pytest.mark.parametrize(
    ("n", "m", "density"), [(60, 40, 0.03), (300, 300, 0.006), (900, 20, 0.002)]
)
def test_forbidden_pairs_are_avoided_or_the_mass_that_can_move_is_named(n, m, density):
    rng = np.random.default_rng(n)
    allowed, costs, a, b = rng.random((n, m)) < density, rng.random((n, m)), np.ones(n), np.ones(m)
    most = int((maximum_bipartite_matching(csr_array(allowed)) >= 0).sum())
    forbidding = np.where(allowed, costs, np.inf)
    result = partial_wasserstein(a, b, forbidding, most)
    assert not result.plan().toarray()[~allowed].any()
    if n * m < 20_000:
        assert result.cost == pytest.approx(lp_cost(np.where(allowed, costs, 1e3), a, b, most))
    assert result.cost - dual_bound(forbidding, a, b, most, result.prices) <= 1e-6 * result.cost
    with pytest.raises(InputError, match=f"at most {most} of the mass {most + 0.5}"):
        partial_wasserstein(a, b, forbidding, most + 0.5)


@pytest.mark.parametrize("rows_per_positive", [0.05, 0.2, 1, 3, 10])
def test_new_rows_are_positive_about_as_often_as_the_prior_says(rows_per_positive):
    rng, count = np.random.default_rng(0), int(400 * rows_per_positive)

    def draw(times):
        shift = 1.5 * (np.arange(times * 10_000) < times * count)
        return rng.normal(size=(len(shift), 8)) + shift[:, None]

    rows = draw(1)
    result = solve_pu(rows, rng.normal(1.5, 1, (400, 8)), count / len(rows))
    assert 0.6 * count <= result.predict(draw(4)).sum() / 4 <= 1.5 * count
    assert 0.9 * count <= result.predict(rows).sum() <= 1.5 * count


@pytest.mark.parametrize(("crowded", "is_complete"), [(5, True), (500, False)])
def test_a_few_rows_with_many_close_columns_list_them_all(crowded, is_complete):
    """The positives lie on a circle, and rows at its centre are equally far from all of them."""
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    positives = np.column_stack([np.cos(angles), np.sin(angles)])
    rng = np.random.default_rng(0)
    rows = positives[rng.integers(40, size=1_000)] + 1e-3 * rng.normal(size=(1_000, 2))
    rows[:crowded] *= 1e-4
    scan = listing.Scan(np.full(41, 2.0), *np.full((2, 41), 0.01), 0.0, 25.0, 12, 0, "a")
    block = listing.WeightedRows(Part(np.arange(1_000), rows), None)
    size = listing.first_listing(block, point_costs(positives, "euclidean", Scaling()), scan).size
    assert set(size[:crowded]) == {40 if is_complete else 13}
    assert set(size[crowded:]) == {1}


@pytest.mark.parametrize("seed", range(3))
def test_many_rows_per_positive_are_scanned_once(seed):
    draw = draws.mixture(300_000, 30, 8, seed)
    result = solve_pu(draw.unlabeled, draw.positives, draw.prior)
    steps = [step for step in result._summary.history if step["rows"] == 300_000]
    assert sum(step["scanned"] for step in steps) == 1
    assert result.gap <= 1e-6


def test_positives_to_one_side_on_a_line_are_certified():
    """A row ties for every positive beyond it."""
    points = np.random.default_rng(0).normal(size=(6_100, 1))
    rows, positives = points[:6_000], points[6_000:] + 3
    result = solved_pu(rows, positives, 0.8, limits=SolverLimits(core_arcs=4_000))
    assert_certified(result, cdist(rows, positives), *pu_weights(6_000, 100, 0.8), 0.8)
    assert sum(step["rows"] == 6_000 for step in result.history) <= 10
