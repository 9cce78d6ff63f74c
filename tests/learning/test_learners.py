import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, random_array
from scipy.spatial.distance import cdist

from scalable_pot._learning.boosting import Boosted, fit_boosted
from scalable_pot._learning.embedding import DenseEmbedding, Points, SparseEmbedding
from scalable_pot._learning.kernel import (
    Radial,
    RidgeSolver,
    all_distances,
    fit_by_distance,
    grid_scale,
    on_grid,
)
from scalable_pot._learning.refiner import blend_weights
from scalable_pot._learning.training import Training


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def training(unlabeled, positives, share):
    table, n, m = np.vstack([unlabeled, positives]), len(unlabeled), len(positives)
    everyone = np.arange(n + m)
    points = DenseEmbedding.fit(table)(table)
    return Training(points, everyone >= n, np.ones(n + m), 0 * everyone, everyone, share)


@pytest.mark.parametrize("sizes", [[1] * 30, [1, 1, 2, 2, 3, 5, 16]])
def test_holding_out_equals_refitting_without_the_group(sizes, rng):
    x, y, w = rng.normal(size=(30, 3)), rng.random((30, 2)), rng.uniform(0.2, 3, 30)
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    kernel = np.exp(-cdist(x, x[:10]) / 2)

    def fitted_on(rows, penalty):
        weighted = kernel[rows].T * w[rows]
        normal = weighted @ kernel[rows] + penalty * kernel[:10]
        return kernel @ np.linalg.solve(normal, weighted @ y[rows])

    def refitted(penalty):
        return np.array([fitted_on(groups != groups[row], penalty)[row] for row in range(30)])

    solver = RidgeSolver(kernel.astype(np.float32), kernel[:10], w, groups)
    weights, left_out = solver.solve(y, 0.5)
    assert_allclose(left_out, refitted(0.5), atol=1e-3)
    assert_allclose(kernel @ weights, fitted_on(groups >= 0, 0.5), atol=1e-3)
    _, by_penalty = solver.solve(y[:, :1], np.array([0.5, 4]))
    assert_allclose(by_penalty.T, [refitted(0.5)[:, 0], refitted(4)[:, 0]], atol=1e-3)


def test_a_radial_model_scores_by_its_formula(rng):
    coordinates, landmarks = rng.integers(-99, 99, (300, 6)), rng.integers(-99, 99, (20, 3))
    weights, potentials = rng.normal(size=20), rng.uniform(20, 60, 7)
    model = Radial(1.0, landmarks.astype(np.float32), 90.0, weights, potentials, 9.0, 0.7)
    distances = cdist(coordinates[:, :3] + coordinates[:, 3:], landmarks)
    received = np.exp((potentials - distances[:, -7:]) / 9).sum(axis=1)
    wanted = np.exp(-distances / 90) @ weights + 0.7 * received / (1 + received)
    assert_allclose(model(Points(coordinates, coordinates.astype(float))), wanted, atol=2e-5)


def test_distances_on_the_grid_are_exact_even_for_wild_rows(rng):
    rows = rng.standard_cauchy((400, 40))
    points = DenseEmbedding.fit(rows[:200])(rows)
    grid = on_grid(points, grid_scale(points))
    exact = cdist(grid, grid, "sqeuclidean").astype(np.float32)
    assert_array_equal(all_distances(grid, grid), np.sqrt(exact))


def test_ranks_interpolate_the_knots(rng):
    rows = np.column_stack([rng.normal(size=900), rng.poisson(1, 900), rng.random(900) < 0.02])
    embedding = DenseEmbedding.fit(rows[:500])
    rows[800:] += rng.normal(size=(100, 3))
    wanted = [
        np.rint(np.interp(x, *knots)) for x, knots in zip(rows.T, embedding.knots, strict=True)
    ]
    assert_array_equal(embedding(rows).ranks.T, wanted)


def test_oblivious_trees_sum_the_leaves_that_their_answers_spell(rng):
    ranks = rng.integers(-9, 9, (700, 5), np.int16)
    columns, thresholds = rng.integers(5, size=(4, 3), dtype=np.int32), ranks[:4, :3].copy()
    model = Boosted(columns, thresholds, np.zeros((4, 3)), rng.normal(size=(4, 8)))
    leaves = (ranks[:, columns] > thresholds) @ [1, 2, 4]
    assert_allclose(model(Points(ranks, None)), model.values[np.arange(4), leaves].sum(axis=1))


def test_boosting_finds_an_interaction_and_credits_its_columns(rng):
    rows = rng.normal(size=(1000, 5))
    truth = rows[:, 1] * rows[:, 3] > 0
    model, held_out = fit_boosted(training(rows[:600], rows[600:][truth[600:]], 0.5), 5, rng)
    assert np.mean((held_out[:600] > np.median(held_out[:600])) == truth[:600]) > 0.9
    assert set(np.argsort(model.gain_by_column(5))[-2:]) == {1, 3}


def test_entropic_transport_moves_the_wanted_share(rng):
    rows = training(rng.normal(size=(300, 2)), rng.normal(1, 1, (40, 2)), share=0.2)
    model, held_out = fit_by_distance(rows, np.zeros(340), rng)[-1]
    assert np.mean(held_out / (1 - held_out)) == pytest.approx(0.2, rel=1e-4)
    assert_allclose(model(rows.points)[:300], held_out[:300], atol=1e-4)


def test_sparse_distances_count_columns_that_the_sample_lacks(rng):
    sample, new = (csr_array(random_array((9, 80), density=0.05, rng=rng)) for _ in range(2))
    embedding = SparseEmbedding.fit(sample, np.arange(9) > 5)
    found = all_distances(embedding(new).coordinates, embedding(sample).coordinates)
    damped = (np.arcsinh(rows.toarray() / embedding.unit) for rows in (new, sample))
    assert_allclose(found, cdist(*damped), atol=1e-6)


def test_the_blend_leaves_its_prior_for_the_learner_that_is_right(rng):
    known, truth = np.arange(2300) >= 2000, np.arange(2300) >= 1800
    scores = rng.normal(size=(2300, 3)) + np.outer(truth, [0, 3, 0])
    rows = Training(None, known, np.ones(2300), None, None, share=0.1)
    expected = np.array([0.6, 0.1, 0.3])
    weights = blend_weights(scores, expected, rows)
    assert weights[1] > 2 * (weights[0] + weights[2])


def test_the_blend_drops_a_learner_that_earns_nothing_unless_the_positives_are_few(rng):
    def kept(m):
        known, truth = np.arange(3000 + m) >= 3000, np.arange(3000 + m) >= 2700
        good = rng.normal(size=3000 + m) + 2 * truth
        scores = np.column_stack([good, good + 3 * rng.normal(size=3000 + m)])
        rows = Training(None, known, np.ones(3000 + m), None, None, share=0.1)
        return (blend_weights(scores, np.array([0.7, 0.3]), rows) > 0).tolist()

    assert kept(1000) == [True, False]
    assert kept(3) == [True, True]
