"""Labels for new rows from a stored result, written by the workers into a prediction store."""

from __future__ import annotations

from dataclasses import replace
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from scalable_pot._data.array_origin import ArrayOrigin
from scalable_pot._data.rows import Rows, survey
from scalable_pot._data.tables import Columns, Origin, Table, locate, read_verdicts
from scalable_pot._errors import InputError, log
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.checkpoint import digest
from scalable_pot._execute.runner import Runner
from scalable_pot._job import Job, Location, start_job
from scalable_pot._pipeline.delivery import Chunks, Outline, deliver, seal
from scalable_pot._pipeline.prepare import check_workers
from scalable_pot._pipeline.reviewed import leave_out
from scalable_pot._results.contents import StoredContents, under
from scalable_pot._results.export import RowTable
from scalable_pot._results.model import NEW_DATA, Model
from scalable_pot._results.new_rows import read_new_rows, warn_of_drift
from scalable_pot._results.sample import Draw, draw_rows
from scalable_pot._results.summary import input_names, now
from scalable_pot._stores import result_store as store
from scalable_pot._types import Array, Floats, Ints

if TYPE_CHECKING:
    from distributed import Client

_FROM_THE_RUN = "method", "metric", "refine", "seed"  # what its model is loaded by


def predict_to_store(
    result: Location,
    new_rows: Any,
    *,
    out: Location,
    columns: Columns | None = None,
    reviewed: Any = None,
    workdir: Location | None = None,
    overwrite: bool = False,
    client: Client | None = None,
) -> tuple[RowTable, dict[str, Any]]:
    """Write labels, scores and any probabilities to `out`. Returns its rows and a summary."""
    run, columns = StoredContents.open(result), columns or Columns()
    if columns.label_column is not None:
        raise InputError("predict takes its known positives from the run, not from a label column")
    model, inputs = Model.load(run), (*RowTable(run).inputs, new_rows, reviewed)
    with start_job(
        out=out, workdir=workdir, overwrite=overwrite, client=client, inputs=inputs
    ) as job:
        table, rows, settled = _prepare(run, model, new_rows, columns, reviewed, job)
        ids = rows.ids_fingerprint and digest(table.id_name, rows.ids_fingerprint)
        identity = {"result": run.attributes["identity"], "new rows": rows.fingerprint, "ids": ids}
        origin = table.origin or ArrayOrigin.of(new_rows, rows, settled)
        if not job.begin(identity):
            names = input_names(result=result, reviewed=reviewed, **{"new rows": new_rows})
            _write(run, model, table, rows, origin, names, job)
    prediction = StoredContents.open(out, store.PREDICTION_FORMAT)
    summary, moved = prediction.fields("summary/"), prediction.fields("drift").get("", [])
    share = summary["labelled"] / summary["rows"]
    warn_of_drift(moved, share, model)
    figures = {name: summary[name] for name in ("rows", "labelled")}
    figures |= {"share": share, "run_share": model.share, "drift": moved}
    return RowTable(prediction, origin=origin, inputs=job.inputs), figures


def _prepare(
    run: StoredContents, model: Model, source: Any, columns: Columns, reviewed: Any, job: Job
) -> tuple[Table, Rows, Ints]:
    runner = job.runner
    table = read_new_rows(model, source, replace(columns, skip_known=None), runner, job.workdir)
    is_sparse, positives = model.keeps_sparse(table.features), run.fields("summary/")["positives"]
    check_workers(job, table.features, positives=positives, keep_sparse=is_sparse)
    table = replace(table, features=job.within_reach(table.features, NEW_DATA))
    known = run.fields("positive_ids").get("")
    if not (_is_column(model.id_name, model.origin) and _is_column(table.id_name, table.origin)):
        known = None  # row numbers name the rows of one file only
    if columns.skip_known and known is None:
        raise InputError(
            "Columns(skip_known=True) needs ids, of the run's known positives and of the new rows"
        )
    known = None if columns.skip_known is False else known
    settled = _settled_rows(table, known, reviewed, runner)
    table = leave_out(table, settled, runner)
    rows = survey(
        table.features,
        NEW_DATA,
        runner,
        seed=0,
        ids=table.ids,
        keep_sparse=is_sparse,
        allow_inf=model.takes == "costs",
    )
    return table, rows, settled


def _is_column(id_name: str | None, origin: Origin | None) -> bool:
    """Whether rows go by a column of ids, and not by their numbers, which are called "row"."""
    return id_name is not None and (
        id_name != "row" or (origin is not None and "row" in origin.columns)
    )


def _settled_rows(table: Table, known: Array | None, reviewed: Any, runner: Runner) -> Ints:
    """Known positives and reviewed rows need no label."""
    length = table.features.shape[0]
    settled: Ints = np.empty(0, np.int64)
    if known is not None:
        settled = locate(table.ids, known, runner, rows=length).rows
    if reviewed is not None:
        ids = read_verdicts(reviewed, table, runner).ids
        found = locate(table.ids, ids, runner, rows=length, what="reviewed ids")
        settled = np.union1d(settled, found.rows)
    if len(settled):
        log.info("Leaving out %d rows that are known positives or reviewed", len(settled))
    return settled


def _write(
    run: StoredContents,
    model: Model,
    table: Table,
    rows: Rows,
    origin: Origin | ArrayOrigin,
    names: dict[str, str],
    job: Job,
) -> None:
    runner, spans = job.runner, Blocks.of(rows.spans)
    judged = rows.values.map(_Judged.of, spans, runner.share(model))
    judged = runner.saved(judged, "prediction", _Judged)
    scores, labels = judged.map(attrgetter("scores")), judged.map(attrgetter("labels"))
    labelled = int(runner.fold("Predicting", labels.map(np.count_nonzero)))

    chunks = scores.map(model.per_row.arrays, labels).map(_with_ids, rows.ids)
    outline = Outline(rows.spans, model.per_row.names, table.ids)
    drawn = draw_rows(rows, scores, labels, labelled, are_costs=model.takes == "costs")
    _, draw = deliver(chunks, outline, drawn, Draw.merge, job)

    theirs = run.fields("summary/")
    summary = {
        **{name: theirs[name] for name in _FROM_THE_RUN},
        "date": now(),
        "inputs": names,
        "rows": len(rows),
        "labelled": labelled,
        "run_rows": theirs["rows"],
        "run_labelled": theirs["labelled"],
        "cut": model.cut if np.isfinite(model.cut) else None,
        "id_name": table.id_name,
        "has_ids": table.ids is not None,
    }
    fields = {
        **under("summary/", summary),
        **draw.prediction_fields(rows, model.layout, run.fields("profile/all/")),
        **under("importances/", run.fields("importances/")),
        **under("origin/", origin.fields()),
        **under("model/", model.fields() if theirs["refine"] else {}),  # which gives the reasons
    }
    seal(store.PREDICTION_FORMAT, fields, job)


class _Judged(NamedTuple):
    scores: Floats
    labels: Array

    @staticmethod
    def of(values: Array, span: range, model: Model) -> _Judged:
        scores = model.scores(values, span.start)
        return _Judged(scores, model.labels(scores, np.arange(span.start, span.stop)))


def _with_ids(chunks: Chunks, ids: Array | None) -> Chunks:
    return chunks if ids is None else {**chunks, "ids": ids}
