"""The exported table, piece by piece: all rows in input order, or the best ones first."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._numerics.hashing import lottery
from scalable_pot._types import Array

T = TypeVar("T")
Step = Callable[[pa.Table, int], T]  # is given a piece and its number

# Each column of an export, and the array that it comes from.
COLUMNS = {"label": "labels", "score": "scores"}
EXTRA_COLUMNS = {"probability": "probabilities", "match": "match", "mass": "mass"}
SIGNATURE = {b"written_by": b"scalable-pot"}
ROWS_AT_ONCE = 4_000_000  # on the coordinator

_STAGE = "Exporting labels"
_TIE_STREAM = 2


@dataclass(frozen=True)
class Labelled:
    """The columns of an export, as arrays that a worker can slice."""

    columns: Mapping[str, Any]
    block_rows: int
    id_name: str = "row"
    ids: Any = None  # without them, rows are numbered from 0
    positive_ids: Array | None = None  # the same for the known positives, in `match`
    only_positives: bool = False

    @property
    def names(self) -> list[str]:
        return [self.id_name + "_id" * (self.id_name in self.columns), *self.columns]

    @property
    def starts(self) -> range:
        return range(0, self.columns["label"].shape[0], self.block_rows)

    def block(self, start: int) -> tuple[Array, pa.Table]:
        """The numbers of a block's exported rows, and their table."""
        span = slice(start, start + self.block_rows)
        values = {name: array[span] for name, array in self.columns.items()}
        rows = start + np.arange(len(values["label"]))
        wanted = values["label"] == 1
        if "match" in values:
            match = pa.array(values["match"], pa.int64(), mask=values["match"] < 0)
            ids = self.positive_ids
            values["match"] = match if ids is None else _id_column(ids).take(match)
        first = _id_column(rows if self.ids is None else self.ids[span])
        table = pa.table([first, *values.values()], self.names, metadata=SIGNATURE)
        return (rows[wanted], table.filter(wanted)) if self.only_positives else (rows, table)


def _id_column(ids: Array) -> pa.Array:
    if ids.dtype.kind in "iu":
        return pa.array(ids, pa.int64())
    return pa.array(ids.astype(object), pa.string())


@dataclass(frozen=True)
class AllRows:
    """A piece for each block. The steps run on the workers."""

    source: Labelled
    runner: Runner

    def __len__(self) -> int:
        return len(self.source.starts)

    def map(self, step: Step[T], *, gives_rows: bool) -> Iterator[T]:
        """Where the step gives back the rows, only a few pieces are fetched at a time."""
        source, starts = self.runner.share(self.source), self.source.starts
        at_once = max(ROWS_AT_ONCE // starts.step, 1) if gives_rows else len(starts)
        for first in range(0, len(starts), at_once):
            batch = Blocks.of(starts[first : first + at_once])
            yield from self.runner.gather(_STAGE, batch.map(_apply, source, step))


def _apply(start: int, source: Labelled, step: Step[T]) -> T:
    return step(source.block(start)[1], start // source.block_rows)


@dataclass(frozen=True)
class BestRows:
    """The `count` highest scores, best first. One pass finds each piece."""

    source: Labelled
    runner: Runner
    count: int
    seed: int

    def __len__(self) -> int:
        return len(self._sizes)

    @property
    def _sizes(self) -> list[int]:
        firsts = range(0, self.count, ROWS_AT_ONCE)
        return [min(self.count - first, ROWS_AT_ONCE) for first in firsts] or [0]

    def map(self, step: Step[T], *, gives_rows: bool) -> Iterator[T]:
        source, starts = self.runner.share(self.source), Blocks.of(self.source.starts)
        below = complex(np.inf, np.inf)
        for number, size in enumerate(self._sizes):
            candidates = starts.map(_best_of_block, source, self.seed, below, size)
            best = self.runner.fold(_STAGE, candidates, partial(_merge, size=size))
            below = best.keys.min(initial=below)
            yield step(best.table.take(np.argsort(best.keys)[::-1]), number)


class _Ranked(NamedTuple):
    # NumPy orders score + i (label + ticket) by score, then by label, and then by a seeded lottery.
    keys: Array
    table: pa.Table

    def take(self, rows: Array) -> "_Ranked":
        return _Ranked(self.keys[rows], self.table.take(rows))


def _best_of_block(start: int, source: Labelled, seed: int, below: complex, size: int) -> _Ranked:
    rows, table = source.block(start)
    labels, scores = (table[name].to_numpy() for name in COLUMNS)
    keys = scores + 1j * (labels + lottery(rows, seed, _TIE_STREAM))
    left = np.flatnonzero(keys < below)
    return _Ranked(keys, table).take(left[_highest(keys[left], size)])


def _merge(one: _Ranked, other: _Ranked, size: int) -> _Ranked:
    both = _Ranked(np.r_[one.keys, other.keys], pa.concat_tables([one.table, other.table]))
    return both if len(both.keys) <= size else both.take(_highest(both.keys, size))


def _highest(keys: Array, size: int) -> Array:
    return np.arange(len(keys)) if len(keys) <= size else np.argpartition(-keys, size)[:size]


Pieces = AllRows | BestRows
