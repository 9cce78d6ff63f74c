"""The estimates against the truth, on made scores: normal, and higher by `gap` for positives."""

import json

import numpy as np
import pytest
from scipy.stats import fisher_exact, norm

from scalable_pot._learning.calibration import calibrate
from scalable_pot._learning.caveats import fisher_p_value
from scalable_pot._learning.evidence import Evidence
from scalable_pot._learning.quality import HeldOut, Quality
from scalable_pot._learning.verdicts import VerdictCounts


def draw(n=2000, m=200, prior=0.1, gap=2.0, seed=0, known_gap=None):
    """The rows come best first."""
    rng = np.random.default_rng(seed)
    truth = np.arange(n) < prior * n
    scores = rng.normal(gap * truth)
    order = np.argsort(-scores)
    positives = rng.normal(gap if known_gap is None else known_gap, size=m)
    return HeldOut(scores[order], np.ones(n), positives), truth[order]


def second_week(held_out, truth, reviewed=200, skipped=0):
    """The best rows have a verdict, and the next ones are skipped."""
    rest = slice(reviewed + skipped, None)
    scores, weights, positives = held_out[:3]
    verdicts = scores[:reviewed], truth[:reviewed]
    return HeldOut(scores[rest], weights[rest], positives, *verdicts), truth[rest]


def judged(held_out, length, prior, **options):
    return Evidence.of(held_out, prior, **options).quality(length)


def holds(quality, truth, name="precision"):
    length = round(quality.share * len(truth))
    precision = truth[:length].mean()
    low, high = quality.intervals[name]
    return low <= (precision if name == "precision" else precision / truth.mean()) <= high


def test_figures_by_their_definitions():
    held_out, truth = draw(50_000, 5000)
    quality = judged(held_out, 10_000, prior=0.1)
    for share, recall, lift, precision in [quality.gains[place] for place in (3, 12, 22, -1)]:
        listed = truth[: round(share * len(truth))]
        assert recall == pytest.approx(listed.sum() / truth.sum(), abs=0.015)
        assert precision == pytest.approx(listed.mean(), abs=0.03)
        assert (lift, precision) == pytest.approx((recall / share, 0.1 * lift))
    assert quality.gains[22] == (0.2, quality.recall, quality.lift, quality.precision)
    assert (quality.known, quality.caveat, quality.near_chance) == (5000, None, False)


def test_without_a_prior_the_lift_bounds_it_and_without_a_list_there_is_no_quality():
    held_out, _ = draw(gap=6)
    evidence = Evidence.of(held_out, None)
    quality = evidence.quality(100)
    assert (quality.precision, evidence.calibration, quality.near_chance) == (None, None, False)
    assert list(quality.intervals) == ["recall", "lift"]
    assert 0.1 <= quality.largest_prior < 0.14
    assert evidence.quality(0) is None


@pytest.mark.parametrize(
    ("m", "prior", "length"), [(10, 0.1, 200), (300, 0.01, 20), (300, 0.3, 600), (60, 0.3, 30)]
)
def test_typical_positives_get_an_interval_that_holds_and_no_caveat(m, prior, length):
    draws = [draw(m=m, prior=prior, seed=seed) for seed in range(40)]
    found = [(judged(held_out, length, prior), truth) for held_out, truth in draws]
    assert sum(holds(*each) for each in found) >= 36
    assert sum(quality.caveat is not None for quality, _ in found) <= 3


def test_the_interval_of_the_lift_holds_without_a_prior():
    draws = [draw(1000, 60, seed=seed) for seed in range(20)]
    assert sum(holds(judged(scores, 50, None), truth, "lift") for scores, truth in draws) >= 18


def test_a_short_list_that_holds_few_known_positives_is_judged_by_the_rest():
    for seed in range(10):
        held_out, truth = draw(4000, 40, prior=0.3, gap=2.5, seed=seed)
        quality = judged(held_out, 30, 0.3)
        assert quality.precision == pytest.approx(truth[:30].mean(), abs=0.1)
        assert not quality.near_chance


def test_luck_at_the_very_top_gives_no_certainty():
    held_out, _ = draw(m=30, prior=0.3, gap=0.5)
    held_out.positives[:2] = 9
    assert judged(held_out, 3, 0.3).intervals["precision"][0] < 0.5


@pytest.mark.parametrize("prior", [None, 0.1])
def test_useless_and_tied_scores_are_near_chance(prior):
    noise = [judged(draw(1000, gap=0, seed=seed)[0], 50, prior) for seed in range(20)]
    assert sum(quality.intervals["lift"][0] <= 1 for quality in noise) >= 19
    assert all(quality.near_chance for quality in noise)
    tied = judged(HeldOut(np.zeros(100), np.ones(100), np.zeros(50)), 10, prior)
    assert (tied.near_chance, tied.caveat, tied.largest_prior) == (True, None, None)
    assert tied.lift == pytest.approx(1)


