from contextlib import closing

import numpy as np
import pytest

from scalable_pot._data.blocking import spans_of
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.threads import ThreadRunner
from scalable_pot._solvers import labels


@pytest.mark.parametrize("distinct", [1, 7, 10**9])
@pytest.mark.parametrize("k", [0, 1, 12, 13, 6_000, 20_000])
def test_exactly_the_top_rows_win_and_position_breaks_no_tie(k, distinct):
    scores = np.random.default_rng(k).integers(distinct, size=20_000).astype(float)
    spans = spans_of(len(scores), 3_000)
    with closing(ThreadRunner()) as runner:
        cut = labels.find_cut(Blocks.of(scores[span] for span in spans), spans, k, 0, runner, 200)
    chosen = np.concatenate([cut.labels(scores[span], span) for span in spans]) == 1
    np.testing.assert_array_equal(np.sort(scores[chosen]), np.sort(scores)[len(scores) - k :])
    assert abs(chosen[:10_000].sum() - k / 2) < 200
