"""The second step: a score for every row, and the function that gives new rows theirs."""

from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._learning.quality import HeldOut
from scalable_pot._learning.refine import refine_scores
from scalable_pot._pipeline.prepare import DataSet
from scalable_pot._pipeline.settings import Settings
from scalable_pot._pipeline.target import Target
from scalable_pot._solvers.labels import Cut
from scalable_pot._solvers.problem import Problem, Scorer, Solution
from scalable_pot._solvers.registry import METHODS
from scalable_pot._types import Floats


@dataclass(frozen=True)
class Ranking:
    scores: Blocks[Floats]  # of the run's rows, higher for more positive ones
    scorer: Scorer  # for new rows
    problem: Problem  # the transport behind it,
    solution: Solution  # whose plan and certificate the result carries
    held_out: HeldOut | None = None  # these two where it was learned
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
    return Ranking(solution.answers.map(attrgetter("scores")), solution.scorer, problem, solution)


def score_by_learning(
    transport: Ranking, cut: Cut, data: DataSet, target: Target, runner: Runner
) -> Ranking:
    """The rows above the transport's `cut` are the likely ones, of which learners see more."""
    assert data.features is not None
    groups = data.table.layout.origins(data.rows.width)[1]
    scores, scorer, held_out, importances = refine_scores(
        data.rows, data.features, transport.scores, cut, target.mass, runner, groups
    )
    return replace(
        transport, scores=scores, scorer=scorer, held_out=held_out, importances=importances
    )
