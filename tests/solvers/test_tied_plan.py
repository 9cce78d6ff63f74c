"""Where margins tie at the cut, an approximate plan and the labels choose the same rows."""

import numpy as np
from numpy.testing import assert_array_equal

from scalable_pot import solve_pu


def test_the_rows_that_a_minibatch_plan_moves_get_label_one():
    rng = np.random.default_rng(0)
    unlabeled, positives = rng.normal(size=(3000, 5)), rng.normal(2, 1, (200, 5))
    unlabeled[:30] += 2
    result = solve_pu(unlabeled, positives, count=30, method="minibatch")
    assert_array_equal(result.match >= 0, result.labels == 1)
