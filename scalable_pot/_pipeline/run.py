"""The steps that every PU run shares: pose the problem, solve it, rank the rows, deliver."""

import warnings
from dataclasses import asdict
from typing import Any

import numpy as np
import scipy.sparse

from scalable_pot._costs import Costs
from scalable_pot._data.rows import Rows
from scalable_pot._errors import InputError
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._job import Job
from scalable_pot._pipeline.delivery import Chunks, Outline, deliver, finish
from scalable_pot._pipeline.inputs import Inputs
from scalable_pot._pipeline.prior import PriorEstimate, announce, estimate_from
from scalable_pot._pipeline.ranking import Ranking, Target, rank_by_learning, rank_by_transport
from scalable_pot._pipeline.settings import Settings
from scalable_pot._results.contents import StoredContents
from scalable_pot._results.fields import Fields, under
from scalable_pot._results.result import TRANSPORT, Result
from scalable_pot._results.sample import Draw, draws
from scalable_pot._results.summary import Summary
from scalable_pot._solvers.problem import Answer, Features, Problem, Solution, moved_share
from scalable_pot._solvers.registry import METHODS
from scalable_pot._types import Array
from scalable_pot._version import __version__

_CALLER = 4  # the stack level of the user's call, seen from a function that `run` calls


def run(
    inputs: Inputs, costs: Costs, features: Features | None, settings: Settings, job: Job
) -> Result:
    if job.begin({**inputs.identity, **settings.identity}):
        return Result(StoredContents.open(job.out))

    rows, runner, m = inputs.rows, job.runner, len(costs)
    estimate = _estimate_prior(rows, features, runner) if settings.prior == "auto" else None
    target = _target(len(rows), settings, estimate)
    row_weight = (1 - settings.noise) / len(rows)
    column_weights = np.full(m, (target.mass + settings.noise) / m)
    problem = Problem(rows, costs, row_weight, column_weights, target.mass, features)
    solution = METHODS[settings.method].solve(problem, settings.options, runner)

    ranking = rank_by_transport(solution, inputs, features, target, runner)
    rankings = {"": ranking}  # by their path in the result
    if settings.refine and features is not None:
        rankings[TRANSPORT] = ranking
        rankings[""] = ranking = rank_by_learning(ranking, inputs, features, target, runner)

    collected, fields = _deliver(inputs, problem, solution, rankings, target, job)
    summary = Summary(
        method=settings.method,
        options=asdict(settings.options),
        noise=settings.noise,
        metric=settings.metric,
        scale=inputs.scale,
        refine=settings.refine,
        seed=settings.seed,
        version=__version__,
        prior=target.prior,
        prior_interval=list(estimate.interval) if estimate else None,
        prior_caveat=estimate.caveat if estimate else None,
        rows=len(rows),
        positives=m,
        labelled=target.labelled,
        cut=ranking.cut.score,
        id_name=inputs.id_name,
        has_ids=inputs.ids is not None,
        cost=solution.cost,
        lower_bound=solution.lower_bound,
        gap=solution.gap,
        history=solution.history,
        seconds=dict(runner.progress.seconds),
    )
    fields = {**fields, **under("summary/", summary.fields())}
    return Result(finish(collected, fields, job), model=ranking.model)


def _estimate_prior(rows: Rows, features: Features | None, runner: Runner) -> PriorEstimate:
    assert features is not None
    estimate = estimate_from(rows, features.positives, features.scaling, runner)
    if round(estimate.prior * len(rows)) == 0:
        raise InputError(
            'prior="auto" finds no unlabeled row that resembles the known positives, which '
            "happens if they are not a random sample of all positives; give the prior as a "
            "number, or a count"
        )
    announce(estimate, stacklevel=_CALLER)
    return estimate


def _target(rows: int, settings: Settings, estimate: PriorEstimate | None) -> Target:
    if settings.count is not None:
        if settings.count > rows:
            raise InputError(f"count is {settings.count:,}, but only {rows:,} rows are unlabeled")
        target = Target(settings.count, settings.count / rows, None)
    else:
        prior = estimate.prior if estimate else settings.prior
        assert isinstance(prior, float)
        target = Target(round(prior * rows), prior, prior)
    settings.check_noise(target.mass)
    if target.labelled == 0:
        warnings.warn(
            f"a prior of {target.mass:g} labels no row out of {rows:,}; "
            "give a larger prior, or a count",
            stacklevel=_CALLER,
        )
    return target


def _deliver(
    inputs: Inputs,
    problem: Problem,
    solution: Solution,
    rankings: dict[str, Ranking],
    target: Target,
    job: Job,
) -> tuple[Chunks, Fields]:
    """The one pass that makes every output array, and draws the report's samples beside them."""
    rows, spans = inputs.rows, Blocks.of(inputs.rows.spans)
    chunks = solution.answers.map(_transport_chunks, spans, problem.row_weights, rows.ids)
    dtypes: dict[str, Any] = {"mass": np.float64, "match": np.int32}
    if inputs.ids is not None:
        dtypes["ids"] = inputs.ids.dtype
    drawn = []
    for path, ranking in rankings.items():
        labels = ranking.scores.map(ranking.cut.labels, spans)
        chunks = chunks.map(_add_chunks, path, ranking.chunks(labels))
        dtypes |= under(path, ranking.model.dtypes)
        drawn.append(draws(rows, problem.features, ranking.scores, labels, target.labelled))

    outline = Outline(rows.spans, dtypes, solution.longest_plan)
    collected, totals = deliver(chunks, outline, drawn[0].map(_all, *drawn[1:]), _merge_all, job)

    fields: dict[str, Any] = {
        "certificate/prices": solution.prices,
        "positive_ids": inputs.positive_ids,
    }
    for (path, ranking), total in zip(rankings.items(), totals, strict=True):
        sample = under("sample/", total.sample(problem.features)._asdict())
        fields |= under(path, {**ranking.fields(), **sample, "summary/cut": ranking.cut.score})
    return collected, fields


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


def _all(*drawn: Draw) -> tuple[Draw, ...]:
    return drawn


def _merge_all(one: tuple[Draw, ...], other: tuple[Draw, ...]) -> tuple[Draw, ...]:
    return tuple(map(Draw.merge, one, other))
