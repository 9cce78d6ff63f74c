"""A ranking of all rows: their scores, where they are cut, and the same for new rows."""

from dataclasses import dataclass, field, replace

import numpy as np

from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._learning.calibration import Calibration, calibrate
from scalable_pot._learning.refine import refine_scores
from scalable_pot._pipeline.delivery import Chunks
from scalable_pot._pipeline.inputs import Inputs
from scalable_pot._results.fields import Fields, under
from scalable_pot._results.model import Model, Takes
from scalable_pot._solvers.labels import Cut, find_cut
from scalable_pot._solvers.margins import MarginScorer
from scalable_pot._solvers.problem import Answer, Features, Solution
from scalable_pot._solvers.ties import break_ties
from scalable_pot._types import Array, Floats


@dataclass(frozen=True)
class Target:
    """How many rows get label 1, and what is believed about them."""

    labelled: int
    mass: float  # that the transport moves
    prior: float | None  # None where the user gave a count


@dataclass(frozen=True)
class Ranking:
    scores: Blocks[Floats]
    cut: Cut
    model: Model
    findings: Fields = field(default_factory=dict)  # its quality and importances

    def chunks(self, labels: Blocks[Array]) -> Blocks[Chunks]:
        return self.scores.map(_chunks, labels, self.model.calibration)

    def fields(self) -> Fields:
        return {**under("model/", self.model.fields()), **self.findings}


def rank_by_transport(
    solution: Solution, inputs: Inputs, features: Features | None, target: Target, runner: Runner
) -> Ranking:
    rows, scorer = inputs.rows, solution.scorer
    scores = solution.answers.map(_scores_of)
    known = solution.known_cuts.get(target.labelled)
    cut = known or find_cut(scores, rows.spans, target.labelled, rows.seed, runner)
    model_cut = cut.score if solution.cut is None else solution.cut
    if isinstance(scorer, MarginScorer):
        ranked = break_ties(scores, cut, scorer, rows, inputs.scaling, target.labelled, runner)
        scores, cut, scorer, model_cut = ranked
    takes: Takes = "costs" if features is None else "sparse" if rows.is_sparse else "dense"
    id_name = None if inputs.ids is None else inputs.id_name
    model = Model(
        rows.width, inputs.layout, inputs.scaling, scorer, model_cut, takes, None, id_name
    )
    return Ranking(scores, cut, model)


def rank_by_learning(
    transport: Ranking, inputs: Inputs, features: Features, target: Target, runner: Runner
) -> Ranking:
    rows = inputs.rows
    names, groups = inputs.layout.origins(rows.width)
    scores, scorer, held_out, importances = refine_scores(
        rows, features, transport.scores, transport.cut, target.mass, runner, groups
    )
    cut = find_cut(scores, rows.spans, target.labelled, rows.seed, runner)
    calibration = None if target.prior is None else calibrate(held_out, target.prior)
    chances = calibration(held_out.unlabeled) if calibration else None
    quality = held_out.quality(cut.score, target.labelled, target.prior, chances)
    findings = {
        "quality": quality and quality.to_json(),
        "importances/values": importances,
        "importances/columns": names and list(names),
    }
    model = replace(transport.model, scorer=scorer, cut=cut.score, calibration=calibration)
    return Ranking(scores, cut, model, findings)


def _scores_of(answer: Answer) -> Floats:
    return answer.scores


def _chunks(scores: Floats, labels: Array, calibration: Calibration | None) -> Chunks:
    calibrated = {"probabilities": calibration(scores).astype(np.float32)} if calibration else {}
    return {"labels": labels, "scores": scores, **calibrated}
