"""The steps that every PU run shares: pose the problem, solve it, choose labels, deliver."""

import math
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from scalable_pot._api.contents import Chunks, Fields, StoredContents, deliver
from scalable_pot._api.inputs import Inputs
from scalable_pot._api.job import Job
from scalable_pot._api.model import Model
from scalable_pot._api.prior import PriorEstimate, announce, estimate_from
from scalable_pot._api.result import Result
from scalable_pot._api.sample import draw_sample
from scalable_pot._checks import check_count, check_number
from scalable_pot._costs.costs import Costs
from scalable_pot._data.rows import Rows, split
from scalable_pot._data.scaling import Scaling
from scalable_pot._errors import InputError
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._solvers.labels import Cut, find_cut
from scalable_pot._solvers.margins import MarginScorer
from scalable_pot._solvers.problem import Answer, Features, Problem, Scorer, Solution, moved_share
from scalable_pot._solvers.registry import METHODS, Options, choose_method
from scalable_pot._types import Array, Floats
from scalable_pot._version import __version__


@dataclass(frozen=True)
class Settings:
    """What decides the answer, apart from the data."""

    method: str
    options: Options
    prior: float | str  # or "auto"
    noise: float
    seed: int
    metric: str | None = None  # None where the costs are stored
    scale: str | None = None
    refine: bool = False

    @staticmethod
    def checked(
        method: object, prior: object, noise: object, seed: object, **rest: Any
    ) -> "Settings":
        noise = check_number("noise", noise, 0, 1)
        if not (isinstance(prior, str) and prior == "auto"):
            prior = check_number("prior", prior, 0, 1, above=True)
            _check_noise(noise, prior)
        if not isinstance(refine := rest.pop("refine", False), bool | np.bool_):
            raise InputError(f"refine must be True or False, not {refine!r}")
        seed = check_count("seed", seed, 0)
        settings = Settings(*choose_method(method), prior, noise, seed, refine=bool(refine), **rest)
        settings._check_learning()
        return settings

    def _check_learning(self) -> None:
        if not (self.refine or self.prior == "auto"):
            return
        needs = ("refine" if self.refine else 'prior="auto"') + " learns from features that both "
        if self.metric is None:
            raise InputError(f"{needs}inputs share, and stored costs have none")
        if not METHODS[self.method].shares_features:
            raise InputError(f"{needs}inputs share, so it cannot go with method {self.method!r}")


class _Ranking(NamedTuple):
    """All rows' scores, where they are cut, and the model that does the same for new rows."""

    scores: Blocks[Floats]
    cut: Cut
    model: Model

    def chunks(self, prefix: str, rows: Rows) -> Blocks[Chunks]:
        return self.scores.map(_label_chunks, Blocks.of(rows.spans), self.cut, prefix)


