import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from scalable_pot._errors import InputError
from scalable_pot._learning.embedding import Embedding
from scalable_pot._learning.kernel import PENALTIES, Kernel, Ridge, RidgeSolver
from scalable_pot._learning.refiner import Refiner, TrainingSet, sample_size

PRIOR = 0.4


def blobs(n, seed, gap=4.0):
    """Rows whose first column tells the classes apart, and their true labels."""
    rng = np.random.default_rng(seed)
    truth = rng.permutation(n) < PRIOR * n
    return rng.normal(size=(n, 4)) + np.outer(truth, [gap, 0, 0, 0]), truth


def training_set(n=200, m=80, gap=4.0):
    """A sample of every third row, on which the transport has a fifth of the labels wrong."""
    features, truth = blobs(n, seed=0, gap=gap)
    rng = np.random.default_rng(1)
    labels = (truth ^ (rng.random(n) < 0.2)).astype(int)
    positives = rng.normal([gap, 0, 0, 0], size=(m, 4))
    return TrainingSet(3 * np.arange(n), features, labels, labels + rng.random(n), positives), truth


def accuracy(scores, truth):
    return np.mean((scores > np.quantile(scores, 1 - PRIOR)) == truth)


@pytest.fixture(scope="module")
def refiner():
    return Refiner.fit(training_set()[0], PRIOR, seed=0)


def test_it_corrects_wrong_labels(refiner):
    training, truth = training_set()
    assert accuracy(refiner.score(training.features, training.rows), truth) > 0.94


def test_one_cut_serves_training_rows_and_new_rows(refiner):
    training, _ = training_set()
    cut = np.quantile(refiner.score(training.features, training.rows), 1 - PRIOR)
    features, truth = blobs(2000, seed=2)
    assert np.mean((refiner.score(features) > cut) == truth) > 0.94


def test_training_rows_cannot_recall_their_own_labels():
    training, _ = training_set(n=300, gap=0.0)
    fitted = Refiner.fit(training, PRIOR, seed=0)
    held_out = fitted.score(training.features, training.rows)
    assert abs(np.corrcoef(held_out, training.labels)[0, 1]) < 0.2


def test_only_training_rows_get_stored_scores(refiner):
    features, _ = blobs(700, seed=3)
    rows = np.arange(700)
    changed = refiner.score(features, rows) != refiner.score(features)
    np.testing.assert_array_equal(rows[changed], training_set()[0].rows)


def test_a_score_does_not_depend_on_the_block(refiner):
    features, _ = blobs(700, seed=3)
    pieces = [refiner.score(piece) for piece in np.split(features, [0, 1, 8, 301])]
    np.testing.assert_array_equal(np.concatenate(pieces), refiner.score(features))


def test_refitting_and_pickling_keep_the_scores(refiner):
    features, _ = blobs(50, seed=3)
    for copy in Refiner.fit(training_set()[0], PRIOR, 0), pickle.loads(pickle.dumps(refiner)):
        np.testing.assert_array_equal(copy.score(features), refiner.score(features))


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e200, 0), (1, 1e12)])
def test_units_and_offsets_do_not_matter(scale, offset):
    training, truth = training_set()
    moved = training._replace(
        features=training.features * scale + offset, positives=training.positives * scale + offset
    )
    assert accuracy(Refiner.fit(moved, PRIOR, 0).score(moved.features, moved.rows), truth) > 0.94


def test_a_wild_row_does_not_flatten_the_others():
    training, truth = training_set()
    training.features[0, 0] = -1e30
    scores = Refiner.fit(training, PRIOR, 0).score(training.features, training.rows)
    assert accuracy(scores, truth) > 0.94


def test_one_known_positive_is_enough():
    training, truth = training_set(m=1)
    scores = Refiner.fit(training, PRIOR, 0).score(training.features, training.rows)
    assert accuracy(scores, truth) > 0.85


@pytest.mark.parametrize(("n", "spread", "prior"), [(1, 1, 1.0), (3, 1, 0.01), (20, 0, 0.5)])
def test_degenerate_samples_get_finite_scores(n, spread, prior):
    features = spread * np.random.default_rng(0).normal(size=(n + 1, 2))
    labels = np.full(n, round(prior))
    training = TrainingSet(np.arange(n), features[:n], labels, np.zeros(n), features[n:])
    scores = Refiner.fit(training, prior, 0).score(features, np.arange(n + 1))
    assert np.isfinite(scores).all()


def test_bad_rows_are_refused(refiner):
    training, _ = training_set()
    with pytest.raises(InputError, match="needs 4 columns"):
        refiner.score(np.zeros((2, 3)))
    with pytest.raises(InputError, match="NaN"):
        refiner.score(np.full((2, 4), np.nan))
    with pytest.raises(InputError, match="same columns"):
        Refiner.fit(training._replace(positives=np.zeros((2, 3))), PRIOR, 0)


def test_wide_samples_are_bounded_in_bytes():
    assert all(8 * columns * sample_size(columns) < 64e6 for columns in (1, 784, 50_000))


def test_leave_one_out_equals_refitting_without_the_row():
    features, truth = blobs(30, seed=4)
    points, y = Embedding.fit(features)(features), truth.astype(float)
    kernel = Kernel.fit(points, np.random.default_rng(0))
    weights, left_out = RidgeSolver(kernel, points).fit(y)
    gram = np.exp(-cdist(points, points) / kernel.bandwidth)

    def fitted_on(rows, penalty):
        ridged = gram[np.ix_(rows, rows)] + penalty * np.eye(rows.sum())
        return gram[:, rows] @ np.linalg.solve(ridged, y[rows])

    def refitted(penalty):
        return np.array([fitted_on(np.arange(30) != row, penalty)[row] for row in range(30)])

    best = min(PENALTIES, key=lambda penalty: np.sum((refitted(penalty) - y) ** 2))
    np.testing.assert_allclose(left_out, refitted(best), atol=1e-3)
    np.testing.assert_allclose(
        Ridge(kernel, weights).predict(points), fitted_on(np.ones(30, bool), best), atol=1e-3
    )
