"""How a result's arrays leave the workers: to the caller, or into a store. Either is one pass."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from scalable_pot._execute.blocks import Blocks
from scalable_pot._job import Job
from scalable_pot._results.columns import DTYPES, IDS
from scalable_pot._results.contents import (
    Contents,
    Fields,
    HeldContents,
    StoredContents,
    split_sparse,
)
from scalable_pot._stores import result_store as store
from scalable_pot._types import Array

T = TypeVar("T")
Chunks = Mapping[str, Array]  # one block's part of each array

PLAN_TYPES = {"plan/row": np.int64, "plan/column": np.int32, "plan/flow": np.float64}


class Outline(NamedTuple):
    """What a store must know of its arrays before any chunk is computed."""

    spans: Sequence[range]
    arrays: Sequence[str]  # the paths of those with a value per row, each declared in `ROW_COLUMNS`
    ids: Any  # the rows' ids, or None
    longest_plan: int | None = None  # the most entries in any block, if there is a plan

    def create(self, url: str) -> dict[str, Any]:
        store.start_store(url)
        rows, block = (self.spans[-1].stop,), (len(self.spans[0]),)
        dtypes = {path: DTYPES[path.rpartition("/")[2]] for path in self.arrays}
        dtypes |= {} if self.ids is None else {IDS: self.ids.dtype}
        arrays = {path: store.create_array(url, path, rows, block, dtypes[path]) for path in dtypes}
        if self.longest_plan is not None:
            line = max(self.longest_plan, 1)
            for name, dtype in PLAN_TYPES.items():
                shape = len(self.spans), line
                arrays[name] = store.create_array(url, name, shape, (1, line), dtype)
        return arrays


def deliver(
    chunks: Blocks[Chunks],
    outline: Outline,
    summaries: Blocks[T],
    combine: Callable[[T, T], T],
    job: Job,
) -> tuple[Chunks, T]:
    """Compute each chunk once, and fold `summaries` in the same pass.

    With `out` the workers write the chunks. Otherwise they are joined and returned.
    """
    if job.out is None:
        stage, collected = "Collecting", chunks.map(_collect)
    else:
        arrays = job.runner.share(outline.create(job.building))
        stage, collected = "Writing", chunks.map(_write, Blocks.of(range(len(chunks))), arrays)
    both = collected.map(_pair, summaries)
    parts, summary = job.runner.fold(stage, both, partial(_merge, combine))
    names = parts[0] if parts else ()
    return {name: np.concatenate([part[name] for part in parts]) for name in names}, summary


def finish(collected: Chunks, fields: Fields, job: Job) -> Contents:
    """Add the small values to what `deliver` has brought or written."""
    if job.out is None:
        return HeldContents(collected, fields)
    seal(store.FORMAT, fields, job)
    return StoredContents.open(job.out)


def seal(format: str, fields: Fields, job: Job) -> None:
    """Write the small values into the store that is being built, and put it in place."""
    fields = split_sparse(fields)
    arrays = {path: value for path, value in fields.items() if isinstance(value, np.ndarray)}
    store.write_small(job.building, arrays)
    job.finish(
        {
            "format": format,
            "format_version": store.FORMAT_VERSION,
            "values": {path: value for path, value in fields.items() if path not in arrays},
            "arrays": list(arrays),
            "stored_bytes": store.measure(job.building),
        }
    )


def _collect(chunks: Chunks) -> list[Chunks]:
    return [chunks]


def _write(chunks: Chunks, index: int, arrays: Mapping[str, Any]) -> list[Chunks]:
    store.write_chunks(arrays, index, chunks)
    return []


def _pair(collected: list[Chunks], summary: T) -> tuple[list[Chunks], T]:
    return collected, summary


def _merge(
    combine: Callable[[T, T], T], one: tuple[list[Chunks], T], other: tuple[list[Chunks], T]
) -> tuple[list[Chunks], T]:
    return one[0] + other[0], combine(one[1], other[1])
