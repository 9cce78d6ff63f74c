"""`cost_matrix`: the workers write the n x m costs into a Zarr array."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from scalable_pot._api.cost_functions import (
    CostFunction,
    Metric,
    as_stored,
    check_metric,
    cost_function,
    describe,
)
from scalable_pot._checks import check_choice, check_count
from scalable_pot._costs import METRICS
from scalable_pot._data.blocking import block_rows, spans_of
from scalable_pot._data.rows import Rows
from scalable_pot._data.scaling import SCALES
from scalable_pot._data.tables import Columns
from scalable_pot._errors import InputError, log
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._job import Location, start_job
from scalable_pot._pipeline.prepare import DataSet, Inputs, prepare_features
from scalable_pot._stores.cost_store import CostStore
from scalable_pot._stores.locations import absolute
from scalable_pot._types import Array

if TYPE_CHECKING:
    from distributed import Client


def cost_matrix(
    unlabeled: Any,
    positives: Any,
    *,
    out: Location,
    metric: Metric = "euclidean",
    scale: str | None = None,
    dtype: DTypeLike = "float32",
    columns: Columns | None = None,
    workdir: Location | None = None,
    overwrite: bool = False,
    client: Client | None = None,
    seed: int = 0,
) -> da.Array:
    """Store the cost from every unlabeled row to every positive, for `solve_pu_from_costs`.

    Parameters
    ----------
    unlabeled, positives, scale, columns, workdir, overwrite, client
        As in `solve_pu`.
    out
        Where the Zarr array goes. An interrupted build resumes, and a finished one is only opened.
    metric
        The name of any metric of `scipy.spatial.distance.cdist`, or a function. That is called on
        the workers with some unlabeled rows and all positives, both scaled and float64, and
        returns their costs. "seuclidean" and "mahalanobis" are fitted to the whole of both inputs.
    dtype
        "float32" or "float64".
    seed
        Decides the sample behind ``scale="rank"`` and ``scale="auto"``.

    Returns
    -------
    dask.array.Array
        The n x m costs, read lazily from the store.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     cost_matrix([[0.0], [3.0]], [[1.0]], out=f"{folder}/costs.zarr").compute().tolist()
    [[1.0], [2.0]]
    """
    check_metric(metric)
    check_choice("scale", scale, (None, *SCALES))
    out, dtype, seed = absolute(out), _checked_dtype(dtype), check_count("seed", seed, 0)
    with start_job(
        out=out, workdir=workdir, overwrite=overwrite, client=client, inputs=(unlabeled, positives)
    ) as job:
        built_in = metric.lower() if isinstance(metric, str) and metric.lower() in METRICS else None
        inputs = Inputs(unlabeled, positives, columns)
        data = prepare_features(inputs, job, built_in, scale, seed, takes_sparse=bool(built_in))
        assert data.positives is not None
        rows, runner, scale = data.rows, job.runner, data.scaling.kind
        costs = cost_function(metric, rows, data.positives, data.scaling, runner)
        n, m = len(rows), data.positives.shape[0]
        # Both are powers of two: a chunk lies within a block of features, and within one of costs.
        chunk_rows = min(len(rows.spans[0]), block_rows(n, m))
        identity = {
            **data.identity,
            **describe(metric, costs, rows, runner),
            "scale": scale,
            "seed": seed if scale in ("rank", "auto") else None,
            "dtype": dtype.name,
            "chunk_rows": chunk_rows,
        }
        if not job.begin(identity):
            id_name = None if data.table.ids is None else data.table.id_name
            store = CostStore(job.building, (n, m), dtype, chunk_rows, identity, id_name)
            _write_costs(store, rows, costs, runner)
            _write_ids(store, data, runner)
            job.finish(store.final_attributes())
    return CostStore.open(out).lazy()


def _checked_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    with suppress(TypeError, ValueError):
        if dtype is not None and np.dtype(dtype) in (np.float32, np.float64):
            return np.dtype(dtype)
    raise InputError(f"dtype must be float32 or float64, not {dtype!r}")


def _write_costs(store: CostStore, rows: Rows, costs: CostFunction, runner: Runner) -> None:
    gigabytes = store.chunk_count * store.chunk_bytes / 1e9
    log.info("The %d x %d %s costs take %.3g GB", *store.shape, store.dtype, gigabytes)
    store.create()
    written = sorted(store.written_chunks())
    store.check_room(store.chunk_count - len(written))
    is_intact = (
        runner.gather("Checking", Blocks.of(written).map(store.is_intact)) if written else []
    )
    done = {chunk for chunk, intact in zip(written, is_intact, strict=True) if intact}

    block = len(rows.spans[0])
    spans = spans_of(len(rows), store.chunk_rows)
    if spans := [span for chunk, span in enumerate(spans) if chunk not in done]:
        features = rows.values.pick(span.start // block for span in spans)
        writes = features.map(_write_chunk, Blocks.of(spans), block, runner.share(costs), store)
        runner.run("Writing costs", writes)


def _write_chunk(
    features: Array, span: range, block: int, costs: CostFunction, store: CostStore
) -> None:
    values = costs(features[span.start % block :][: len(span)])
    store.write(span.start // store.chunk_rows, as_stored(values, store.dtype, span.start))


def _write_ids(store: CostStore, data: DataSet, runner: Runner) -> None:
    if data.table.ids is not None and (ids := data.rows.ids) is not None:
        store.create_ids(len(data.rows.spans[0]), data.table.ids.dtype)
        runner.run("Writing ids", ids.map(store.write_ids, Blocks.of(range(len(ids)))))
