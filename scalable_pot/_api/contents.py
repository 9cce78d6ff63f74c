"""The contents of a result, in memory or in a store, and how the workers deliver them."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import dask.array as da
import numpy as np

from scalable_pot._api.job import Job
from scalable_pot._execute.blocks import Blocks
from scalable_pot._stores import result_store as store
from scalable_pot._stores.locations import absolute
from scalable_pot._stores.output import build_of, read_attributes, unchanged
from scalable_pot._types import Array

Chunks = Mapping[str, Array]  # one block's part of each array; `plan/...` vary in length
Fields = Mapping[str, Any]  # small arrays and JSON values, by path


class Contents(Protocol):
    @property
    def location(self) -> str | None: ...

    def fields(self, prefix: str) -> dict[str, Any]:
        """The small values whose path starts with `prefix`, without it."""

    def per_row(self, name: str) -> Array | da.Array: ...

    def plan_entries(self, name: str) -> Array: ...


@dataclass(frozen=True)
class HeldContents:
    arrays: Chunks
    small: Fields
    location: None = None

    def fields(self, prefix: str) -> dict[str, Any]:
        return {k.removeprefix(prefix): v for k, v in self.small.items() if k.startswith(prefix)}

    def per_row(self, name: str) -> Array:
        return self.arrays[name]

    def plan_entries(self, name: str) -> Array:
        return self.arrays[f"plan/{name}"]


@dataclass(frozen=True)
class StoredContents:
    location: str
    attributes: Mapping[str, Any]

    @staticmethod
    def open(path: Any) -> "StoredContents":
        url = absolute(path)
        attributes = read_attributes(url, store.FORMAT)
        store.verify(url, attributes["stored_bytes"])
        return StoredContents(url, attributes)

    def fields(self, prefix: str) -> dict[str, Any]:
        found = {k: v for k, v in self.attributes["values"].items() if k.startswith(prefix)}
        for name in self.attributes["arrays"]:
            if name.startswith(prefix):
                with self._unchanged():
                    found[name] = store.read_small(self.location, name)
        return {name.removeprefix(prefix): value for name, value in found.items()}

    def per_row(self, name: str) -> da.Array:
        return store.RowValues.open(self.location, name, self.attributes).lazy()

    def plan_entries(self, name: str) -> Array:
        with self._unchanged():
            store.verify(self.location, self.attributes["stored_bytes"])
            padded = store.read_small(self.location, f"plan/{name}")
        return np.asarray(padded[padded >= 0])

    def _unchanged(self) -> AbstractContextManager[None]:
        return unchanged(self.location, build_of(self.attributes))


def deliver(chunks: Blocks[Chunks], spans: Sequence[range], fields: Fields, job: Job) -> Contents:
    """Bring the result to the caller or, with `out`, have the workers write it."""
    runner = job.runner
    if job.out is None:
        parts = runner.gather("Collecting", chunks)
        arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return HeldContents(arrays, fields)

    url, rows = job.building, len(spans[0])
    store.start_store(url)
    targets = {}
    for name, (dtype, longest) in runner.fold("Sizing", chunks.map(_outline), _widest).items():
        if name.startswith("plan/"):
            shape = len(spans), max(longest, 1)
            targets[name] = store.create_array(url, name, shape, (1, longest), dtype)
        else:
            targets[name] = store.create_array(url, name, (spans[-1].stop,), (rows,), dtype)
    runner.persist(
        "Writing", Blocks.of(range(len(spans))).map(_write, runner.share(targets), chunks)
    )
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    store.write_small(url, arrays)
    job.finish(
        {
            "format": store.FORMAT,
            "format_version": store.FORMAT_VERSION,
            "values": {name: value for name, value in fields.items() if name not in arrays},
            "arrays": list(arrays),
            "stored_bytes": store.measure(url),
        }
    )
    return StoredContents.open(job.out)


_Outline = dict[str, tuple[np.dtype[Any], int]]


def _outline(chunks: Chunks) -> _Outline:
    return {name: (values.dtype, len(values)) for name, values in chunks.items()}


def _widest(one: _Outline, other: _Outline) -> _Outline:
    return {name: max(one[name], other[name], key=lambda kind: kind[1]) for name in one}


def _write(index: int, targets: Mapping[str, Any], chunks: Chunks) -> None:
    store.write_chunks(targets, index, chunks)
