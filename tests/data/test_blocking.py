from collections import Counter
from contextlib import closing

import dask.array as da
import dask.config
import numpy as np
import pytest
import scipy.sparse
import zarr

from scalable_pot._data.blocking import gather_rows, row_numbers, spans_of, split, without_rows
from scalable_pot._data.matrices import BlockedArray, dense, open_matrix
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.cluster import ClusterRunner
from scalable_pot._execute.runner import MESSAGE_BYTES
from scalable_pot._execute.threads import ThreadRunner
from scalable_pot._stores.arrays import StoredMatrix

VALUES = np.arange(1500.0).reshape(500, 3)
SPANS = spans_of(len(VALUES), 4)
CHUNKS = [(500, 3), (500, 1), (4, 3), (3, 2), (7, 3), (28, 1), (170, 3)]


def read(array, runner, **options):
    blocks = runner.gather("Reading", split(array, SPANS, runner, **options))
    assert list(map(len, blocks)) == list(map(len, SPANS))
    return np.concatenate(blocks)


@pytest.mark.parametrize("held_bytes", [0, 2**31])
def test_any_chunks_give_the_same_blocks(runner, tmp_path, held_bytes):
    for number, chunks in enumerate([CHUNKS[1], *CHUNKS[4:]] if runner.is_remote else CHUNKS):
        zarr.create_array(path := str(tmp_path / str(number)), data=VALUES, chunks=chunks)
        for array in StoredMatrix.at(path), da.from_array(VALUES, chunks):
            np.testing.assert_array_equal(read(array, runner, most_held=held_bytes), VALUES)


def test_blocks_that_are_larger_than_a_message(runner):
    values = np.arange(MESSAGE_BYTES / 4).reshape(8, -1)
    blocks = runner.gather("Reading", split(values, spans_of(8, 6), runner))
    assert blocks[0].nbytes > MESSAGE_BYTES
    np.testing.assert_array_equal(np.concatenate(blocks), values)


def test_empty_chunks(runner):
    lazy = da.from_array(VALUES, ((0, 4, 0, 0, *[31] * 16, 0), 3))
    np.testing.assert_array_equal(read(lazy, runner), VALUES)


def test_persisted_arrays_and_scattered_arguments(client):
    lazy = da.from_array(VALUES, (50, 3))
    with closing(ClusterRunner(client)) as runner:
        np.testing.assert_array_equal(read(client.persist(lazy + 0), runner), VALUES)
        shifted = lazy.map_blocks(np.add, client.scatter(7.0), meta=VALUES[:0])
        np.testing.assert_array_equal(read(shifted, runner), VALUES + 7)


@pytest.mark.parametrize("chunks", [(500, 3), (500, 1), (30, 3)])
def test_a_tall_chunk_is_decoded_about_once(chunks, tmp_path):
    class Counting(StoredMatrix):
        def __getitem__(self, selection):
            rows = selection[0] if isinstance(selection, tuple) else selection
            values = super().__getitem__(selection)
            if values.size:
                touched = (rows.stop - 1) // chunks[0] - rows.start // chunks[0] + 1
                decoded.append(touched * chunks[0] * values.shape[1])
            return values

    decoded = []
    zarr.create_array(tmp_path, data=VALUES, chunks=chunks)
    with dask.config.set(num_workers=2):
        read(Counting(str(tmp_path), VALUES.shape, VALUES.dtype), ThreadRunner())
    assert VALUES.size <= sum(decoded) <= 1.5 * VALUES.size


def test_a_reduction_over_all_rows_is_not_repeated_by_each_task():
    def make(block_id):
        made[block_id] += 1
        return VALUES[4 * block_id[0] :][:4]

    made = Counter()
    lazy = da.map_blocks(make, chunks=((4,) * 125, (3,)), meta=VALUES[:0])
    np.testing.assert_allclose(read(lazy - lazy.mean(0), ThreadRunner()), VALUES - VALUES.mean(0))
    assert set(made.values()) == {2}


def test_blocks_of_any_heights_are_cut_into_the_spans():
    values = np.arange(60.0).reshape(20, 3)
    stripes = [range(0, 0), range(0, 7), range(7, 7), range(7, 8), range(8, 20), range(20, 20)]
    blocks = Blocks.of(values[rows.start : rows.stop] for rows in stripes)
    matrix = open_matrix(BlockedArray(values.shape, values.dtype, stripes, blocks), "unlabeled")
    runner = ThreadRunner()
    found = runner.gather("Reading", split(matrix, spans_of(20, 6), runner))
    assert [len(block) for block in found] == [6, 6, 6, 2]
    assert np.array_equal(np.concatenate(found), values)


@pytest.mark.parametrize("dropped", [[], [0], [3, 4, 5, 6, 7, 8, 19], list(range(20))])
@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array, da.from_array])
def test_rows_are_left_out_of_any_array(kind, dropped):
    values, runner = np.arange(60.0).reshape(20, 3) % 7, ThreadRunner()
    with dask.config.set({"scalable-pot.block-rows": 4}):
        rest = without_rows(kind(values), np.array(dropped, int), runner)
        numbers = without_rows(row_numbers(20), np.array(dropped, int), runner)
        found, kept = (gather_rows(array, "Reading", runner) for array in (rest, numbers))
    assert kept.tolist() == [row for row in range(20) if row not in dropped]
    assert np.array_equal(dense(found), values[kept])
    assert rest.nnz == (np.count_nonzero(values[kept]) if kind is scipy.sparse.csr_array else None)
