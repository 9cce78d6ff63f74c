from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import dask.config
import numpy as np
import pytest

from scalable_pot._data.rows import spans_of
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.checkpoint import Checkpoint
from scalable_pot._execute.shuffle import WAVE_BLOCKS, Shuffle
from scalable_pot._execute.threads import ThreadRunner


class Piece(NamedTuple):
    rows: np.ndarray


@pytest.fixture(params=["graph", "disk"])
def runner(request, tmp_path, monkeypatch):
    monkeypatch.setattr("scalable_pot._execute.shuffle.WAVE_BLOCKS", 10)
    monkeypatch.setattr("scalable_pot._execute.shuffle._BLOCKS_PER_GROUP", 1)
    runner = ThreadRunner()
    if request.param == "disk":
        runner.checkpoint = Checkpoint(str(tmp_path))
    with dask.config.set(num_workers=2):
        yield runner
    runner.close()


def mixed(shuffle, values, runner):
    return [rows for _, lot in shuffle.mix(values, runner) for rows in runner.gather("Mixed", lot)]


@pytest.mark.parametrize(
    ("n", "size", "least"), [(1001, 40, 1), (61, 3, 1), (500, 20, 130), (5, 9, 99)]
)
def test_every_row_goes_out_once_and_comes_back(runner, n, size, least):
    spans = spans_of(n, size)
    shuffle = Shuffle(spans, least, seed=0)
    groups = mixed(shuffle, Blocks.of(spans).map(np.array), runner)
    assert sorted(np.concatenate(groups)) == list(range(n))
    assert [group.first for group in shuffle.groups] == [0, *np.cumsum([*map(len, groups)])[:-1]]
    assert min(map(len, groups)) >= min(least, n)

    pieces = Blocks.of(
        [Piece(rows[first:last]) for first, last in pairwise(group.bounds())]
        for rows, group in zip(groups, shuffle.groups, strict=True)
    )
    lots = shuffle.unmix(pieces, Piece, runner)
    back = [received for _, lot in lots for received in runner.gather("Back", lot)]
    for index, received in zip(shuffle.returned, back, strict=True):
        rows = np.concatenate([piece.rows for piece in received])
        assert np.array_equal(rows, spans[index].start + shuffle.blocks[index].order())


def test_groups_span_the_input_and_blocks_are_read_at_most_twice(runner):
    spans, reads = spans_of(6000, 200), []

    def read(span):
        reads.append(span)
        return np.array(span)

    for rows in mixed(Shuffle(spans, 1, seed=0), Blocks.of(spans).map(read), runner):
        assert np.bincount(rows // 600).tolist() == [20] * 10
    assert max(Counter(reads).values()) <= (1 if runner.checkpoint else 2)


def test_waves_are_bounded_and_do_not_fall_in_with_a_period():
    shuffle = Shuffle(spans_of(1024 * 1000, 1000), 100, seed=0)
    for wave in {group.wave for group in shuffle.groups}:
        assert len(wave.blocks) <= min(WAVE_BLOCKS, 4 * wave.groups)
        assert 0.3 < np.mean(np.array(wave.blocks) % 2) < 0.7
