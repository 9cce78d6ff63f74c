"""Labels for new rows from a stored result, written by the workers into a prediction store."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from scalable_pot._data.rows import Rows, survey
from scalable_pot._data.tables import Columns, Table
from scalable_pot._errors import InputError
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.checkpoint import digest
from scalable_pot._job import Job, Location, start_job
from scalable_pot._pipeline.delivery import Outline, seal
from scalable_pot._pipeline.prepare import check_workers
from scalable_pot._results.fields import under
from scalable_pot._results.model import NEW_DATA, Model, scored_arrays
from scalable_pot._results.new_rows import read_new_rows
from scalable_pot._results.result import open_result
from scalable_pot._stores import result_store as store
from scalable_pot._stores.output import read_attributes
from scalable_pot._types import Array

if TYPE_CHECKING:
    from distributed import Client


class _Written(NamedTuple):
    labelled: int


def predict_to_store(
    result: Location,
    new_rows: Any,
    *,
    out: Location,
    columns: Columns | None = None,
    workdir: Location | None = None,
    overwrite: bool = False,
    client: Client | None = None,
) -> dict[str, int]:
    """Write labels, scores and any probabilities to `out`. Returns counts of rows and ones."""
    solved, source = open_result(result), read_attributes(result, store.FORMAT)
    model, columns = solved._model, columns or Columns()
    if columns.label_column is not None or columns.skip_known:
        raise InputError("predict labels every row, so it neither marks nor skips known positives")
    with start_job(
        out=out, workdir=workdir, overwrite=overwrite, client=client, inputs=(result, new_rows)
    ) as job:
        table = read_new_rows(model, new_rows, columns, job.runner, job.workdir)
        matrix, is_sparse = table.features, model.keeps_sparse(table.features)
        check_workers(job, matrix, positives=solved._summary.positives, keep_sparse=is_sparse)
        matrix = job.within_reach(matrix, NEW_DATA)
        rows = survey(
            matrix,
            NEW_DATA,
            job.runner,
            seed=0,
            ids=table.ids,
            keep_sparse=is_sparse,
            allow_inf=model.takes == "costs",
        )
        ids = rows.ids_fingerprint and digest(table.id_name, rows.ids_fingerprint)
        if not job.begin({"result": source["identity"], "new rows": rows.fingerprint, "ids": ids}):
            _write(model, rows, table, job)
    values = read_attributes(out, store.PREDICTION_FORMAT)["values"]
    return {name: values[f"summary/{name}"] for name in ("rows", "labelled")}


def _write(model: Model, rows: Rows, table: Table, job: Job) -> None:
    runner, url = job.runner, job.building
    dtypes = model.dtypes | ({} if table.ids is None else {"ids": table.ids.dtype})

    def create() -> _Written:
        Outline(rows.spans, dtypes).create(url)
        return _Written(0)

    runner.remember("prediction-store", create, _Written)  # a rerun keeps the written chunks
    arrays = runner.share({name: store.reopen_array(url, name) for name in dtypes})
    spans, indices = Blocks.of(rows.spans), Blocks.of(range(len(rows.spans)))
    written = rows.values.map(_write_block, rows.ids, spans, indices, runner.share(model), arrays)
    written = runner.saved(written, "prediction", _Written)
    summary = {
        "rows": len(rows),
        "labelled": runner.fold("Predicting", written.map(sum)),
        "cut": model.cut if np.isfinite(model.cut) else None,
        "id_name": table.id_name,
        "has_ids": rows.ids is not None,
    }
    seal(store.PREDICTION_FORMAT, under("summary/", summary), job)


def _write_block(
    values: Array,
    ids: Array | None,
    span: range,
    index: int,
    model: Model,
    arrays: Mapping[str, Any],
) -> _Written:
    scores = model.scores(values, span.start)
    labels = model.labels(scores, np.arange(span.start, span.stop))
    chunks = scored_arrays(scores, labels, model.calibration)
    store.write_chunks(arrays, index, chunks if ids is None else {**chunks, "ids": ids})
    return _Written(int(labels.sum()))
