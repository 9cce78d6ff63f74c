"""Any array as row blocks, with reads that are planned around the array's own chunks."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import dask.array as da
import dask.config
import numpy as np
import scipy.sparse
from dask.task_spec import Task, TaskRef

from scalable_pot._data.matrices import BlockedArray, cells_per_row, is_sparse, stack
from scalable_pot._execute.blocks import Blocks, new_keys
from scalable_pot._execute.chunks import Chunks, graph_of
from scalable_pot._execute.runner import MESSAGE_BYTES, Runner
from scalable_pot._stores.arrays import StoredMatrix, as_dask
from scalable_pot._types import Array, Ints

BLOCK_CELLS = 2**22
_SMALL_ROWS = 2**15
_READ_CELLS = 2**25  # at once, unless a single chunk is larger
_FEW_CHUNKS = 16  # down the rows: too few to give each task its own
_HELD_BYTES = 2**31


def block_rows(n: int, width: int) -> int:
    """Depends on the shape alone, so that answers do not depend on workers or input chunks."""
    if chosen := dask.config.get("scalable-pot.block-rows", None):
        return int(chosen)
    rows = min(BLOCK_CELLS // width, max(n // 8, _SMALL_ROWS), 2**18)
    return _power_of_two(rows)  # as chunks often are


def spans_of(n: int, size: int) -> list[range]:
    return [range(first, min(first + size, n)) for first in range(0, n, size)]


def split(
    array: Any, spans: Sequence[range], runner: Runner, most_held: int = _HELD_BYTES
) -> Blocks[Array]:
    """Any array, along its rows. Workers read it themselves unless it is in this process.

    An array of a few tall chunks is decoded once and held, if it has at most `most_held` bytes.
    """
    if isinstance(array, BlockedArray):
        return _recut(array.blocks, array.stripes, spans)
    if _has_tall_chunks(array, len(spans[0])) and bytes_of(array) <= most_held:
        return _read_once(array, spans, runner)
    if isinstance(array, StoredMatrix):
        return _split_stored(array, spans, runner)
    if isinstance(array, da.Array):
        return _split_lazy(array, spans, runner)
    n, size = spans[-1].stop, len(spans[0])
    if runner.is_remote:
        size = min(size, _power_of_two(n * MESSAGE_BYTES // max(bytes_of(array), 1)))
    stripes = spans_of(n, size)
    return _recut(runner.spread([array[_slice(rows)] for rows in stripes]), stripes, spans)


def gather_rows(array: Any, stage: str, runner: Runner) -> Any:
    """Any array, whole, on the coordinator. Only for one that is known to be small."""
    if not isinstance(array, da.Array | BlockedArray):
        return array[:]
    if not len(array):
        return np.empty(array.shape, array.dtype)
    return stack(runner.gather(stage, split(array, _usual_spans(array), runner)))


def row_numbers(n: int) -> BlockedArray:
    """0, 1, ..., n - 1, as the ids of rows that have none."""
    spans = spans_of(n, block_rows(n, 1))
    return BlockedArray((n,), np.dtype(np.int64), spans, Blocks.of(spans).map(_numbers))


def without_rows(array: Any, positions: Ints, runner: Runner) -> BlockedArray:
    """Any array less the rows at these ascending, distinct positions. Each pass drops them anew."""
    spans = _usual_spans(array)
    ends = np.array([0, *(span.stop for span in spans)])
    dropped_before = positions.searchsorted(ends)
    offsets = (
        (positions[first:last] - span.start).astype(np.int32)
        for span, (first, last) in zip(spans, pairwise(dropped_before), strict=True)
    )
    return BlockedArray(
        shape=(array.shape[0] - len(positions), *array.shape[1:]),
        dtype=array.dtype,
        stripes=[range(*pair) for pair in pairwise((ends - dropped_before).tolist())],
        blocks=split(array, spans, runner).map(_without, Blocks.of(offsets)),
        nnz=array.nnz - array[positions].nnz if is_sparse(array) else None,
    )


def bytes_of(array: Any) -> int:
    if isinstance(array, BlockedArray) and array.nnz is not None:
        return array.nnz * (array.dtype.itemsize + 4)
    if scipy.sparse.issparse(array):
        return int(array.data.nbytes + array.indices.nbytes + array.indptr.nbytes)
    return int(math.prod(array.shape) * array.dtype.itemsize)


def _usual_spans(array: Any) -> list[range]:
    n = array.shape[0]
    return spans_of(n, block_rows(n, cells_per_row(array) if len(array.shape) == 2 else 1))


def _numbers(span: range) -> Ints:
    return np.arange(span.start, span.stop, dtype=np.int64)


def _without(block: Any, offsets: Array) -> Any:
    if not len(offsets):
        return block
    if scipy.sparse.issparse(block):  # a Dask array's chunks may be of a format without rows
        block = block.tocsr()
    return block[np.delete(np.arange(block.shape[0]), offsets)]


def _split_stored(matrix: StoredMatrix, spans: Sequence[range], runner: Runner) -> Blocks[Array]:
    (n, width), size, chunks = matrix.shape, len(spans[0]), matrix.chunks or (1, 1)
    stripes = spans
    if 4 * chunks[0] > size and size % chunks[0]:  # blocks would decode much of it twice
        rows = chunks[0] * max(size // chunks[0], 1)
        stripes = spans_of(n, min(rows, max(max(_READ_CELLS, math.prod(chunks)) // width, size)))
    return _recut(Blocks.of(map(_slice, stripes)).map(matrix.__getitem__), stripes, spans)


def _split_lazy(array: da.Array, spans: Sequence[range], runner: Runner) -> Blocks[Array]:
    if array.chunksize[0] * math.prod(array.shape[1:]) > _READ_CELLS and array.numblocks[1:] > (1,):
        array = array.rechunk({0: len(spans[0])})  # all its columns together would be too large
    whole_rows = array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
    stripes = [range(*ends) for ends in pairwise(np.cumsum([0, *whole_rows.chunks[0]]).tolist())]
    return _recut(Chunks(whole_rows), stripes, spans)


def _has_tall_chunks(array: Any, size: int) -> bool:
    """Whether every task of every pass would decode the same few chunks."""
    if not isinstance(array, StoredMatrix | da.Array) or array.chunks is None:
        return False
    n, height = array.shape[0], np.max(array.chunks[0])
    return bool(min(height, n) > max(2 * size, n // _FEW_CHUNKS))


def _read_once(array: Any, spans: Sequence[range], runner: Runner) -> Blocks[Array]:
    """Decode each chunk once, and hold the blocks in the workers' memory."""
    array = array if isinstance(array, da.Array) else as_dask(array, array.chunks)
    runs = runner.runs(len(spans))
    heights = tuple(spans[run[-1]].stop - spans[run[0]].start for run in runs)
    array = array.rechunk((heights, *array.shape[1:]), method="tasks")
    graph, keys = graph_of(array), new_keys("split", len(runs))
    for index, key in enumerate(keys):
        chunk = TaskRef((array.name, index, *(0,) * (array.ndim - 1)))
        graph[key] = Task(key, _blocks_of, chunk, len(spans[0]))
    return runner.hold("Decoding", graph, keys, runs)


