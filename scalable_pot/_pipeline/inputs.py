"""From whatever the user passes to surveyed rows, positives in memory and a fitted scaling."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse

from scalable_pot._data import tables
from scalable_pot._data.blocking import block_rows, spans_of, split
from scalable_pot._data.limits import MAX_COLUMNS, check_limits
from scalable_pot._data.matrices import Matrix, cells_per_row, dense, open_matrix, sparse, stack
from scalable_pot._data.rows import Rows, check_values, identify, survey
from scalable_pot._data.scaling import Scaling
from scalable_pot._data.tables import Columns, Layout, Table
from scalable_pot._errors import InputError
from scalable_pot._execute.checkpoint import digest
from scalable_pot._execute.progress import log
from scalable_pot._job import Job
from scalable_pot._pipeline import scalings
from scalable_pot._stores.arrays import StoredMatrix
from scalable_pot._types import Array


@dataclass(frozen=True)
class Inputs:
    rows: Rows
    positives: Array | None  # None where the rows are rows of costs
    layout: Layout
    ids: Array | da.Array | None = None
    id_name: str = "row"
    ids_fingerprint: str | None = None
    positive_ids: Array | None = None
    scaling: Scaling = field(default_factory=Scaling)
    positive_scaling: Scaling = field(default_factory=Scaling)  # the same, if features are shared

    @property
    def scale(self) -> str | None:
        """The scale that is really used, which for a mixed table is "auto" by default."""
        return self.scaling.kind

    @property
    def identity(self) -> dict[str, Any]:
        layout = self.layout.fields()
        known_ids = None if self.positive_ids is None else self.positive_ids.tolist()
        identity = {
            "unlabeled": self.rows.fingerprint,
            "positives": None if self.positives is None else identify(self.positives),
            "ids": self.ids_fingerprint,
            "positive_ids": _digest_json(known_ids),
            "columns": layout["names"],
            "encoding": _digest_json(layout["encodings"] or None),
        }
        return {**identity, "sparse": True} if self.rows.is_sparse else identity


def read_inputs(
    unlabeled: Any,
    positives: Any,
    job: Job,
    *,
    columns: Columns | None,
    scale: str | None,
    seed: int,
    metric: str | None = None,
    shared_features: bool = True,
    large_reserve: bool = False,
    takes_sparse: bool = False,
) -> Inputs:
    runner = job.runner
    table, marked = tables.read_pair(
        unlabeled,
        positives,
        columns or Columns(),
        shared_features=shared_features,
        workdir=job.workdir,
        compute=runner.compute,
    )
    for line in table.layout.describe():
        log.info("%s", line)
    if scale is None and (table.layout.is_mixed or marked.layout.is_mixed):
        scale = "auto"

    matrix = open_matrix(table.features, "unlabeled")
    known = open_matrix(marked.features, "positives")
    is_sparse = takes_sparse and _stays_sparse(matrix, scale, metric, job)
    _check_sizes(matrix, known, job, shared_features=shared_features, is_sparse=is_sparse)
    known = check_values(_in_memory(known, job, sparse if is_sparse else dense), "positives")
    rows = survey(
        job.within_reach(matrix, "unlabeled"),
        "unlabeled",
        runner,
        seed=seed,
        ids=table.ids,
        fingerprints=job.out is not None,
        moments=scale in scalings.NEED_MOMENTS and not is_sparse,
        large_reserve=large_reserve,
        keep_sparse=is_sparse,
    )

    if is_sparse:
        ours = theirs = scalings.fit_sparse_scaling(scale, sparse(matrix), known)
    elif shared_features:
        ours = theirs = scalings.fit_scaling(scale, rows, known, table.layout, runner)
    else:
        ours = scalings.fit_scaling(scale, rows, None, table.layout, runner)
        theirs = scalings.fit_scaling(scale, None, known, marked.layout, runner)
    if scale is None and table.features is not unlabeled:
        scalings.warn_of_drowning(rows, table.layout, runner)
    # So that a store with yesterday's ids is not taken for today's, where features are equal.
    ids_fingerprint = rows.ids_fingerprint and digest(table.id_name, rows.ids_fingerprint)
    return Inputs(
        rows=rows,
        positives=known,
        layout=table.layout,
        ids=table.ids,
        id_name=table.id_name,
        ids_fingerprint=ids_fingerprint,
        positive_ids=None if marked.ids is None else np.asarray(marked.ids),
        scaling=ours,
        positive_scaling=theirs,
    )


def as_table(source: Any, columns: Columns, job: Job, **matching: Any) -> Table:
    """A table through its reader, or an array as it is."""
    if tables.is_table(source):
        compute = job.runner.compute
        return tables.read_table(source, columns, workdir=job.workdir, compute=compute, **matching)
    return Table(source, Layout(None))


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


def _stays_sparse(matrix: Matrix, scale: str | None, metric: str | None, job: Job) -> bool:
    if not scipy.sparse.issparse(matrix):
        return False
    if matrix.shape[1] <= min(cells_per_row(matrix), MAX_COLUMNS):  # dense rows take no more memory
        return False
    if not (keeps_zeros := scalings.keeps_zeros(scale, metric)) and matrix.shape[1] > MAX_COLUMNS:
        cause = "" if scale == "rank" else " under the cosine metric"
        raise InputError(
            f'scale="{scale}"{cause} makes sparse features dense, for which the limit is '
            f'{MAX_COLUMNS:,} columns and not {matrix.shape[1]:,}; use scale="auto" or none'
        )
    return keeps_zeros


def _check_sizes(
    matrix: Matrix, known: Matrix, job: Job, *, shared_features: bool, is_sparse: bool
) -> None:
    (m, width), unlabeled_width = known.shape, matrix.shape[1]
    if shared_features and width != unlabeled_width:
        raise InputError(
            f"unlabeled has {unlabeled_width} columns and positives has {width}; they must match, "
            'unless the method is "gromov"'
        )
    check_limits(positives=m, columns=max(width, unlabeled_width), is_sparse=is_sparse)
    cells = m * (cells_per_row(known) if is_sparse else width)
    check_workers(job, matrix, known, positives=m, positive_cells=cells, is_sparse=is_sparse)


def _digest_json(value: object) -> str | None:
    return None if value is None else digest(json.dumps(value).encode())


def _in_memory(matrix: Matrix, job: Job, convert: Callable[[Any], Array]) -> Array:
    if not isinstance(matrix, da.Array):
        return convert(matrix[:])
    blocks = split(matrix, spans_of(len(matrix), block_rows(*matrix.shape)), job.runner)
    return convert(stack(job.runner.gather("Reading positives", blocks.map(convert))))
