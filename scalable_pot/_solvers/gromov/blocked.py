"""The whole problem, with its plans in blocks on the workers. Each vertex is an exact solve."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from scalable_pot._costs import LowRankCosts
from scalable_pot._execute.blocks import Blocks, Shared
from scalable_pot._execute.checkpoint import digest
from scalable_pot._execute.runner import Runner
from scalable_pot._solvers.exact import Exact, WarmStart, solve_exact
from scalable_pot._solvers.gromov.descent import Iterate
from scalable_pot._solvers.gromov.moments import PlanMoments, RowFactor
from scalable_pot._solvers.gromov.plans import entries_of, matrix_of
from scalable_pot._solvers.gromov.spaces import RowPoints, Spaces
from scalable_pot._solvers.problem import Answer, Entries, Problem, Solution
from scalable_pot._types import Array, Floats


class _Prices(NamedTuple):
    values: Floats


@dataclass
class Blocked:
    problem: Problem
    spaces: Spaces
    positives: Shared[Floats]  # those of `spaces`
    typical_rows: Floats  # as points
    runner: Runner
    start: WarmStart | None = None  # from the last vertex

    def vertex(self, at: PlanMoments) -> Iterate[Blocks[Entries], PlanMoments]:
        """A rerun finds each vertex in the checkpoint, and so retraces the descent cheaply."""
        runner, name = self.runner, f"gromov-{digest(*at)}"
        solve = cache(partial(self._solve, at))

        def prices() -> _Prices:
            found = solve().prices
            assert found is not None
            return _Prices(found)

        remembered = runner.remember(f"{name}-prices", prices, _Prices).values
        count = len(self.problem.rows.spans)
        if runner.checkpoint and runner.checkpoint.blocks(name, Entries).count() == count:
            plan = runner.restored(name, Entries, count)
        else:
            plan = runner.saved(solve().answers.map(_entries), name, Entries)
        drift = np.sqrt(np.mean((remembered - self.start.prices) ** 2)) if self.start else np.inf
        self.start = WarmStart(remembered, float(drift))
        points = self.problem.rows.values.map(self.spaces.rows)
        moments = plan.map(_moments, points, self.positives)
        total = runner.fold("Measuring the loss", moments, PlanMoments.merge)
        return Iterate(plan, total, remembered)

    def blend(self, plan: Blocks[Entries], other: Blocks[Entries], step: float) -> Blocks[Entries]:
        spans, columns = Blocks.of(self.problem.rows.spans), len(self.spaces.positives)
        return self.runner.run("Stepping", plan.map(_blend, other, step, spans, columns).held())

    def _solve(self, at: PlanMoments) -> Solution:
        row_factor, factors = at.gradient().factors(self.typical_rows, self.spaces.positives)
        costs = LowRankCosts(partial(_embed, self.spaces.rows, row_factor), factors)
        linear = replace(self.problem, costs=costs, features=None)
        with _no_checkpoint(self.runner):
            return solve_exact(linear, Exact(), self.runner, start=self.start)


@contextmanager
def _no_checkpoint(runner: Runner) -> Iterator[None]:
    """The exact method names its work as if it ran once."""
    checkpoint, runner.checkpoint = runner.checkpoint, None
    try:
        yield
    finally:
        runner.checkpoint = checkpoint


def _embed(points: RowPoints, row_factor: RowFactor, values: Array) -> Floats:
    return row_factor.embed(points(values))


def _entries(answer: Answer) -> Entries:
    return Entries(answer.row.astype(np.int32), answer.column.astype(np.int32), answer.flow)


def _moments(plan: Entries, points: Floats, positives: Floats) -> PlanMoments:
    return PlanMoments.of(points, positives, matrix_of(plan, (len(points), len(positives))))


def _blend(plan: Entries, other: Entries, step: float, span: range, columns: int) -> Entries:
    shape = len(span), columns
    return entries_of((1 - step) * matrix_of(plan, shape) + step * matrix_of(other, shape))
