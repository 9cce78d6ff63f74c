"""The exported table, piece by piece."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from scalable_pot._data.blocking import spans_of
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._types import Array

T = TypeVar("T")
Step = Callable[[pa.Table, int], T]  # is given a piece and its number

# Each column of an export, and the array that it comes from.
COLUMNS = {"label": "labels", "score": "scores"}
EXTRA_COLUMNS = {"probability": "probabilities", "match": "match", "mass": "mass"}
SIGNATURE = {b"written_by": b"scalable-pot"}
ROWS_AT_ONCE = 4_000_000  # on the coordinator
STAGE = "Exporting labels"


@dataclass(frozen=True)
class Labelled:
    """The columns of an export, as arrays that a worker can slice."""

    columns: Mapping[str, Any]
    block_rows: int
    id_name: str = "row"
    ids: Any = None  # without them, rows are numbered from 0
    positive_ids: Array | None = None  # the same for the known positives, in `match`

    @property
    def names(self) -> list[str]:
        return [self.id_name + "_id" * (self.id_name in self.columns), *self.columns]

    @property
    def spans(self) -> list[range]:
        return spans_of(self.columns["label"].shape[0], self.block_rows)

    def table(self, span: range) -> pa.Table:
        rows = slice(span.start, span.stop)
        values = {name: array[rows] for name, array in self.columns.items()}
        if "match" in values:
            match = pa.array(values["match"], pa.int64(), mask=values["match"] < 0)
            known = self.positive_ids
            values["match"] = match if known is None else _id_column(known).take(match)
        ids = np.arange(span.start, span.stop) if self.ids is None else self.ids[rows]
        return pa.table([_id_column(ids), *values.values()], self.names, metadata=SIGNATURE)


def _id_column(ids: Array) -> pa.Array:
    if ids.dtype.kind in "iu":
        return pa.array(ids, pa.int64())
    return pa.array(ids.astype(object), pa.string())


class Pieces(Protocol):
    @property
    def source(self) -> Labelled: ...

    def __len__(self) -> int: ...

    def map(self, step: Step[T], *, gives_rows: bool) -> Iterator[T]:
        """Where the step gives back the rows, only `ROWS_AT_ONCE` are fetched at a time."""


@dataclass(frozen=True)
class InInputOrder:
    """A piece for each block. The steps run on the workers."""

    source: Labelled
    runner: Runner
    only_positives: bool

    def __len__(self) -> int:
        return len(self.source.spans)

    def map(self, step: Step[T], *, gives_rows: bool) -> Iterator[T]:
        source, spans = self.runner.share(self.source), self.source.spans
        at_once = max(ROWS_AT_ONCE // len(spans[0]), 1) if gives_rows else len(spans)
        for first in range(0, len(spans), at_once):
            batch = Blocks.of(spans[first : first + at_once])
            yield from self.runner.gather(
                STAGE, batch.map(_apply, source, self.only_positives, step)
            )


def _apply(span: range, source: Labelled, only_positives: bool, step: Step[T]) -> T:
    table = source.table(span)
    if only_positives:
        table = table.filter(table["label"].to_numpy() == 1)
    return step(table, span.start // source.block_rows)
