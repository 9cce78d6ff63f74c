import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from scalable_pot._learning.explain import explain, importances
from scalable_pot._learning.refiner import fit_refiner
from scalable_pot._learning.training import TrainingRows


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fit(unlabeled, positives, prior):
    rows = TrainingRows(unlabeled, np.ones(unlabeled.shape[0]), positives)
    return fit_refiner(rows, prior, seed=0)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_importances_of_a_linear_score_go_as_the_squared_slopes(form, rng):
    rows, slopes = form(rng.normal(size=(5000, 4))), np.array([1, -2, 0, 1])

    def found(origins):
        scores, weights = rows @ slopes, np.ones(5000)
        return importances(lambda some: some @ slopes, rows, scores, weights, 0.1, origins, seed=0)

    assert_allclose(found(np.arange(4)), slopes**2 / 6, atol=0.04)
    assert_allclose(found(np.array([0, 1, 2, 0])), [1 / 3, 2 / 3, 0], atol=0.04)


@pytest.mark.parametrize("share", [0.005, 0.1])
def test_a_column_that_all_but_tells_the_class_carries_most_of_the_ranking(share, rng):
    truth = np.r_[rng.random(2000) < 0.1, np.ones(100, bool)]
    rows = rng.normal(size=(2100, 8)) + 0.5 * truth[:, None]
    rows[:, 5] = truth ^ (rng.random(2100) < 0.02)
    refiner, held_out = fit(rows[:2000], rows[2000:], 0.1)
    scores, weights = held_out.unlabeled, held_out.weights
    assert importances(refiner, rows[:2000], scores, weights, share, np.arange(8), 0)[5] > 0.5


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("width", [6, 300])
def test_the_effects_of_a_linear_score_are_its_terms(form, width, rng):
    slopes, rows = rng.normal(size=width) / 20, rng.normal(size=(5, width))
    slopes[:3], rows[:, :3] = [1, 3, 2], rng.uniform(1.5, 2, (5, 3))
    typical = np.full((1, width), 0.5)
    columns, effects, _ = explain(
        lambda some: some @ slopes, form(rows), form(typical), np.arange(width)
    )
    terms = (rows - typical) * slopes
    assert_array_equal(columns, np.argsort(-terms)[:, :3])
    assert_allclose(effects, np.take_along_axis(terms, columns, axis=1))


def test_columns_that_act_together_share_the_effect_and_features_of_a_column_join():
    def score(rows):
        return 6 * rows[:, 0] * rows[:, 1] + 2 * rows[:, 2] + 2 * rows[:, 3] - rows[:, 4]

    origins = np.array([0, 1, 2, 2, 3])
    columns, effects, _ = explain(score, np.ones((1, 5)), np.zeros((9, 5)), origins, count=4)
    assert columns.tolist() == [[2, 0, 1, -1]]
    assert_allclose(effects, [[4, 3, 3, 0]])


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_a_typical_row_has_no_reason(form):
    rows = form(np.zeros((2, 3)))
    reasons = explain(lambda some: some @ np.ones(3), rows, rows, np.arange(3))
    assert (reasons.columns == -1).all()


def customers(rng, n, width):
    """Positive for a high value, a low one, a middling one or a category, and for which."""
    cause = np.where(rng.random(n) < 0.12, rng.integers(4, size=n), -1)
    numbers, category = rng.normal(size=(n, width)), rng.integers(4, size=n)
    numbers[:, 2] += np.sign(numbers[:, 2])
    numbers[cause == 0, 0] = rng.uniform(2.5, 4, np.sum(cause == 0))
    numbers[cause == 1, 1] = -rng.uniform(2.5, 4, np.sum(cause == 1))
    numbers[cause == 2, 2] = rng.uniform(-0.5, 0.5, np.sum(cause == 2))
    category[cause == 3] = 4
    origins = np.r_[0:3, 4 : width + 1, [3] * 5]
    return np.hstack([numbers, np.eye(5)[category]]), cause, origins


def messages(rng, n, width):
    """Eight words of many, and positive for one of four words."""
    cause = np.where(rng.random(n) < 0.12, rng.integers(4, size=n), -1)
    words = rng.integers(4, 400, (n, 8))
    words[cause >= 0, 0] = cause[cause >= 0]
    at = np.repeat(np.arange(n), 8), words.ravel()
    return csr_array((np.ones(8 * n), at), (n, width)), cause, np.arange(width)


@pytest.mark.parametrize(("draw", "width"), [(customers, 10), (customers, 60), (messages, 2**20)])
def test_the_first_reason_is_why_the_row_is_positive(draw, width, rng):
    rows, cause, origins = draw(rng, 3500, width)
    unlabeled, known = rows[:2000], rows[2000 + np.flatnonzero(cause[2000:] >= 0)]
    refiner, held_out = fit(unlabeled, known, 0.12)
    listed = held_out.unlabeled > np.quantile(held_out.unlabeled, 0.88)
    picks = np.flatnonzero(listed & (cause[:2000] >= 0))[:60]
    typical = refiner.typical
    reasons = explain(refiner, unlabeled[picks], typical, origins)
    assert np.mean(reasons.columns[:, 0] == cause[picks]) >= 0.9
    sides = np.array([1, -1, 0, 0] if draw is customers else [1, 1, 1, 1])
    assert np.mean(reasons.sides[:, 0] == sides[cause[picks]]) >= 0.9

    alone = explain(refiner, unlabeled[picks[7:8]], typical, origins)
    assert_array_equal(alone.effects[0], reasons.effects[7])
