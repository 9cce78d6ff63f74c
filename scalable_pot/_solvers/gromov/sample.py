"""A part of the problem that is small enough for one task, on which the starts compete."""

from dataclasses import dataclass

import numpy as np

from scalable_pot._data.blocking import BLOCK_CELLS
from scalable_pot._errors import InputError
from scalable_pot._execute.runner import Runner
from scalable_pot._solvers.gromov.moments import PlanMoments
from scalable_pot._solvers.gromov.spaces import Spaces
from scalable_pot._solvers.problem import Problem
from scalable_pot._solvers.simplex import Vertex, solve_partial
from scalable_pot._types import Floats

POSITIVES = 512
LEAST_ROWS, MOST_ROWS = 1024, 8192
_MOVING_ROWS = 128  # a small prior needs more rows for this many to move


@dataclass(frozen=True)
class Sample:
    rows: Floats
    positives: Floats
    row_total: float
    column_total: float
    mass: float

    @staticmethod
    def of(problem: Problem, spaces: Spaces, runner: Runner) -> "Sample":
        """Small inputs are taken whole, and in their own order."""
        size = min(_MOVING_ROWS / problem.mass, MOST_ROWS, BLOCK_CELLS / problem.rows.width)
        rows = spaces.rows(problem.rows.sample(max(int(size), LEAST_ROWS), runner).values)
        drawn = np.random.default_rng(problem.seed).permutation(len(spaces.positives))[:POSITIVES]
        totals = problem.row_total, float(problem.column_weights.sum())
        return Sample(rows, spaces.positives[np.sort(drawn)], *totals, problem.mass)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.positives)

    def transport(self, costs: Floats, start: Vertex | None = None) -> Vertex:
        n, m = self.shape
        p, q = np.full(n, self.row_total / n), np.full(m, self.column_total / m)
        vertex = solve_partial(costs, p, q, self.mass, start)
        if vertex.flow.sum() < 0.99 * self.mass:  # the simplex drops flows below its round-off
            raise InputError(f"a prior of {self.mass:g} is lost in the gromov method's round-off")
        return vertex

    def gradient(self, at: PlanMoments) -> Floats:
        return at.gradient().dense(self.rows, self.positives)