def test_a_group_of_known_positives_counts_once():
    held_out, _ = draw(m=30)
    groups = np.repeat(np.arange(30), np.arange(30) % 5 + 1)
    repeated = judged(
        held_out._replace(positives=held_out.positives[groups], groups=groups), 200, 0.1
    )
    assert repeated.known == 30
    once = judged(held_out, 200, 0.1).intervals["precision"]
    assert repeated.intervals["precision"] == pytest.approx(once, abs=1e-3)


def test_obvious_known_positives_give_upper_bounds():
    held_out, truth = draw(prior=0.3, gap=1, known_gap=3)
    evidence = Evidence.of(held_out, 0.3, importances={"amount": 0.8, "age": 0.2})
    quality = evidence.quality(600)
    assert quality.upper_bounds
    assert "obvious" in quality.caveat
    assert "'amount'" in quality.caveat
    assert [low for low, _ in quality.intervals.values()] == pytest.approx([0.3, 1, 0.3])
    assert quality.precision >= truth[:600].mean()
    assert evidence.calibration(held_out.unlabeled[:600]).mean() == pytest.approx(
        truth[:600].mean(), abs=0.1
    )


def test_a_prior_that_is_too_high_leaves_the_recall_an_upper_bound():
    held_out, truth = draw(gap=5)
    quality = judged(held_out, 200, 0.3)
    assert "prior is too high" in quality.caveat
    assert quality.intervals["recall"][1] >= truth[:200].sum() / truth.sum()
    assert judged(draw(20_000, 5000, gap=5)[0], 2000, 0.105).caveat is None


def test_a_thin_sample_of_a_large_table_raises_no_false_alarm():
    """The sample has half of the best rows, and one in 60 of all others."""
    held = 0
    for seed in range(10):
        (scores, _, positives, *_), truth = draw(120_000, prior=0.002, gap=4, seed=seed)
        lots = np.random.default_rng(seed).random(len(truth))
        weights = np.where((np.arange(len(truth)) < 400) & (lots > 0.5), 1.0, 60.0)
        drawn = (weights == 1) | (np.roll(lots, 400) < 1 / 60)
        evidence = Evidence.of(HeldOut(scores[drawn], weights[drawn], positives), 0.002)
        assert evidence.caveat is None
        held += holds(evidence.quality(200, scores[199]), truth)
    assert held >= 9


@pytest.mark.parametrize("table", [(9, 40, 3, 60), (20, 150, 100, 3000), (1, 5, 0, 9)])
def test_the_check_is_fishers(table):
    hits, trials, others, other_trials = table
    wanted = fisher_exact([[hits, trials - hits], [others, other_trials - others]], "greater")
    assert fisher_p_value(*table) == pytest.approx(wanted.pvalue, rel=0.1)


@pytest.mark.parametrize("prior", [0.04, 0.3])
def test_verdicts_sharpen_the_second_week(prior):
    found = []
    for seed in range(30):
        held_out, truth = second_week(*draw(4000, 60, prior, seed=seed))
        found.append((judged(held_out, 200, prior), truth))
    assert np.mean([abs(each.precision - truth[:200].mean()) for each, truth in found]) < 0.04
    assert np.mean([np.ptp(each.intervals["precision"]) for each, _ in found]) < 0.3
    assert sum(holds(*each) for each in found) >= 26
    assert sum(each.caveat is not None for each, _ in found) <= 3
    assert {(each.known, each.verdicts) for each, _ in found} == {(60, 200)}


@pytest.mark.parametrize("prior", [None, 0.1])
@pytest.mark.parametrize(("reviewed", "skipped"), [(2000, 0), (500, 1500), (0, 2000)])
def test_the_positives_of_reviewed_and_skipped_rows_are_not_credited(reviewed, skipped, prior):
    whole, truth = draw(30_000, 3000)
    held_out, truth = second_week(whole, truth, reviewed, skipped)
    scores = whole.unlabeled[reviewed : reviewed + skipped : 3]
    evidence = Evidence.of(held_out, prior, skipped, scores)
    quality = evidence.quality(2000)
    assert quality.recall == pytest.approx(truth[:2000].sum() / truth.sum(), abs=0.04)
    if prior:
        assert quality.precision == pytest.approx(truth[:2000].mean(), abs=0.03)
        assert evidence.calibration(held_out.unlabeled).mean() == pytest.approx(
            truth.mean(), rel=0.1
        )


def test_verdicts_on_random_rows_do_not_vouch_for_the_best_ones():
    """Only 70 % of the rows that look positive are, so the sigmoid overshoots at the top."""
    held = 0
    for seed in range(10):
        held_out, truth = draw(10_000, 300, prior=0.05, gap=3, seed=seed)
        rng = np.random.default_rng(seed)
        truth &= rng.random(len(truth)) < 0.7
        order = np.r_[(given := rng.permutation(10_000)[:100]), np.setdiff1d(range(10_000), given)]
        whole = held_out._replace(unlabeled=held_out.unlabeled[order])
        held_out, remaining = second_week(whole, truth[order], reviewed=100)
        held += holds(judged(held_out, 100, truth.mean()), remaining)
    assert held >= 8


