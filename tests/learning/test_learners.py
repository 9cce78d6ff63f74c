import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import check_grad
from scipy.sparse import csr_array, random_array
from scipy.spatial.distance import cdist

from scalable_pot._learning import blend
from scalable_pot._learning.embedding import DenseEmbedding, Points, SparseEmbedding
from scalable_pot._learning.learners.boosting import Boosted, fit_boosted
from scalable_pot._learning.learners.distances import all_distances
from scalable_pot._learning.learners.kernel import RidgeSolver
from scalable_pot._learning.learners.training import Training
from scalable_pot._learning.learners.transport import fit_entropic


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def training(unlabeled, positives, share):
    table, n, m = np.vstack([unlabeled, positives]), len(unlabeled), len(positives)
    everyone = np.arange(n + m)
    points = DenseEmbedding.fit(table)(table)
    return Training(points, everyone >= n, np.ones(n + m), everyone, share)


def test_leave_one_out_equals_refitting_without_the_row(rng):
    x, y, w = rng.normal(size=(30, 3)), rng.random(30), rng.uniform(0.2, 3, 30)
    solver = RidgeSolver(x, w, x, bandwidth=2.0)
    weights, left_out = solver.solve(y[:, None], 0.5)
    gram = np.exp(-cdist(x, x) / 2)

    def fitted_on(rows):
        ridged = gram[np.ix_(rows, rows)] + np.diag(0.5 / w[rows])
        return gram[:, rows] @ np.linalg.solve(ridged, y[rows])

    refitted = [fitted_on(np.arange(30) != row)[row] for row in range(30)]
    assert_allclose(left_out[:, 0], refitted, atol=1e-3)
    predicted = solver.model(weights[:, 0])(Points(x, x))
    assert_allclose(predicted, fitted_on(np.ones(30, bool)), atol=1e-3)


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
    model, held_out = fit_entropic(rows, rng)
    assert np.mean(held_out / (1 - held_out)) == pytest.approx(0.2, rel=1e-4)
    assert_allclose(model(rows.points)[:300], held_out[:300], atol=1e-5)


def test_sparse_distances_count_columns_that_the_sample_lacks(rng):
    sample, new = (csr_array(random_array((9, 80), density=0.05, rng=rng)) for _ in range(2))
    embedding = SparseEmbedding.fit(sample, np.arange(9) > 5)
    found = all_distances(embedding(new).coordinates, embedding(sample).coordinates)
    damped = (np.arcsinh(rows.toarray() / embedding.unit) for rows in (new, sample))
    assert_allclose(found, cdist(*damped), atol=1e-6)


def test_the_blend_leaves_its_prior_for_the_learner_that_is_right(rng):
    known, truth = np.arange(2300) >= 2000, np.arange(2300) >= 1800
    scores = rng.normal(size=(2300, 3)) + np.outer(truth, [0, 3, 0])
    rows = Training(None, known, np.ones(2300), None, share=0.1)
    expected = np.array([0.6, 0.1, 0.3])
    weights = blend.blend_weights(scores, expected, rows)
    assert weights[1] > 2 * (weights[0] + weights[2])

    def part(index):
        return lambda at: blend._loss(at, scores, expected, rows)[index]

    assert check_grad(part(0), part(1), rng.normal(size=4)) < 1e-3
