"""Try the starts side by side on a sample, then descend from the best over all rows."""

import warnings
from typing import NamedTuple

import numpy as np

from scalable_pot._data.scaling import Scaling
from scalable_pot._errors import ConvergenceWarning
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._solvers.gromov.blocked import Blocked
from scalable_pot._solvers.gromov.descent import Descent, descend
from scalable_pot._solvers.gromov.in_memory import descend_on_sample
from scalable_pot._solvers.gromov.moments import PlanMoments
from scalable_pot._solvers.gromov.options import Gromov
from scalable_pot._solvers.gromov.plans import entries_of, matrix_of
from scalable_pot._solvers.gromov.sample import Sample
from scalable_pot._solvers.gromov.scores import GromovScorer, answer
from scalable_pot._solvers.gromov.spaces import Spaces
from scalable_pot._solvers.gromov.starts import first_plan
from scalable_pot._solvers.labels import find_cut
from scalable_pot._solvers.problem import Answer, Entries, Problem, Solution
from scalable_pot._types import Array, Floats, Ints


def solve_gromov(problem: Problem, options: Gromov, runner: Runner) -> Solution:
    rows = problem.rows
    spaces = Spaces.of(problem, options.normalize, runner)
    sample = Sample.of(problem, spaces, runner)
    best = _best_trial(sample, options, problem.seed, runner)
    plan = matrix_of(Entries(best.row, best.column, best.flow), sample.shape)
    moments = PlanMoments.of(sample.rows, sample.positives, plan)

    if sample.shape == (len(rows), len(spaces.positives)):
        blocks = Blocks.of(entries_of(plan[span.start : span.stop]) for span in rows.spans)
        descent = Descent(blocks, moments, best.prices, best.losses.tolist(), best.converged)
    else:
        blocked = Blocked(problem, spaces, runner.share(spaces.positives), sample.rows, runner)
        descent = descend(blocked, blocked.vertex(moments), options)
    if not descent.converged:
        warnings.warn(
            f"the Gromov loss was still falling after max_iter={options.max_iter} steps",
            ConvergenceWarning,
            stacklevel=4,
        )

    scorer = GromovScorer.of(descent.state, descent.prices, spaces, sample.rows)
    margins = rows.values.map(_margins, spaces.rows.scaling, runner.share(scorer)).held()
    answers = descent.plan.map(answer, margins, problem.row_weights).held()
    longest = runner.fold("Scoring", answers.map(_count_entries), max)
    cut = find_cut(margins, rows.spans, round(problem.mass * len(rows)), problem.seed, runner)
    history = [{"cost": loss * spaces.loss_unit} for loss in descent.losses]
    cost = history[-1]["cost"]
    return Solution(
        answers=answers,
        longest_plan=longest,
        cost=cost,
        scorer=scorer,
        cut=cut.score,
        history=history,
    )


class _Trial(NamedTuple):
    """One start's descent, in the form that a checkpoint stores."""

    row: Ints
    column: Ints
    flow: Floats
    prices: Floats
    losses: Floats
    converged: bool


def _best_trial(sample: Sample, options: Gromov, seed: int, runner: Runner) -> _Trial:
    trials = Blocks.of(range(options.starts)).map(_try_start, runner.share(sample), options, seed)
    trials = runner.saved(trials, "gromov-starts", _Trial)
    return min(runner.gather("Trying starts", trials), key=lambda trial: trial.losses[-1])


def _try_start(start: int, sample: Sample, options: Gromov, seed: int) -> _Trial:
    found = descend_on_sample(sample, first_plan(sample, start, seed), options)
    return _Trial(*entries_of(found.plan), found.prices, np.array(found.losses), found.converged)


def _count_entries(block: Answer) -> int:
    return len(block.flow)


def _margins(values: Array, scaling: Scaling, scorer: GromovScorer) -> Floats:
    return scorer(scaling(values))
