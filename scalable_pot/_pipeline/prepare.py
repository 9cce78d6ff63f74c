"""The first step: from whatever the user passes to checked blocks of rows, and their scaling."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse

from scalable_pot._checks import warn_caller
from scalable_pot._costs import Costs, StoredCosts, point_costs, with_row_costs
from scalable_pot._data.array_origin import ArrayOrigin
from scalable_pot._data.blocking import block_rows, gather_rows
from scalable_pot._data.limits import MAX_COLUMNS, check_limits
from scalable_pot._data.matrices import Matrix, cells_per_row, dense, is_sparse, open_matrix, sparse
from scalable_pot._data.rows import Rows, check_values, identify, survey
from scalable_pot._data.scaling import Moments, Scaling
from scalable_pot._data.tables import Columns, Layout, Origin, Table, is_table, read_pair
from scalable_pot._errors import InputError, log
from scalable_pot._execute.checkpoint import digest
from scalable_pot._execute.runner import Runner
from scalable_pot._job import Job
from scalable_pot._learning.giveaways import giveaway_columns
from scalable_pot._learning.verdicts import VerdictCounts
from scalable_pot._pipeline.reviewed import Review, find_reviewed, leave_out
from scalable_pot._pipeline.scaling import NEED_MOMENTS, fit_scaling, keeps_zeros, needs_scaling
from scalable_pot._pipeline.settings import Settings
from scalable_pot._results.summary import input_names
from scalable_pot._solvers.problem import Features
from scalable_pot._solvers.registry import METHODS
from scalable_pot._stores.arrays import StoredMatrix
from scalable_pot._stores.cost_store import CostStore, recognise
from scalable_pot._types import Array

_HOW_READ = "is_literal", "century", "unit"


@dataclass(frozen=True)
class Inputs:
    """As the user gave them."""

    unlabeled: Any  # features or, in a run without a metric, costs
    positives: Any = None
    columns: Columns | None = None
    reviewed: Any = None


@dataclass(frozen=True)
class DataSet:
    """What the later steps know of the inputs. Only the positives are in this process."""

    rows: Rows
    table: Table  # what names the rows and their columns
    positives: Array | None = None  # None where the rows are rows of costs
    positive_ids: Array | None = None
    metric: str | None = None
    scaling: Scaling = field(default_factory=Scaling)
    positive_scaling: Scaling = field(default_factory=Scaling)  # the same, if features are shared
    is_scaled_unasked: bool = False  # since a column would drown the others
    dropped_columns: Sequence[str] = ()  # which give the known positives away
    reviewed: Review | None = None  # these rows are not among `rows`
    names: dict[str, str] = field(default_factory=dict)  # of the inputs, by role
    origin: Origin | ArrayOrigin | None = None  # the way back to the user's own columns
    has_row_costs: bool = False  # a row's last value is a cost of its own

    @property
    def verdicts(self) -> VerdictCounts:
        return self.reviewed.counts if self.reviewed else VerdictCounts()

    @property
    def is_scaled_table(self) -> bool:
        return self.table.origin is not None and self.scaling.kind is not None

    @cached_property
    def features(self) -> Features | None:
        if self.positives is None or self.metric is None:
            return None
        return Features(self.positive_scaling(self.positives), self.scaling, self.metric)

    @cached_property
    def costs(self) -> Costs:
        if self.positives is None or self.metric is None:
            return StoredCosts(self.rows.width)
        costs = point_costs(self.positives, self.metric, self.positive_scaling)
        return with_row_costs(costs) if self.has_row_costs else costs

    def with_row_costs(self, scaled: Rows) -> "DataSet":
        """For the same rows, scaled, and with their own costs as a last column."""
        assert self.features is not None
        return DataSet(
            scaled, self.table, self.features.positives, None, self.metric, has_row_costs=True
        )

    @property
    def identity(self) -> dict[str, Any]:
        """What tells these inputs from others, so that a rerun can recognise its store."""
        rows, layout = self.rows, self.table.layout.fields()
        known_ids = None if self.positive_ids is None else self.positive_ids.tolist()
        # How cells were read shows in the rows' values, and differs between a file and its frame.
        encodings = [
            {name: value for name, value in encoding.items() if name not in _HOW_READ}
            for encoding in layout["encodings"]
        ]
        identity = {
            "unlabeled": rows.fingerprint,
            "positives": None if self.positives is None else identify(self.positives),
            "ids": rows.ids_fingerprint and digest(self.table.id_name, rows.ids_fingerprint),
            "positive_ids": _digest_json(known_ids),
            "columns": layout["names"],
            "encoding": _digest_json(encodings or None),
        }
        where_used = {
            "sparse": rows.is_sparse,
            "scale": self.is_scaled_unasked and self.scaling.kind,
            "verdicts": self.reviewed and self.reviewed.fingerprint,
        }
        return identity | {name: value for name, value in where_used.items() if value}


def prepare(inputs: Inputs, settings: Settings, job: Job) -> DataSet:
    if settings.metric is None:
        costs = open_costs(inputs.unlabeled, "costs")
        is_exact = settings.method == "exact"
        data = prepare_costs(costs, "costs", job, settings.seed, is_exact, inputs.reviewed)
        return replace(data, names=input_names(costs=inputs.unlabeled, reviewed=inputs.reviewed))
    method = METHODS[settings.method]
    data = prepare_features(
        inputs,
        job,
        settings.metric,
        settings.scale,
        settings.seed,
        shares_features=method.shares_features,
        takes_sparse=method.takes_sparse,
        large_reserve=method.solves_by_levels,
    )
    # A plain transport of raw columns is asked for as it is.
    if method.shares_features and (settings.refine or data.is_scaled_table):
        data = without_giveaways(data, settings.prior, settings.count, job.runner)
    names = input_names(
        unlabeled=inputs.unlabeled, positives=inputs.positives, reviewed=inputs.reviewed
    )
    left_out = data.reviewed.rows if data.reviewed else None
    origin = data.table.origin or ArrayOrigin.of(inputs.unlabeled, data.rows, left_out)
    return replace(data, names=names, origin=origin)


def prepare_features(
    inputs: Inputs,
    job: Job,
    metric: str | None,
    scale: str | None,
    seed: int,
    *,
    shares_features: bool = True,
    takes_sparse: bool = False,
    large_reserve: bool = False,
) -> DataSet:
    """`metric` is None for one that is not built in, of which nothing can be assumed."""
    runner = job.runner
    table, marked = read_pair(
        inputs.unlabeled,
        inputs.positives,
        inputs.columns or Columns(),
        shared_features=shares_features,
        workdir=job.workdir,
        runner=runner,
    )
    for line in table.layout.describe():
        log.info("%s", line)
    if scale is None and (table.layout.is_mixed or marked.layout.is_mixed):
        scale = "auto"

    matrix = open_matrix(table.features, "unlabeled")
    known = open_matrix(marked.features, "positives")
    keep_sparse = takes_sparse and _stays_sparse(matrix, scale, metric)
    _check_sizes(matrix, known, job, shares_features, keep_sparse)
    convert = sparse if keep_sparse else dense
    known = check_values(convert(gather_rows(known, "Reading positives", runner)), "positives")
    known_ids, review = None if marked.ids is None else np.asarray(marked.ids), None
    table = replace(table, features=job.within_reach(matrix, "unlabeled"))
    if inputs.reviewed is not None:
        review = find_reviewed(inputs.reviewed, table, known, known_ids, convert, runner)
        table = leave_out(table, review.rows, runner)
        original = np.delete(np.arange(known.shape[0]), review.known)
        known, known_ids = known[original], None if known_ids is None else known_ids[original]
    rows = survey(
        table.features,
        "unlabeled",
        runner,
        seed=seed,
        ids=table.ids,
        fingerprints=job.out is not None,
        moments=scale in NEED_MOMENTS and not keep_sparse,
        large_reserve=large_reserve,
        keep_sparse=keep_sparse,
    )
    if keep_sparse and scale in NEED_MOMENTS:  # block by block, wide rows would cost more
        rows = replace(rows, moments=Moments.of(sparse(matrix)))

    may_drown = scale is None and metric is not None and is_table(inputs.unlabeled)
    if is_drowning := may_drown and needs_scaling(rows, table.layout, runner):
        scale = "auto"
    if shares_features:
        ours = theirs = fit_scaling(scale, rows, known, table.layout, runner)
    else:
        ours = fit_scaling(scale, rows, None, table.layout, runner)
        theirs = fit_scaling(scale, None, known, marked.layout, runner)
    return DataSet(
        rows, table, known, known_ids, metric, ours, theirs, is_drowning, reviewed=review
    )


def open_costs(source: Any, name: str) -> Matrix:
    if isinstance(source, da.Array) and scipy.sparse.issparse(da.utils.meta_from_array(source)):
        warn_caller(
            f"{name} is a Dask array of sparse chunks, whose absent entries are costs of 0; "
            "to forbid those pairs, pass one SciPy sparse matrix, or make them infinite"
        )
    return recognise(source) or open_matrix(source, name, zeros_count=True)


def prepare_costs(
    matrix: Matrix, name: str, job: Job, seed: int, is_exact: bool, reviewed: Any = None
) -> DataSet:
    """Only the exact method takes forbidden pairs, and only it gains from a large reserve."""
    if is_sparse(matrix) and not is_exact:
        raise InputError(f"{name} is sparse, so it forbids pairs, which needs the exact method")
    check_limits(positives=matrix.shape[1])
    check_workers(job, matrix, positives=matrix.shape[1], keep_sparse=is_sparse(matrix))
    table, review = Table(job.within_reach(matrix, name), Layout(None)), None
    if isinstance(matrix, CostStore) and matrix.id_name is not None:
        table = replace(table, ids=matrix.ids(), id_name=matrix.id_name)
    if reviewed is not None:
        review = find_reviewed(reviewed, table, None, None, _no_features, job.runner)
        table = leave_out(table, review.rows, job.runner)
    rows = survey(
        table.features,
        name,
        job.runner,
        seed=seed,
        ids=table.ids,
        fingerprints=job.out is not None,
        large_reserve=is_exact,
        keep_sparse=True,
        allow_inf=is_exact,
    )
    return DataSet(rows, table, reviewed=review)


def column_title(names: Sequence[str] | None, place: int) -> str:
    return names[place] if names else f"column {place}"


def _no_features(costs: Any) -> Array:
    return np.empty((costs.shape[0], 0))


def without_giveaways(
    data: DataSet, prior: float | str | None, count: int | None, runner: Runner
) -> DataSet:
    """Columns that tell how a row came to be known count for nothing."""
    rows, (names, owners) = data.rows, data.table.layout.origins(data.rows.width)
    found = giveaway_columns(
        rows.nearby.values,
        data.positives,
        owners,
        rows=len(rows),
        prior=data.verdicts.remaining_prior(prior, len(rows)) if isinstance(prior, float) else None,
        count=count,
        reviewed=data.reviewed.values if data.reviewed else None,
        total=lambda counts: runner.fold("Checking columns", rows.values.map(counts)),
    )
    if not found:
        return data
    dropped = [column_title(names, place) for place in found]
    log.warning(
        "Leaving out %s: the known positives have values there that next to no unlabeled row has",
        ", ".join(map(repr, dropped)),
    )
    scaling = data.scaling.without(np.isin(owners, found))
    return replace(data, scaling=scaling, positive_scaling=scaling, dropped_columns=dropped)


def check_workers(
    job: Job,
    matrix: Matrix,
    *others: Matrix,
    positives: int,
    positive_cells: int = 0,
    keep_sparse: bool = False,
) -> None:
    """Every worker must see these inputs, and have room for a block beside the positives."""
    n, cells = matrix.shape[0], cells_per_row(matrix) if keep_sparse else matrix.shape[1]
    tile_bytes = 1024 * positives  # each thread scans with its own
    job.check_workers(
        visible=[each.location for each in (matrix, *others) if isinstance(each, StoredMatrix)],
        block_bytes=8 * min(n, block_rows(n, cells)) * cells + tile_bytes,
        shared_bytes=12 * positive_cells,  # in two precisions
    )


def _stays_sparse(matrix: Matrix, scale: str | None, metric: str | None) -> bool:
    if not is_sparse(matrix):
        return False
    if matrix.shape[1] <= min(cells_per_row(matrix), MAX_COLUMNS):  # dense rows take no more memory
        return False
    if not (stays := keeps_zeros(scale, metric)) and matrix.shape[1] > MAX_COLUMNS:
        cause = "" if scale == "rank" else " under the cosine metric"
        raise InputError(
            f'scale="{scale}"{cause} makes sparse features dense, for which the limit is '
            f'{MAX_COLUMNS:,} columns and not {matrix.shape[1]:,}; use scale="auto" or none'
        )
    return stays


def _check_sizes(
    matrix: Matrix, known: Matrix, job: Job, shares_features: bool, keep_sparse: bool
) -> None:
    (m, width), unlabeled_width = known.shape, matrix.shape[1]
    if shares_features and width != unlabeled_width:
        raise InputError(
            f"unlabeled has {unlabeled_width} columns and positives has {width}; they must match, "
            'unless the method is "gromov"'
        )
    check_limits(positives=m, columns=max(width, unlabeled_width), is_sparse=keep_sparse)
    cells = m * (cells_per_row(known) if keep_sparse else width)
    check_workers(job, matrix, known, positives=m, positive_cells=cells, keep_sparse=keep_sparse)


def _digest_json(value: object) -> str | None:
    return None if value is None else digest(json.dumps(value).encode())