def _blocks_of(values: Any, size: int) -> list[Array]:
    return [values[_slice(rows)].copy() for rows in spans_of(values.shape[0], size)]


def _recut(values: Blocks[Any], stripes: Sequence[range], spans: Sequence[range]) -> Blocks[Array]:
    """From the rows in `stripes` to the rows in `spans`. A task reads each stripe once."""
    if list(stripes) == list(spans):
        return values
    stops = np.array([stripe.stop for stripe in stripes])
    firsts = stops.searchsorted([span.start for span in spans], "right").tolist()
    lasts = stops.searchsorted([span.stop for span in spans], "left").tolist()
    groups = [range(first, last + 1) for first, last in zip(firsts, lasts, strict=True)]
    ends = (
        (span.start - stripes[group[0]].start, span.stop - stripes[group[-1]].start)
        for span, group in zip(spans, groups, strict=True)
    )
    return values.regrouped(groups).map(_cut, Blocks.of(ends))


def _cut(stripes: list[Any], ends: tuple[int, int]) -> Any:
    """From a row of the first stripe up to one of the last."""
    stripes[-1] = stripes[-1][: ends[1]]
    stripes[0] = stripes[0][ends[0] :]
    return stack(stripes)


def _slice(rows: range) -> slice:
    return slice(rows.start, rows.stop)


def _power_of_two(most: int) -> int:
    return 1 << max(most, 1).bit_length() - 1
