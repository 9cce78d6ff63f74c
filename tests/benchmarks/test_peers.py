import numpy as np
import pytest

from benchmarks import paper_baselines, peers
from benchmarks.draws import split


@pytest.fixture
def draw(monkeypatch):
    monkeypatch.setattr(peers, "TREES", 25)
    monkeypatch.setattr(paper_baselines, "CENTRES", 20)
    is_positive = np.arange(400) < 200
    features = np.random.default_rng(0).normal(size=(400, 2)) + 5 * is_positive[:, None]
    return split(features, is_positive, prior=0.3, n=120, m=80, seed=0)


@pytest.mark.parametrize("name", peers.CLASSIFIERS)
def test_a_classifier_finds_a_separate_cluster(draw, name, monkeypatch):
    monkeypatch.setattr(peers, "sample_size", lambda *_: 100)
    scores = peers.CLASSIFIERS[name](draw.unlabeled, draw.positives, 0)
    assert draw.accuracy(peers.cut_at_prior(scores, draw.prior, 0)) > 90


def test_pusb_finds_a_separate_cluster(draw):
    labels = paper_baselines.pusb(draw.unlabeled, draw.positives, draw.prior, 0)
    assert labels.sum() == 36
    assert draw.accuracy(labels) > 90


def test_the_unbiased_risk_finds_the_cut_by_itself(draw):
    assert draw.accuracy(paper_baselines.pu(draw.unlabeled, draw.positives, draw.prior, 0)) > 90


def test_a_constant_model_learns_the_log_odds_of_the_prior():
    weights = paper_baselines.fit_weights(np.ones((5, 1)), np.ones((3, 1)), 0.2, penalty=0)
    assert weights == pytest.approx([np.log(0.2 / 0.8)], abs=1e-3)


def test_ties_are_not_broken_by_position():
    assert 15 < peers.cut_at_prior(np.zeros(100), 0.5, seed=0)[:50].sum() < 35


def test_pulearn_priors_are_shares_of_the_unlabeled_rows(draw):
    estimate = peers.PRIOR_ESTIMATORS["histogram match"](draw.unlabeled, draw.positives)
    assert estimate == pytest.approx(draw.prior, abs=0.1)  # 0.58 of all rows are positive