def run(
    inputs: Inputs, costs: Costs, features: Features | None, settings: Settings, job: Job
) -> Result:
    if job.begin({**inputs.identity, **asdict(settings)}):
        return Result(StoredContents.open(job.out))

    rows, runner = inputs.rows, job.runner
    prior, estimate = _choose_prior(rows, features, settings, runner)
    n, m, noise = len(rows), len(costs), settings.noise
    row_weight, labelled = (1 - noise) / n, round(prior * n)
    problem = Problem(rows, costs, row_weight, np.full(m, (prior + noise) / m), prior, features)
    solution = METHODS[settings.method].solve(problem, settings.options, runner)

    def rank(scores: Blocks[Floats], scorer: Scorer, scorer_cut: float | None = None) -> _Ranking:
        cut = find_cut(scores, rows.spans, labelled, settings.seed, runner)
        scaling = features.scaling if features else Scaling()
        model_cut = cut.score if scorer_cut is None else scorer_cut
        if isinstance(scorer, MarginScorer) and labelled:
            # Scores split tied margins by the share that moved, which a new row does not have.
            model_cut = math.floor(model_cut / scorer.step) * scorer.step
        return _Ranking(scores, cut, Model(rows.width, inputs.layout, scaling, scorer, model_cut))

    plain = rank(solution.answers.map(lambda answer: answer.scores), solution.scorer, solution.cut)
    rankings = {"": plain}  # by their path in the result
    if settings.refine and features is not None:
        from scalable_pot._learning.refine import refine  # scikit-learn is slow to import

        refined = rank(*refine(rows, features, plain.scores, plain.cut, prior, runner))
        rankings = {"": refined, "transport/": plain}

    fields: dict[str, Any] = {"certificate/prices": solution.prices}
    for path, (scores, cut, model) in rankings.items():
        sample = draw_sample(rows, features, scores, cut, labelled, runner)
        fields |= _under(f"{path}model/", model.fields()) | {f"{path}summary/cut": cut.score}
        fields |= _under(f"{path}sample/", sample._asdict())
    fields |= _under("summary/", _summary(inputs, problem, solution, settings, estimate, runner))

    ids = None if inputs.ids is None else split(inputs.ids, rows.spans, runner)
    labels = [ranking.chunks(path, rows) for path, ranking in rankings.items()]
    chunks = solution.answers.map(_chunks, Blocks.of(rows.spans), row_weight, ids, *labels)
    return Result(deliver(chunks, rows.spans, fields, job), model=rankings[""].model)


def _choose_prior(
    rows: Rows, features: Features | None, settings: Settings, runner: Runner
) -> tuple[float, PriorEstimate | None]:
    if not isinstance(settings.prior, str):
        return settings.prior, None
    assert features is not None
    estimate = estimate_from(rows, features.positives, features.scaling, runner)
    if round(estimate.prior * len(rows)) == 0:
        raise InputError(
            'prior="auto" finds no unlabeled row that resembles the known positives, which '
            "happens if they are not a random sample of all positives; give the prior as a number"
        )
    _check_noise(settings.noise, estimate.prior)
    announce(estimate, stacklevel=4)
    return estimate.prior, estimate


def _check_noise(noise: float, prior: float) -> None:
    if prior + noise > 1 + 1e-12 or noise == 1:
        raise InputError(f"noise must be at most 1 - prior = {1 - prior:g}, not {noise!r}")


def _summary(
    inputs: Inputs,
    problem: Problem,
    solution: Solution,
    settings: Settings,
    estimate: PriorEstimate | None,
    runner: Runner,
) -> Fields:
    return {
        **asdict(settings),
        "version": __version__,
        "prior": problem.mass,
        "prior_interval": estimate and list(estimate.interval),
        "prior_caveat": estimate and estimate.caveat,
        "rows": len(problem.rows),
        "positives": len(problem.costs),
        "labelled": round(problem.mass * len(problem.rows)),
        "cost": solution.cost,
        "lower_bound": solution.lower_bound,
        "gap": solution.gap,
        "history": solution.history,
        "seconds": dict(runner.progress.seconds),
        "id_name": inputs.id_name,
        "has_ids": inputs.ids is not None,
    }


def _under(prefix: str, fields: Fields) -> dict[str, Any]:
    return {prefix + name: value for name, value in fields.items()}


def _label_chunks(scores: Floats, span: range, cut: Cut, prefix: str) -> Chunks:
    return _under(prefix, {"labels": cut.labels(scores, span), "scores": scores})


def _chunks(
    answer: Answer, span: range, row_weight: float, ids: Array | None, *labels: Chunks
) -> Chunks:
    return {
        **{name: values for chunks in labels for name, values in chunks.items()},
        "mass": moved_share(answer, row_weight),
        "plan/row": answer.row.astype(np.int64) + span.start,
        "plan/column": answer.column.astype(np.int32),
        "plan/flow": answer.flow,
        **({} if ids is None else {"ids": ids}),
    }
