"""Labels for new rows from a stored result, written by the workers into a prediction store."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from scalable_pot._api.inputs import as_table, check_workers, identify_ids
from scalable_pot._api.job import Job, Location, start_job
from scalable_pot._api.model import NEW_DATA, Model
from scalable_pot._api.result import open_result
from scalable_pot._data.matrices import open_matrix
from scalable_pot._data.rows import Rows, split, survey
from scalable_pot._data.tables import Columns, Table, is_table
from scalable_pot._errors import InputError
from scalable_pot._execute.blocks import Blocks
from scalable_pot._stores import result_store as store
from scalable_pot._stores.output import FORMAT_VERSION, read_attributes
from scalable_pot._types import Array

if TYPE_CHECKING:
    from distributed import Client

FORMAT = "scalable_pot.prediction"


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
    """Write the arrays `labels` and `scores` to `out`. Returns the counts of rows and of ones."""
    solved, source = open_result(result), read_attributes(result, store.FORMAT)
    model = solved._model
    with start_job(
        out=out, workdir=workdir, overwrite=overwrite, client=client, inputs=(result, new_rows)
    ) as job:
        table = _read(new_rows, columns or Columns(), model, solved._summary["id_name"], job)
        matrix = open_matrix(table.features, NEW_DATA)
        model.check_width(matrix.shape[1])
        positives = solved._summary["positives"]
        check_workers(job, matrix, positives=positives, positive_cells=0)
        rows = survey(matrix, NEW_DATA, job.runner, seed=0)
        ids = identify_ids(table, rows, job)
        if not job.begin({"result": source["identity"], "new rows": rows.fingerprint, "ids": ids}):
            _write(model, rows, table, job)
    values = read_attributes(out, FORMAT)["values"]
    return {name: values[f"summary/{name}"] for name in ("rows", "labelled")}


def _read(source: Any, columns: Columns, model: Model, id_name: str, job: Job) -> Table:
    if columns.label_column is not None:
        raise InputError("predict labels every row, so it takes no label column")
    if columns != Columns() and not is_table(source):
        raise InputError("column settings apply to tables, and the new rows are an array")
    inherits_ids = columns.id_column is None and id_name != "row"
    if inherits_ids:
        columns = replace(columns, id_column=id_name)
    return as_table(source, columns, job, like=model.layout, ids_optional=inherits_ids)


def _write(model: Model, rows: Rows, table: Table, job: Job) -> None:
    runner, url = job.runner, job.building
    runner.remember("prediction-store", lambda: _create(url, rows, table), _Written)
    ids = None if table.ids is None else split(table.ids, rows.spans, runner)
    indices = Blocks.of(range(len(rows.spans)))
    written = rows.values.map(_write_block, ids, indices, runner.share(model), url)
    written = runner.keep("Predicting", "prediction", written, _Written)
    summary = {
        "rows": len(rows),
        "labelled": runner.fold("Counting", written.map(sum)),
        "cut": model.cut if np.isfinite(model.cut) else None,
        "id_name": table.id_name,
        "has_ids": ids is not None,
    }
    job.finish(
        {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "values": {f"summary/{name}": value for name, value in summary.items()},
            "stored_bytes": store.measure(url),
        }
    )


def _create(url: str, rows: Rows, table: Table) -> _Written:
    store.start_store(url)
    dtypes: dict[str, Any] = {"labels": np.int8, "scores": np.float64}
    if table.ids is not None:
        dtypes["ids"] = table.ids.dtype
    for name, dtype in dtypes.items():
        store.create_array(url, name, (len(rows),), (len(rows.spans[0]),), dtype)
    return _Written(0)


def _write_block(values: Array, ids: Array | None, index: int, model: Model, url: str) -> _Written:
    scores = model.scores(values)
    chunks = {"labels": model.labels(scores), "scores": scores}
    chunks |= {} if ids is None else {"ids": ids}
    store.write_chunks({name: store.reopen_array(url, name) for name in chunks}, index, chunks)
    return _Written(int(chunks["labels"].sum()))
