"""Rows that people have reviewed: finding them by their ids, and taking them out of a table."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scalable_pot._data.blocking import block_rows, row_numbers, spans_of, split, without_rows
from scalable_pot._data.matrices import Matrix, cells_per_row, stack
from scalable_pot._data.rows import check_values, identify
from scalable_pot._data.tables import Table, locate, read_verdicts
from scalable_pot._data.tables.ids import warn_of_unknown
from scalable_pot._errors import InputError, log
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.checkpoint import digest
from scalable_pot._execute.runner import Runner
from scalable_pot._learning.verdicts import VerdictCounts
from scalable_pot._types import Array, Ints


@dataclass(frozen=True)
class Review:
    rows: Ints  # of the table
    known: Ints  # known positives that have a verdict, and so are no longer among the original ones
    values: Any  # the features of both, unscaled
    outcomes: Array  # 1 for confirmed, 0 for rejected and -1 for none
    ids: Array
    unknown: int  # ids that no row has

    @property
    def counts(self) -> VerdictCounts:
        return VerdictCounts(*(int(np.sum(self.outcomes == outcome)) for outcome in (1, 0, -1)))

    @property
    def fingerprint(self) -> str:
        return digest(
            self.rows, self.known, self.outcomes, self.values.size and identify(self.values)
        )


def find_reviewed(
    source: Any,
    table: Table,
    positives: Any,
    positive_ids: Array | None,
    convert: Callable[[Any], Any],
    runner: Runner,
) -> Review:
    """`convert` gives rows of the table the form that `positives` has, dense or sparse."""
    verdicts = read_verdicts(source, table, runner)
    rows, which, unknown = locate(table.ids, verdicts.ids, runner, rows=table.features.shape[0])
    values = check_values(_take(table.features, rows, convert, runner), "a reviewed row")

    known: Ints = np.empty(0, np.int64)
    if unknown and positive_ids is not None:
        # Confirmed rows are often added to the known positives too. A model picked them, so they
        # would flatter its recall there.
        others = np.setdiff1d(np.arange(len(verdicts.ids)), which)
        known, places, still_unknown = locate(
            positive_ids, verdicts.ids[others], runner, rows=len(positive_ids)
        )
        unknown = [*filter(set(still_unknown).__contains__, unknown)]
        is_moved = _leave_the_known(verdicts.outcomes[others[places]], len(positive_ids))
        known, which = known[is_moved], np.concatenate([which, others[places][is_moved]])
        if len(known):
            log.warning("%d known positives have a verdict, and count as reviewed rows", len(known))
            values = stack([values, positives[known]])
    if unknown:
        warn_of_unknown(unknown, len(verdicts.ids), "reviewed ids")
    return Review(rows, known, values, verdicts.outcomes[which], verdicts.ids[which], len(unknown))


def _take(matrix: Matrix, rows: Ints, convert: Callable[[Any], Any], runner: Runner) -> Any:
    """Only the blocks that have one of these rows are read."""
    size = block_rows(n := matrix.shape[0], cells_per_row(matrix))
    blocks = np.unique(rows // size).tolist() or [0]
    offsets = Blocks.of(rows[rows // size == block] % size for block in blocks)
    values = split(matrix, spans_of(n, size), runner).pick(blocks).map(convert)
    return stack(runner.gather("Reading reviewed rows", values.map(operator.getitem, offsets)))


def _leave_the_known(outcomes: Array, known: int) -> Array:
    if np.sum(outcomes == 0) == known:
        raise InputError("the verdicts reject every known positive")
    # Verdicts on all of them are a record of every outcome, and not of a model's picks.
    return outcomes == 0 if np.sum(outcomes >= 0) == known else outcomes >= 0


def leave_out(table: Table, rows: Ints, runner: Runner) -> Table:
    """The other rows, which keep their ids or, where they have none, their numbers."""
    if not len(rows):
        return table
    if len(rows) == (length := table.features.shape[0]):
        raise InputError(f"all {length:,} rows are reviewed or known, so none is left to label")
    ids = row_numbers(length) if table.ids is None else table.ids
    return replace(
        table,
        features=without_rows(table.features, rows, runner),
        ids=without_rows(ids, rows, runner),
        origin=table.origin and table.origin.without(rows),
    )
