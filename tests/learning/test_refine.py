"""Refining through the public function, on inputs that are larger than the training sample."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from scalable_pot import solve_pu
from scalable_pot._learning.sampling import sample_size

ROWS = 2 * sample_size(2, 2)


def test_a_cluster_gives_the_same_scores_beyond_the_sample(client):
    rng = np.random.default_rng(0)
    truth = rng.random(ROWS) < 0.4
    unlabeled, positives = (rng.normal(size=(rows, 2)) * [1, 30] for rows in (ROWS, 30))
    unlabeled[~truth, 0] += 6
    options = {"refine": True, "scale": "standard", "method": "minibatch"}
    here = solve_pu(unlabeled, positives, 0.4, **options)
    there = solve_pu(unlabeled, positives, 0.4, client=client, **options)
    assert_array_equal(here.scores, there.scores)
    assert np.mean(here.labels == truth) > 0.97


def test_a_rare_prior_trains_on_all_the_likely_rows_and_weighs_them_as_few():
    rng = np.random.default_rng(0)
    unlabeled, positives = rng.normal(size=(ROWS, 2)), rng.normal(6, 1, (30, 2))
    unlabeled[:48] += 6
    result = solve_pu(unlabeled, positives, 48 / ROWS, refine=True)
    assert result.labels[:48].sum() >= 46
    # A row that was trained on has a held-out score, which is not what a new row would get.
    trained_on = result.decision_function(unlabeled) - result.scores
    trained_on = ~np.isclose(trained_on, np.median(trained_on), rtol=0, atol=1e-12)
    assert trained_on[:48].sum() >= 44
    assert trained_on.mean() == pytest.approx(0.5, abs=0.02)
    assert result.probabilities[:48].mean() > 0.8


@pytest.mark.parametrize("copies", [1, 30])
def test_quality_is_right_on_few_distinct_rows(copies):
    cells = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])
    # The list ends within the first cell, where half of the rows are positive.
    unlabeled = np.repeat(cells, copies * np.array([280, 240, 240, 240]), axis=0)
    positives = np.repeat(cells, [140, 30, 20, 10], axis=0)
    result = solve_pu(unlabeled, positives, 0.2, refine=True)
    assert len(np.unique(result.scores)) == 4
    assert result.labels[: copies * 280].sum() == copies * 200
    assert result.quality.precision == pytest.approx(0.5, abs=0.04)
    assert not result.predict(cells[1:]).any()
