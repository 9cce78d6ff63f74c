"""From whatever the user passes to surveyed rows, positives in memory and a fitted scaling."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse

from scalable_pot._api.job import Job
from scalable_pot._data import tables
from scalable_pot._data.limits import check_limits
from scalable_pot._data.matrices import Matrix, cells_per_row, dense, open_matrix, sparse, stack
from scalable_pot._data.rows import (
    BLOCK_CELLS,
    Rows,
    block_rows,
    check_values,
    identify,
    spans_of,
    split,
    survey,
)
from scalable_pot._data.scaling import Moments, Scaling, linear_scaling, rank_scaling
from scalable_pot._data.tables import Columns, Layout, Table
from scalable_pot._errors import InputError
from scalable_pot._execute.checkpoint import digest
from scalable_pot._stores.arrays import StoredMatrix
from scalable_pot._types import Array

_RANK_SAMPLE_ROWS = 2**15


@dataclass(frozen=True)
class Inputs:
    rows: Rows
    positives: Array | None  # None where the rows are rows of costs
    layout: Layout
    ids: Array | da.Array | None = None
    id_name: str = "row"
    ids_fingerprint: str | None = None

    @property
    def identity(self) -> dict[str, Any]:
        positives = None if self.positives is None else identify(self.positives)
        ids = self.ids_fingerprint
        identity = {"unlabeled": self.rows.fingerprint, "positives": positives, "ids": ids}
        return {**identity, "sparse": True} if self.rows.is_sparse else identity


def read_inputs(
    unlabeled: Any,
    positives: Any,
    job: Job,
    *,
    columns: Columns | None,
    scale: str | None,
    seed: int,
    shared_features: bool = True,
    large_reserve: bool = False,
    takes_sparse: bool = False,
) -> Inputs:
    table, known = _read_pair(unlabeled, positives, columns or Columns(), job, shared_features)
    matrix, known = open_matrix(table.features, "unlabeled"), open_matrix(known, "positives")
    (m, width), unlabeled_width = known.shape, matrix.shape[1]
    if shared_features and width != unlabeled_width:
        raise InputError(
            f"unlabeled has {unlabeled_width} columns and positives has {width}; they must match, "
            'unless the method is "gromov"'
        )
    is_sparse = takes_sparse and scipy.sparse.issparse(matrix) and not job.awaits_dense_input()
    check_limits(positives=m, columns=max(width, unlabeled_width), is_sparse=is_sparse)
    cells = m * (cells_per_row(known) if is_sparse else width)
    check_workers(job, matrix, known, positives=m, positive_cells=cells, is_sparse=is_sparse)
    known = check_values(_in_memory(known, job, sparse if is_sparse else dense), "positives")
    rows = survey(
        job.within_reach(matrix, "unlabeled"),
        "unlabeled",
        job.runner,
        seed=seed,
        ids=table.ids,
        fingerprints=job.out is not None,
        moments=scale in ("minmax", "standard"),
        large_reserve=large_reserve,
        keep_sparse=is_sparse,
    )
    ids_fingerprint = identify_ids(table, rows, job)
    return Inputs(rows, known, table.layout, table.ids, table.id_name, ids_fingerprint)


def identify_ids(table: Table, rows: Rows, job: Job) -> str | None:
    """So that a store with yesterday's ids is not taken for today's, where features are equal."""
    return rows.ids_fingerprint and digest(table.id_name, rows.ids_fingerprint)


def check_workers(
    job: Job,
    matrix: Matrix,
    *others: Matrix,
    positives: int,
    positive_cells: int,
    is_sparse: bool = False,
) -> None:
    n, cells = matrix.shape[0], cells_per_row(matrix) if is_sparse else matrix.shape[1]
    tile_bytes = 1024 * positives  # each thread scans with its own
    job.check_workers(
        visible=[each.location for each in (matrix, *others) if isinstance(each, StoredMatrix)],
        block_bytes=8 * min(n, block_rows(n, cells)) * cells + tile_bytes,
        shared_bytes=12 * positive_cells,  # in two precisions
    )


def fit_scaling(kind: str | None, rows: Rows | None, positives: Array | None, job: Job) -> Scaling:
    """One scaling for the unlabeled rows and the positives together, or for either alone."""
    if kind is None:
        return Scaling()
    if kind == "rank":
        parts = [] if positives is None else [positives]
        if rows is not None:
            size = min(_RANK_SAMPLE_ROWS, max(BLOCK_CELLS // rows.width, 256))
            parts.append(rows.sample(size, job.runner).values)
        return rank_scaling(np.concatenate(parts))
    moments = None if rows is None else rows.moments
    if positives is not None:
        moments = moments.merge(Moments.of(positives)) if moments else Moments.of(positives)
    assert moments is not None
    return linear_scaling(kind, moments)


def as_table(source: Any, columns: Columns, job: Job, **matching: Any) -> Table:
    """A table through its reader, or an array as it is."""
    if tables.is_table(source):
        compute = job.runner.compute
        return tables.read_table(source, columns, workdir=job.workdir, compute=compute, **matching)
    return Table(source, None, None, "row", None)


def _read_pair(
    unlabeled: Any, positives: Any, columns: Columns, job: Job, shared_features: bool
) -> tuple[Table, Any]:
    if columns != Columns() and not tables.is_table(unlabeled):
        raise InputError("column settings apply to tables, and unlabeled is an array")
    compute = job.runner.compute
    if (positives is None) != (columns.label_column is not None):
        raise InputError("give either the known positives or a label column that marks them")
    if positives is None:
        return tables.read_marked_table(unlabeled, columns, workdir=job.workdir, compute=compute)
    theirs = columns
    if not shared_features and tables.is_table(unlabeled) and tables.is_table(positives):
        columns, theirs = tables.split_columns(columns, [unlabeled, positives], compute=compute)
    table = as_table(unlabeled, columns, job)
    like = table.layout if shared_features else None
    return table, as_table(positives, theirs, job, like=like, ids_optional=True).features


def _in_memory(matrix: Matrix, job: Job, convert: Callable[[Any], Array]) -> Array:
    if not isinstance(matrix, da.Array):
        return convert(matrix[:])
    blocks = split(matrix, spans_of(len(matrix), block_rows(*matrix.shape)), job.runner)
    return convert(stack(job.runner.gather("Reading positives", blocks.map(convert))))
