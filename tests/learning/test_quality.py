import json

import numpy as np
import pytest
from scipy.stats import norm

from scalable_pot._learning.calibration import calibrate
from scalable_pot._learning.quality import HeldOut, Quality


def draw(n=4000, m=200, prior=0.1, gap=2.0, seed=0):
    rng = np.random.default_rng(seed)
    truth = np.arange(n) < prior * n
    return HeldOut(rng.normal(gap * truth), np.ones(n), rng.normal(gap, size=m)), truth


def judged(held_out, labelled, prior):
    return held_out.quality(np.sort(held_out.unlabeled)[-labelled], labelled, prior)


def test_figures_by_their_definitions():
    held_out = HeldOut(np.arange(100.0), np.ones(100), np.array([99.5, 95.5, 85.5, 10.5]))
    quality = judged(held_out, 20, prior=0.1)
    assert (quality.recall, quality.lift, quality.precision) == pytest.approx((0.75, 3.75, 0.375))
    assert quality.gains[9] == pytest.approx((0.1, 0.5, 5, 0.5))
    assert quality.gains[-1] == pytest.approx((1, 1, 1, 0.1))
    assert Quality.from_json(json.loads(json.dumps(quality.to_json()))) == quality


def test_without_a_prior_there_is_no_precision_and_without_a_list_no_quality():
    quality = judged(draw()[0], 400, prior=None)
    assert quality.precision is None
    assert list(quality.intervals) == ["recall", "lift"]
    assert not quality.near_chance
    assert draw()[0].quality(np.inf, 0, 1e-5) is None


@pytest.mark.parametrize(("m", "prior"), [(10, 0.1), (300, 0.01), (300, 0.3)])
def test_the_interval_holds_the_true_precision(m, prior):
    covered = 0
    for seed in range(60):
        held_out, truth = draw(2000, m, prior, seed=seed)
        low, high = judged(held_out, truth.sum(), prior).intervals["precision"]
        covered += low <= truth[np.argsort(-held_out.unlabeled)[: truth.sum()]].mean() <= high
    assert covered >= 54


@pytest.mark.parametrize("prior", [None, 0.1])
def test_useless_and_tied_scores_are_near_chance(prior):
    assert judged(draw(gap=0)[0], 400, prior).near_chance
    tied = judged(HeldOut(np.zeros(100), np.ones(100), np.zeros(50)), 10, prior)
    assert tied.near_chance
    assert tied.lift == pytest.approx(1)


@pytest.mark.parametrize("prior", [0.01, 0.3, 0.9])
def test_probabilities_follow_bayes_rule(prior):
    held_out, _ = draw(20_000, 2000, prior)
    scores = np.sort(held_out.unlabeled)
    positive, negative = prior * norm.pdf(scores, 2), (1 - prior) * norm.pdf(scores)
    found = calibrate(held_out, prior)(scores)
    assert found.mean() == pytest.approx(prior)
    assert (np.diff(found) >= 0).all()
    assert np.abs(found - positive / (positive + negative)).mean() < 0.03


def test_tied_scores_get_the_prior():
    held_out = HeldOut(np.zeros(9), np.ones(9), np.zeros(1))
    assert calibrate(held_out, 0.2)(np.array([-1.0, 0, 1])) == pytest.approx(0.2)


def test_chances_steady_the_precision_of_few_positives_and_narrow_no_interval():
    errors = []
    for seed in range(60):
        held_out, truth = draw(1000, 10, 0.1, seed=seed)
        best = np.argsort(-held_out.unlabeled)[:100]
        chances = calibrate(held_out, 0.1)(held_out.unlabeled)
        counted = judged(held_out, 100, 0.1)
        steadied = held_out.quality(held_out.unlabeled[best[-1]], 100, 0.1, chances)
        assert steadied.precision == pytest.approx((counted.precision + chances[best].mean()) / 2)
        shift = steadied.gains[12].precision - steadied.precision
        assert shift == pytest.approx((counted.gains[12].precision - counted.precision) / 2)
        (low, high), (least, most) = (each.intervals["recall"] for each in (steadied, counted))
        assert low <= min(least, steadied.recall) <= max(most, steadied.recall) <= high
        errors.append([each.precision - truth[best].mean() for each in (counted, steadied)])
    by_count, with_chances = np.abs(errors).mean(axis=0)
    assert with_chances < 0.9 * by_count


def test_many_positives_outweigh_wrong_chances():
    held_out, _ = draw(m=9900)
    counted, cut = judged(held_out, 400, 0.1), np.sort(held_out.unlabeled)[-400]
    steadied = held_out.quality(cut, 400, 0.1, np.full(4000, 0.1))
    assert steadied.recall == pytest.approx(0.99 * counted.recall + 0.01 * 0.1)
