"""The last step: one pass in which each row's values go to the caller, or into a store."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from scalable_pot._costs import Costs
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._job import Job
from scalable_pot._pipeline.delivery import Chunks, Outline, deliver, finish
from scalable_pot._pipeline.prepare import DataSet
from scalable_pot._pipeline.select import Selection
from scalable_pot._pipeline.settings import Settings
from scalable_pot._pipeline.target import Target
from scalable_pot._results.contents import Fields, under
from scalable_pot._results.export import RowTable
from scalable_pot._results.model import Model
from scalable_pot._results.result import Result
from scalable_pot._results.sample import Draw, draw_rows
from scalable_pot._results.summary import Summary, now
from scalable_pot._solvers.problem import Answer, moved_share
from scalable_pot._types import Array, Floats
from scalable_pot._version import __version__


def write_result(
    selections: Mapping[str, Selection], data: DataSet, target: Target, settings: Settings, job: Job
) -> Result:
    """`selections` are by their path in the result, which is "" for the one that gives `labels`."""
    rows, spans, solution = data.rows, Blocks.of(data.rows.spans), selections[""].ranking.solution
    chunks, arrays = _transport_arrays(selections[""], data, job.runner)
    models, observations = {}, []
    for path, selection in selections.items():
        models[path] = model = _model(selection, data)
        scores = selection.ranking.scores
        labels = scores.map(selection.cut.labels, spans)
        chunks = chunks.map(_add_chunks, path, scores.map(model.per_row.arrays, labels))
        arrays += [path + name for name in model.per_row.names]
        drawn = draw_rows(rows, scores, labels, target.labelled, are_costs=data.features is None)
        observations.append(selection.scores_as_new.map(_Observed.of, model.cut, drawn))
    outline = Outline(rows.spans, arrays, data.table.ids, solution.longest_plan)
    together = observations[0].map(_tuple, *observations[1:])
    collected, observed = deliver(chunks, outline, together, _merge_each, job)

    fields: dict[str, Any] = {"certificate/prices": solution.prices}
    fields["positive_ids"] = data.positive_ids
    for (path, selection), seen in zip(selections.items(), observed, strict=True):
        model = replace(models[path], tie_share=seen.tie_share(target.labelled))
        fields |= under(f"{path}model/", model.fields())
        fields |= under(path, seen.draw.fields(rows, data.features, data.table.layout))
        fields |= under(path, _findings(selection, seen.draw, data, target))
        fields[f"{path}summary/cut"] = selection.cut.score
    fields |= under("origin/", data.origin.fields() if data.origin else {})
    fields |= under("summary/", _summary(selections[""], data, target, settings, job).fields())
    return Result(RowTable(finish(collected, fields, job), origin=data.origin, inputs=job.inputs))


def _model(selection: Selection, data: DataSet) -> Model:
    rows, evidence = data.rows, selection.ranking.evidence
    return Model(
        width=rows.width,
        layout=data.table.layout,
        takes="costs" if data.features is None else "sparse" if rows.is_sparse else "dense",
        scaling=data.scaling,
        scorer=selection.ranking.scorer,
        cut=selection.cut_for_new,
        calibration=evidence.calibration if evidence else None,
        cover=selection.cover,
    )


def _findings(selection: Selection, draw: Draw, data: DataSet, target: Target) -> Fields:
    """What a learned ranking knows of its list, and of any other that is cut from it later."""
    if (evidence := selection.ranking.evidence) is None:
        return {}
    if selection.cover is None:
        quality = evidence.quality(target.labelled, selection.cut.score)
    else:
        learned = draw.scores[draw.labels == 1] - selection.cover.bonus
        quality = evidence.quality_of(learned, target.labelled)
    names = data.table.layout.origins(data.rows.width)[0]
    return {
        "quality": quality and quality.to_json(),
        **under("evidence/", evidence.fields()),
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
        cover=settings.cover,
        seed=settings.seed,
        version=__version__,
        date=now(),
        inputs=data.names,
        count=settings.count,
        prior=target.prior,
        prior_interval=list(estimate.interval) if estimate else None,
        prior_caveat=estimate.caveat if estimate else None,
        rows=len(data.rows),
        positives=len(data.costs),
        labelled=target.labelled,
        cut=selection.cut.score,
        id_name=data.table.id_name,
        has_ids=data.table.ids is not None,
        dropped_columns=list(data.dropped_columns),
        confirmed=data.verdicts.confirmed,
        rejected=data.verdicts.rejected,
        undecided=data.verdicts.skipped,
        unknown_ids=data.reviewed.unknown if data.reviewed else 0,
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


def _transport_arrays(
    selection: Selection, data: DataSet, runner: Runner
) -> tuple[Blocks[Chunks], list[str]]:
    """The arrays that do not depend on a ranking, and the names of those that are columns."""
    rows, ranking, spans = data.rows, selection.ranking, Blocks.of(data.rows.spans)
    chunks = ranking.solution.answers.map(
        _transport_chunks, spans, ranking.problem.row_weights, rows.ids
    )
    arrays = ["mass", "match"]
    if selection.row_costs is not None:
        chunks = chunks.map(_add_array, "row_costs", selection.row_costs)
        arrays.append("row_costs")
    elif ranking.evidence is not None:
        labels = ranking.scores.map(selection.cut.labels, spans)
        chunks = chunks.map(_match_picks, labels, rows.values.deferred(), runner.share(data.costs))
    return chunks, arrays


def _match_picks(chunks: Chunks, labels: Array, read: Callable[[], Array], costs: Costs) -> Chunks:
    """A learned pick that the transport did not move gets its nearest known positive."""
    match = chunks["match"].copy()
    if len(unmatched := np.flatnonzero((labels == 1) & (match < 0))):
        match[unmatched] = costs.best(read()[unmatched], np.zeros(len(costs))).column
    return _add_array(chunks, "match", match)


def _add_array(chunks: Chunks, name: str, values: Array) -> Chunks:
    return {**chunks, name: values}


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
