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

from scalable_pot._data.matrices import stack
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.chunks import Chunks, graph_of
from scalable_pot._execute.program import new_keys
from scalable_pot._execute.runner import MESSAGE_BYTES, Runner
from scalable_pot._stores.arrays import StoredMatrix
from scalable_pot._types import Array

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


def split(array: Any, spans: Sequence[range], runner: Runner) -> Blocks[Array]:
    """Any array, along its rows. Workers read it themselves unless it is in this process."""
    if isinstance(array, StoredMatrix):
        return _split_stored(array, spans, runner)
    if isinstance(array, da.Array):
        return _split_lazy(array, spans, runner)
    n, size = spans[-1].stop, len(spans[0])
    if runner.is_remote:
        size = min(size, _power_of_two(n * MESSAGE_BYTES // max(bytes_of(array), 1)))
    stripes = spans_of(n, size)
    return _recut(runner.spread([array[_slice(rows)] for rows in stripes]), stripes, spans)


def bytes_of(array: Any) -> int:
    if scipy.sparse.issparse(array):
        return int(array.data.nbytes + array.indices.nbytes + array.indptr.nbytes)
    return int(math.prod(array.shape) * array.dtype.itemsize)


def _split_stored(matrix: StoredMatrix, spans: Sequence[range], runner: Runner) -> Blocks[Array]:
    (n, width), size, chunks = matrix.shape, len(spans[0]), matrix.chunks or (1, 1)
    if _is_coarse(matrix, chunks[0], size):
        lazy = da.from_array(matrix, chunks, name=False, meta=np.empty((0, 0), matrix.dtype))
        return _read_once(lazy, spans, runner)
    stripes = spans
    if 4 * chunks[0] > size and size % chunks[0]:  # blocks would decode much of it twice
        rows = chunks[0] * max(size // chunks[0], 1)
        stripes = spans_of(n, min(rows, max(max(_READ_CELLS, math.prod(chunks)) // width, size)))
    return _recut(Blocks.of(map(_slice, stripes)).map(matrix.__getitem__), stripes, spans)


def _split_lazy(array: da.Array, spans: Sequence[range], runner: Runner) -> Blocks[Array]:
    if _is_coarse(array, int(array.chunksize[0]), len(spans[0])):
        return _read_once(array, spans, runner)
    if array.chunksize[0] * math.prod(array.shape[1:]) > _READ_CELLS and array.numblocks[1:] > (1,):
        array = array.rechunk({0: len(spans[0])})  # all its columns together would be too large
    whole_rows = array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
    stripes = [range(*ends) for ends in pairwise(np.cumsum([0, *whole_rows.chunks[0]]).tolist())]
    return _recut(Chunks(whole_rows), stripes, spans)


def _is_coarse(array: Any, chunk_rows: int, size: int) -> bool:
    """Whether every task of every pass would decode the same few chunks."""
    n = array.shape[0]
    is_tall = min(chunk_rows, n) > max(2 * size, n // _FEW_CHUNKS)
    return bool(is_tall and bytes_of(array) <= _HELD_BYTES)


def _read_once(array: da.Array, spans: Sequence[range], runner: Runner) -> Blocks[Array]:
    """Decode each chunk once, and hold the blocks in the workers' memory."""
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
