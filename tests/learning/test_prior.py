import numpy as np
import pytest

from scalable_pot._errors import InputError
from scalable_pot._learning.prior import best_bin, best_bin_estimate


def draw(prior, gap, seed, n=400, m=200, columns=3):
    rng = np.random.default_rng(seed)
    unlabeled, positives = rng.normal(size=(n, columns)), rng.normal(size=(m, columns))
    unlabeled[round(prior * n) :, 0] -= gap
    return unlabeled, positives


@pytest.mark.parametrize("prior", [0.1, 0.7])
def test_separate_classes_give_the_prior(prior):
    estimate = best_bin_estimate(*draw(prior, gap=6, seed=0), seed=0)
    assert estimate.prior == pytest.approx(prior, abs=0.05)
    assert estimate.low < prior < estimate.high < estimate.low + 0.25
    assert not estimate.overlapping


def test_overlapping_classes_give_an_upper_bound():
    estimate = best_bin_estimate(*draw(0.4, gap=0.7, seed=0), seed=0)
    assert estimate.overlapping
    assert estimate.low == 0
    assert estimate.prior > 0.4


def test_the_interval_covers_the_prior():
    scores = (draw(0.3, gap=4, seed=seed, columns=1) for seed in range(100))
    estimates = [best_bin(unlabeled[:, 0], positives[:, 0]) for unlabeled, positives in scores]
    assert sum(estimate.low <= 0.3 <= estimate.high for estimate in estimates) >= 95


def test_rows_that_are_all_alike_say_nothing():
    estimate = best_bin_estimate(np.ones((40, 2)), np.ones((10, 2)), seed=0)
    assert (estimate.low, estimate.high, estimate.overlapping) == (0, 1, True)


def test_one_known_positive_leaves_the_interval_wide():
    estimate = best_bin_estimate(*draw(0.3, gap=6, seed=0, n=50, m=1), seed=0)
    assert estimate.high == 1


def test_an_empty_table_is_refused():
    with pytest.raises(InputError, match="positives has shape"):
        best_bin_estimate(np.ones((5, 2)), np.ones((0, 2)), seed=0)


def test_a_ratio_that_keeps_falling_is_noticed():
    """Negatives hide among the positives, less and less often towards the top."""
    unlabeled, positives = draw(0.01, gap=2.2, seed=0, n=12_000, m=300, columns=1)
    estimate = best_bin(unlabeled[:, 0], positives[:, 0])
    assert estimate.prior > 0.02
    assert (estimate.falling, estimate.overlapping, estimate.low) == (True, False, 0)


def test_a_clean_top_is_seldom_taken_for_a_falling_one():
    scores = (draw(0.3, gap=8, seed=seed, columns=1) for seed in range(40))
    assert sum(best_bin(u[:, 0], p[:, 0]).falling for u, p in scores) <= 3
