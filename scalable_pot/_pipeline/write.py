"""The last step: one pass in which each row's values go to the caller, or into a store."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from scalable_pot._execute.blocks import Blocks
from scalable_pot._job import Job
from scalable_pot._learning.calibration import calibrate
from scalable_pot._pipeline.delivery import Chunks, Outline, deliver, finish
from scalable_pot._pipeline.prepare import DataSet
from scalable_pot._pipeline.select import Selection
from scalable_pot._pipeline.settings import Settings
from scalable_pot._pipeline.target import Target
from scalable_pot._results.fields import Fields, under
from scalable_pot._results.model import Model, scored_arrays
from scalable_pot._results.result import Result
from scalable_pot._results.sample import Draw, draws
from scalable_pot._results.summary import Summary
from scalable_pot._solvers.problem import Answer, moved_share
from scalable_pot._types import Array, Floats
from scalable_pot._version import __version__


def write_result(
    selections: Mapping[str, Selection], data: DataSet, target: Target, settings: Settings, job: Job
) -> Result:
    """`selections` are by their path in the result, which is "" for the one that gives `labels`."""
    rows, spans, ranking = data.rows, Blocks.of(data.rows.spans), selections[""].ranking
    solution, row_weight = ranking.solution, ranking.problem.row_weights
    chunks = solution.answers.map(_transport_chunks, spans, row_weight, rows.ids)
    dtypes: dict[str, Any] = {"mass": np.float64, "match": np.int32}
    if data.table.ids is not None:
        dtypes["ids"] = data.table.ids.dtype

    models, observations = {}, []
    for path, selection in selections.items():
        models[path] = model = _model(selection, data, target)
        scores = selection.ranking.scores
        labels = scores.map(selection.cut.labels, spans)
        chunks = chunks.map(_add_chunks, path, scores.map(scored_arrays, labels, model.calibration))
        dtypes |= under(path, model.dtypes)
        drawn = draws(rows, data.features, scores, labels, target.labelled)
        observations.append(selection.scores_as_new.map(_Observed.of, model.cut, drawn))
    outline = Outline(rows.spans, dtypes, solution.longest_plan)
    together = observations[0].map(_tuple, *observations[1:])
    collected, observed = deliver(chunks, outline, together, _merge_each, job)

    fields: dict[str, Any] = {
        "certificate/prices": solution.prices,
        "positive_ids": data.positive_ids,
    }
    for (path, selection), seen in zip(selections.items(), observed, strict=True):
        models[path] = model = replace(models[path], tie_share=seen.tie_share(target.labelled))
        fields |= under(f"{path}model/", model.fields())
        fields |= under(f"{path}sample/", seen.draw.sample(data.features)._asdict())
        fields |= under(path, _findings(selection, model, data, target))
        fields[f"{path}summary/cut"] = selection.cut.score
    fields |= under("summary/", _summary(selections[""], data, target, settings, job).fields())
    return Result(finish(collected, fields, job), model=models[""])


def _model(selection: Selection, data: DataSet, target: Target) -> Model:
    rows, held_out = data.rows, selection.ranking.held_out
    return Model(
        width=rows.width,
        layout=data.table.layout,
        takes="costs" if data.features is None else "sparse" if rows.is_sparse else "dense",
        scaling=data.scaling,
        scorer=selection.ranking.scorer,
        cut=selection.cut_for_new,
        calibration=calibrate(held_out, target.prior) if held_out and target.prior else None,
        id_name=None if data.table.ids is None else data.table.id_name,
        seed=rows.seed,
    )


def _findings(selection: Selection, model: Model, data: DataSet, target: Target) -> Fields:
    if (held_out := selection.ranking.held_out) is None:
        return {}
    chances = model.calibration(held_out.unlabeled) if model.calibration else None
    quality = held_out.quality(model.cut, target.labelled, target.prior, chances)
    names = data.table.layout.origins(data.rows.width)[0]
    return {
        "quality": quality and quality.to_json(),
        "importances/values": selection.ranking.importances,
        "importances/columns": names and list(names),
    }


def _summary(
    selection: Selection, data: DataSet, target: Target, settings: Settings, job: Job
) -> Summary:
    solution, estimate = selection.ranking.solution, target.estimate
    return Summary(
        method=settings.method,
        options=asdict(settings.options),
        noise=settings.noise,
        metric=settings.metric,
        scale=data.scaling.kind,
        refine=settings.refine,
        seed=settings.seed,
        version=__version__,
        prior=target.prior,
        prior_interval=list(estimate.interval) if estimate else None,
        prior_caveat=estimate.caveat if estimate else None,
        rows=len(data.rows),
        positives=len(data.costs),
        labelled=target.labelled,
        cut=selection.cut.score,
        id_name=data.table.id_name,
        has_ids=data.table.ids is not None,
        cost=solution.cost,
        lower_bound=solution.lower_bound,
        gap=solution.gap,
        history=solution.history,
        seconds=dict(job.runner.progress.seconds),
    )


class _Observed(NamedTuple):
    """What the pass learns of a selection on its way."""

    above: int  # rows that would pass the cut for new rows
    tied: int
    draw: Draw

    @staticmethod
    def of(scores: Floats, cut: float, draw: Draw) -> "_Observed":
        return _Observed(int(np.sum(scores > cut)), int(np.sum(scores == cut)), draw)

    def merge(self, other: "_Observed") -> "_Observed":
        counts = self.above + other.above, self.tied + other.tied
        return _Observed(*counts, self.draw.merge(other.draw))

    def tie_share(self, labelled: int) -> float:
        return float(np.clip((labelled - self.above) / self.tied, 0, 1)) if self.tied else 1.0


def _tuple(*observed: _Observed) -> tuple[_Observed, ...]:
    return observed


def _merge_each(one: tuple[_Observed, ...], other: tuple[_Observed, ...]) -> tuple[_Observed, ...]:
    return tuple(map(_Observed.merge, one, other))


def _transport_chunks(answer: Answer, span: range, row_weight: float, ids: Array | None) -> Chunks:
    return {
        "mass": moved_share(answer, row_weight),
        "match": _matches(answer),
        "plan/row": answer.row.astype(np.int64) + span.start,
        "plan/column": answer.column.astype(np.int32),
        "plan/flow": answer.flow,
        **({} if ids is None else {"ids": ids}),
    }


def _matches(answer: Answer) -> Array:
    """For each row the column that takes most of its mass, the first among equals, or -1."""
    rows = len(answer.scores)
    shape = rows, int(answer.column.max(initial=0)) + 1
    # Through CSR, which adds up the entries that a plan has for the same pair.
    plan = scipy.sparse.csr_array((answer.flow, (answer.row, answer.column)), shape).tocoo()
    most, match = np.zeros(rows), np.full(rows, shape[1], np.int32)
    np.maximum.at(most, plan.row, plan.data)
    best = plan.data == most[plan.row]
    np.minimum.at(match, plan.row[best], plan.col[best].astype(np.int32))
    return np.where(most > 0, match, np.int32(-1))


def _add_chunks(chunks: Chunks, path: str, more: Chunks) -> Chunks:
    return {**chunks, **under(path, more)}
