"""The steps that every PU run shares: pose the problem, solve it, choose labels, deliver."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from scalable_pot._api.contents import Chunks, StoredContents, deliver
from scalable_pot._api.inputs import Inputs
from scalable_pot._api.job import Job
from scalable_pot._api.model import Model
from scalable_pot._api.result import Result
from scalable_pot._checks import check_count, check_number
from scalable_pot._coordinator.blocks import Blocks
from scalable_pot._errors import InputError
from scalable_pot._methods.labels import Cut, find_cut
from scalable_pot._methods.problem import Answer, Features, Problem, moved_share
from scalable_pot._methods.registry import METHODS, Options, choose_method
from scalable_pot._methods.rows import split
from scalable_pot._numerics.costs import Costs
from scalable_pot._numerics.scaling import Scaling
from scalable_pot._types import Array
from scalable_pot._version import __version__


@dataclass(frozen=True)
class Settings:
    """What decides the answer, apart from the data."""

    method: str
    options: Options
    prior: float
    noise: float
    seed: int
    metric: str | None = None
    scale: str | None = None

    @staticmethod
    def checked(
        method: object, prior: object, noise: object, seed: object, **rest: Any
    ) -> "Settings":
        prior = check_number("prior", prior, 0, 1, above=True)
        noise = check_number("noise", noise, 0, 1)
        if prior + noise > 1 + 1e-12 or noise == 1:
            raise InputError(f"noise must be at most 1 - prior = {1 - prior:g}, not {noise!r}")
        return Settings(*choose_method(method), prior, noise, check_count("seed", seed, 0), **rest)


def run(
    inputs: Inputs, costs: Costs, features: Features | None, settings: Settings, job: Job
) -> Result:
    if job.begin({**inputs.identity, **asdict(settings)}):
        return Result(StoredContents.open(job.out))

    rows, runner = inputs.rows, job.runner
    n, m, prior, noise = len(rows), len(costs), settings.prior, settings.noise
    row_weight = (1 - noise) / n
    problem = Problem(rows, costs, row_weight, np.full(m, (prior + noise) / m), prior, features)
    solution = METHODS[settings.method].solve(problem, settings.options, runner)

    labelled = round(prior * n)
    scores = solution.answers.map(lambda answer: answer.scores)
    cut = find_cut(scores, rows.spans, labelled, settings.seed, runner)
    ids = None if inputs.ids is None else split(inputs.ids, rows.spans, runner)
    chunks = solution.answers.map(_chunks, Blocks.of(rows.spans), cut, row_weight, ids)

    scaling = features.scaling if features else Scaling()
    model_cut = cut.score if solution.cut is None else solution.cut
    model = Model(rows.width, inputs.layout, scaling, solution.scorer, model_cut)
    summary = {
        **asdict(settings),
        "version": __version__,
        "rows": n,
        "positives": m,
        "labelled": labelled,
        "cut": cut.score,
        "cost": solution.cost,
        "lower_bound": solution.lower_bound,
        "gap": solution.gap,
        "history": solution.history,
        "seconds": dict(runner.progress.seconds),
        "id_name": inputs.id_name,
        "has_ids": ids is not None,
    }
    fields = {
        **{f"summary/{name}": value for name, value in summary.items()},
        **{f"model/{name}": value for name, value in model.fields().items()},
        "certificate/prices": solution.prices,
    }
    return Result(deliver(chunks, rows.spans, fields, job))


def _chunks(answer: Answer, span: range, cut: Cut, row_weight: float, ids: Array | None) -> Chunks:
    return {
        "labels": cut.labels(answer.scores, span),
        "scores": answer.scores,
        "mass": moved_share(answer, row_weight),
        "plan/row": answer.row.astype(np.int64) + span.start,
        "plan/column": answer.column.astype(np.int32),
        "plan/flow": answer.flow,
        **({} if ids is None else {"ids": ids}),
    }
