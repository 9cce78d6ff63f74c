"""The second step: a score for every row, and the function that gives new rows theirs."""

import math
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._learning.evidence import Evidence
from scalable_pot._learning.refine import ReviewedRows, refine_scores
from scalable_pot._pipeline.prepare import DataSet, column_title
from scalable_pot._pipeline.reviewed import Review
from scalable_pot._pipeline.settings import Settings
from scalable_pot._pipeline.target import Target
from scalable_pot._solvers.labels import Cut
from scalable_pot._solvers.margins import MarginScorer
from scalable_pot._solvers.problem import Problem, Scorer, Solution
from scalable_pot._solvers.registry import METHODS
from scalable_pot._types import Floats

_MOST_SKIPPED = 2_000  # reviewed rows without an outcome, whose scores the quality allows for


@dataclass(frozen=True)
class Ranking:
    scores: Blocks[Floats]  # of the run's rows, higher for more positive ones
    scorer: Scorer  # for new rows
    problem: Problem  # the transport behind it,
    solution: Solution  # whose plan and certificate the result carries
    evidence: Evidence | None = None  # these two where it was learned
    importances: Floats | None = None


def score_by_transport(
    data: DataSet, target: Target, settings: Settings, runner: Runner
) -> Ranking:
    n, m, noise = len(data.rows), len(data.costs), settings.noise
    column_weights = np.full(m, (target.mass + noise) / m)
    problem = Problem(
        data.rows, data.costs, (1 - noise) / n, column_weights, target.mass, data.features
    )
    solution = METHODS[settings.method].solve(problem, settings.options, runner)
    scorer = solution.scorer
    if data.has_row_costs and isinstance(scorer, MarginScorer):
        scorer = scorer._replace(has_row_costs=True)
    return Ranking(solution.answers.map(attrgetter("scores")), scorer, problem, solution)


def score_by_learning(
    transport: Ranking, cut: Cut, data: DataSet, target: Target, runner: Runner
) -> Ranking:
    """The rows above the transport's `cut` are the likely ones, of which learners see more."""
    assert data.features is not None
    reviewed, layout, estimate = data.reviewed, data.table.layout, target.estimate
    names, owners = layout.origins(data.rows.width)
    scores, scorer, held_out, importances = refine_scores(
        data.rows,
        data.features,
        transport.scores,
        cut,
        target.mass,
        runner,
        owners,
        prior=target.remaining_prior,
        known_ids=data.positive_ids,
        reviewed=_judged(reviewed) if reviewed else None,
    )
    skipped_scores = None
    if reviewed and len(skipped := np.flatnonzero(reviewed.outcomes < 0)):
        some = skipped[:: math.ceil(len(skipped) / _MOST_SKIPPED)]
        skipped_scores = scorer(data.scaling(reviewed.values[some]))
    # An only column carries the whole ranking, which is not worth saying.
    used = np.flatnonzero(importances).tolist() if len(importances) > 1 else []
    evidence = Evidence.of(
        held_out,
        target.prior,
        skipped=data.verdicts.skipped,
        skipped_scores=skipped_scores,
        least_prior_ratio=estimate.interval[0] / estimate.prior if estimate else 1.0,
        left_out=data.dropped_columns,
        importances={column_title(names, at): importances[at] for at in used},
    )
    return replace(
        transport, scores=scores, scorer=scorer, evidence=evidence, importances=importances
    )


def _judged(reviewed: Review) -> ReviewedRows | None:
    judged = np.flatnonzero(reviewed.outcomes >= 0)
    values, outcomes, ids = reviewed.values[judged], reviewed.outcomes[judged], reviewed.ids[judged]
    return ReviewedRows(values, outcomes == 1, ids) if len(judged) else None