def test_verdicts_expose_a_bias_that_the_known_positives_hide():
    whole, truth = draw(4000, 150, prior=0.05, gap=0, known_gap=1.3)
    assert judged(whole, 200, 0.05).caveat is None
    held_out, truth = second_week(whole, truth)
    evidence = Evidence.of(held_out, 0.05)
    quality = evidence.quality(200)
    assert quality.upper_bounds
    assert "200 reviewed rows" in quality.caveat
    assert holds(quality, truth)
    assert quality.precision < 0.25
    assert evidence.calibration(held_out.unlabeled[:200]).mean() < 0.1


def test_a_prior_that_the_confirmed_rows_use_up_is_dropped():
    held_out, _ = second_week(*draw(4000, 150, prior=0.3))
    quality = judged(held_out, 200, 0.03)
    assert "too low" in quality.caveat
    assert quality.intervals == judged(held_out, 200, None).intervals


def test_verdicts_overrule_a_prior_that_is_too_low():
    held_out, truth = second_week(*draw(4000, 150, prior=0.3))
    quality = judged(held_out, 200, 0.07)
    assert "too low" in quality.caveat
    assert holds(quality, truth)
    assert quality.precision == pytest.approx(truth[:200].mean(), abs=0.15)


@pytest.mark.parametrize("outcome", [True, False])
def test_verdicts_of_one_outcome_only_give_no_false_certainty(outcome):
    whole, truth = draw(4000, 100, prior=0.25, gap=1.2)
    given = (np.arange(4000) < 300) & (truth == outcome)
    scores = whole.unlabeled
    held_out = HeldOut(
        scores[~given], whole.weights[~given], whole.positives, scores[given], truth[given]
    )
    quality = judged(held_out, 200, 0.25)
    assert "missing from the verdicts" in quality.caveat
    assert quality.upper_bounds
    assert holds(quality, truth[~given])


def test_a_prior_that_is_only_a_bound_leaves_the_precision_open_below():
    held_out, _ = draw()
    given, loose = (judged(held_out, 200, 0.1, least_prior_ratio=ratio) for ratio in (1, 0))
    assert loose.intervals == {**given.intervals, "precision": (0, given.intervals["precision"][1])}
    assert "upper bound" in loose.caveat


@pytest.mark.parametrize("prior", [None, 1e-4, 0.5, 1.0])
@pytest.mark.parametrize("outcomes", [[], [True], [False], [True] * 30, [False] * 30, [0, 1]])
@pytest.mark.parametrize("m", [1, 50])
def test_figures_stay_in_range_on_awkward_inputs(m, outcomes, prior):
    held_out = draw(40, m, gap=8)[0]._replace(
        reviewed=np.full(len(outcomes), 7.0), confirmed=np.array(outcomes, bool)
    )
    evidence = Evidence.of(held_out, prior, skipped=2)
    worst = evidence.quality_of(held_out.unlabeled[-5:])
    for quality in evidence.quality(1), evidence.quality(99), worst:
        json.dumps(quality.to_json(), allow_nan=False)
        for name, (low, high) in quality.intervals.items():
            assert 0 <= low <= getattr(quality, name) <= high <= (40 if name == "lift" else 1)


def test_a_list_that_is_not_the_best_rows_gets_its_own_figures():
    held_out, truth = draw(20_000, 2000)
    evidence = Evidence.of(held_out, 0.1)
    for listed in slice(500), slice(0, 8000, 16), slice(3000, 3500), slice(10_000, None):
        quality = evidence.quality_of(held_out.unlabeled[listed])
        assert quality.precision == pytest.approx(truth[listed].mean(), abs=0.04)
        assert quality.recall == pytest.approx(truth[listed].sum() / truth.sum(), abs=0.02)


def test_columns_are_named():
    held_out, _ = draw()
    quality = judged(held_out, 200, 0.1, left_out=["status"], importances={"a": 0.2, "b": 0.8})
    assert "'status'" in quality.caveat
    assert (quality.leading_column, quality.upper_bounds) == ("b", False)
    assert judged(held_out, 200, 0.1, importances={"a": 0.55, "b": 0.45}).leading_column is None


@pytest.mark.parametrize("prior", [None, 0.1, 0.5])
def test_stored_evidence_gives_the_same_quality(prior):
    evidence = Evidence.of(second_week(*draw())[0], prior)
    stored = {
        name: value if isinstance(value, np.ndarray) else json.loads(json.dumps(value))
        for name, value in evidence.fields().items()
    }
    quality = Evidence.from_fields(stored).quality(50)
    assert quality == evidence.quality(50)
    assert Quality.from_json(json.loads(json.dumps(quality.to_json()))) == quality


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


def test_counts_of_verdicts():
    counts = VerdictCounts(confirmed=30, rejected=70, skipped=100)
    assert counts.precision == 0.3
    assert counts.interval == pytest.approx((0.217, 0.395), abs=1e-3)
    assert counts.remaining_prior(0.12, rows=800) == pytest.approx(0.1)
    assert counts.remaining_prior(0.02, rows=800) == 0
    assert VerdictCounts(skipped=5).to_json()["interval"] is None
