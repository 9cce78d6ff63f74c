import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from scalable_pot import InputError, PUTransportClassifier, pu_scorer, solve_pu

INAPPLICABLE = {
    "check_classifier_data_not_an_array": "its y holds 2, which is not a PU label",
    "check_classifiers_classes": "its y holds strings, and predictions are always 0 or 1",
    "check_estimators_dtypes": "its y holds 2, which is not a PU label",
    "check_fit2d_1feature": "its y holds 2, which is not a PU label",
}


@parametrize_with_checks(
    [PUTransportClassifier(prior=0.1)], expected_failed_checks=lambda _: INAPPLICABLE
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture
def table():
    """Rows, their PU labels and their classes."""
    rng = np.random.default_rng(0)
    truth = rng.permutation(240) < 120
    known = np.zeros(240, int)
    known[np.flatnonzero(truth)[:80]] = 1
    return rng.normal(size=(240, 2)) + 8 * truth[:, None], known, truth


@pytest.mark.parametrize("unlabeled", [0, -1])
def test_labels_are_those_of_solve_pu(table, unlabeled):
    X, y, truth = table
    model = PUTransportClassifier(prior=0.25).fit(X, np.where(y, 1, unlabeled))
    assert_array_equal(model.labels_, truth)
    assert_array_equal(model.predict(X), model.decision_function(X) > 0)
    assert_array_equal(model.predict(X), solve_pu(X[y == 0], X[y == 1], 0.25).predict(X))


def test_rows_that_only_break_even_are_predicted_positive():
    X = [[0.0], [1.0], [0.25], [5.0], [1.25], [7.0]]
    model = PUTransportClassifier(prior=0.5).fit(X, [1, 1, 0, 0, 0, 0])
    assert model.predict(X).tolist() == [1, 1, 1, 0, 1, 0]


def test_a_refined_pipeline_takes_frames_and_pickles(table):
    X, y, truth = table
    frame = pd.DataFrame(X, columns=["a", "b"])
    pipeline = make_pipeline(StandardScaler(), PUTransportClassifier(refine=True))
    pipeline.set_output(transform="pandas").fit(frame, pd.Series(y == 1))
    assert pipeline[-1].prior_ == pytest.approx(0.25, abs=0.05)
    assert pipeline[-1].feature_names_in_.tolist() == ["a", "b"]
    assert pickle.loads(pickle.dumps(pipeline)).score(frame, truth) > 0.9


def test_a_count_takes_the_place_of_the_default_prior(table):
    X, y, truth = table
    model = PUTransportClassifier(count=40, refine=True).fit(X, y)
    assert_array_equal(model.labels_, truth)
    assert model.prior_ is None
    assert not hasattr(model, "predict_proba")
    model.set_params(prior=0.25).fit(X, y)
    assert (model.prior_, model.result_.labels.sum()) == (0.25, 40)
    assert model.predict_proba(X).shape == (len(X), 2)


def test_a_frame_in_which_one_column_drowns_the_others_is_scaled(table):
    X, y, truth = table
    frame = pd.DataFrame(X).add_prefix("x").assign(income=np.arange(len(X)) * 7919 % 1000 * 1e3)
    assert_array_equal(PUTransportClassifier(count=40).fit(frame, y).labels_, truth)
    assert (PUTransportClassifier(count=40, scale="none").fit(frame, y).labels_ != truth).any()


def test_a_mixed_frame_gives_probabilities_and_importances_by_name(table):
    X, y, truth = table
    noise = np.where(np.arange(240) % 9, X[:, 0] - 8 * truth, np.nan)
    frame = pd.DataFrame({"noise": noise, "plan": np.where(truth, "gold", "basic")})
    model = PUTransportClassifier(prior=0.25, refine=True).fit(frame, y)
    assert_array_equal(model.labels_, truth)
    assert model.result_.importances.idxmax() == "plan"
    chances = model.predict_proba(frame)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert_array_equal(chances.argmax(axis=1), truth)


def test_a_search_with_the_scorer_finds_the_true_prior():
    rng = np.random.default_rng(0)
    truth, y = np.arange(900) < 330, (np.arange(900) < 90).astype(int)  # 240 of 810 are hidden
    X = rng.normal(size=(900, 2)) + 6 * truth[:, None]
    search = GridSearchCV(PUTransportClassifier(), {"prior": [0.05, 0.3, 0.7]}, scoring=pu_scorer)
    assert search.fit(X, y).best_params_ == {"prior": 0.3}


def test_clones_share_the_client_and_pickles_drop_it(table, client):
    X, y, _ = table
    model = PUTransportClassifier(prior=0.25).fit(X, y).set_params(client=client)
    assert clone(model).client is client
    restored = pickle.loads(pickle.dumps(model))
    assert (model.client, restored.client) == (client, None)
    assert_array_equal(restored.predict(X), model.predict(X))


@pytest.mark.parametrize(("y", "cause"), [([1, 2, 0], "not 2"), ([0, -1, 0], "one class")])
def test_other_labels_are_refused(y, cause):
    with pytest.raises(InputError, match=cause):
        PUTransportClassifier(prior=0.5).fit(np.eye(3), y)
