"""Chooses the best rows, of all or of each group. Only those rows leave the workers."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scalable_pot._errors import InputError
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._numerics.hashing import lottery
from scalable_pot._solvers.labels import Cut, find_cut
from scalable_pot._types import Array, Floats, Ints

MAX_ROWS_PER_GROUPS = 1_000_000  # of all groups together, which the coordinator holds at once
_STAGE = "Choosing rows"


class Slab(NamedTuple):
    """Some rows of a result."""

    rows: Ints  # their numbers
    arrays: Mapping[str, Array]  # by their names in a store

    def take(self, places: Ints | slice) -> "Slab":
        return Slab(self.rows[places], {name: each[places] for name, each in self.arrays.items()})

    def positives(self) -> Ints:
        return np.flatnonzero(self.arrays["labels"] == 1)

    def keys(self) -> Floats:
        """What ranks the rows: the score and, among equal scores, the label. Always finite."""
        scores = self.arrays["scores"]
        is_positive = self.arrays["labels"] == 1
        return np.nan_to_num(np.where(is_positive, scores, np.nextafter(scores, -np.inf)))

    def best_first(self, seed: int) -> Ints:
        return np.lexsort([lottery(self.rows, seed), self.keys()])[::-1]

    @staticmethod
    def join(slabs: Sequence["Slab"]) -> "Slab":
        arrays = {name: np.concatenate([s.arrays[name] for s in slabs]) for name in slabs[0].arrays}
        return Slab(np.concatenate([slab.rows for slab in slabs]), arrays)


def best_overall(
    slabs: Blocks[Slab], spans: Sequence[range], count: int, at_once: int, seed: int, runner: Runner
) -> Iterator[Slab]:
    """The best `count` rows, best first, in runs of `at_once`. At least one run is given."""
    keys, upper = slabs.map(Slab.keys), Cut(math.inf, 0, seed)
    for first in range(0, max(count, 1), at_once):
        lower = find_cut(keys, spans, min(first + at_once, count), seed, runner)
        between = slabs.map(_between, keys, Blocks.of(spans), lower, upper)
        run = Slab.join(runner.gather(_STAGE, between))
        yield run.take(run.best_first(seed))
        upper = lower


def best_of_groups(
    slabs: Blocks[Slab],
    groups: Blocks[pa.ChunkedArray],
    count: int,
    only_positives: bool,
    seed: int,
    runner: Runner,
) -> Slab:
    """The best `count` rows for each value in `groups`, all together and best first."""
    leaders = slabs.map(_Leaders.of, groups, count, only_positives, seed)
    return runner.fold(_STAGE, leaders, partial(_Leaders.merge, count=count, seed=seed)).slab


def _between(slab: Slab, keys: Floats, span: range, lower: Cut, upper: Cut) -> Slab:
    return slab.take(np.flatnonzero(lower.labels(keys, span) > upper.labels(keys, span)))


class _Leaders(NamedTuple):
    slab: Slab
    groups: pa.Array  # of each row

    @staticmethod
    def of(
        slab: Slab, groups: pa.ChunkedArray, count: int, only_positives: bool, seed: int
    ) -> "_Leaders":
        if pa.types.is_nested(groups.type):
            raise InputError(f"per needs a column of single values, not one of {groups.type}")
        every = _Leaders(slab, groups.combine_chunks())
        return (every.take(slab.positives()) if only_positives else every).trimmed(count, seed)

    def merge(self, other: "_Leaders", count: int, seed: int) -> "_Leaders":
        groups = pa.concat_arrays([self.groups, other.groups])
        return _Leaders(Slab.join([self.slab, other.slab]), groups).trimmed(count, seed)

    def take(self, places: Ints) -> "_Leaders":
        return _Leaders(self.slab.take(places), self.groups.take(places))

    def trimmed(self, count: int, seed: int) -> "_Leaders":
        """The best `count` of each group, best first. Rows with a gap are a group too."""
        order = self.slab.best_first(seed)
        codes = self.groups.dictionary_encode(null_encoding="encode").indices.to_numpy()[order]
        by_group = np.argsort(codes, kind="stable")
        ranks = np.arange(len(codes)) - codes[by_group].searchsorted(codes[by_group])
        kept = order[np.sort(by_group[ranks < count])]
        if len(kept) > MAX_ROWS_PER_GROUPS:
            raise InputError(
                f"the top {count:,} of each group are more than {MAX_ROWS_PER_GROUPS:,} rows, "
                "which is the limit; choose a smaller top, or a column with fewer values"
            )
        return self.take(kept)
