"""The sliced method's score: along each direction, how much of a row's bin moved."""

from typing import NamedTuple

import numpy as np

from scalable_pot._costs import embedding
from scalable_pot._data.scaling import Scaling
from scalable_pot._solvers.problem import Problem
from scalable_pot._solvers.sliced.line import solve_line
from scalable_pot._solvers.sliced.slices import Slices
from scalable_pot._types import Floats, Ints

# With a logarithm, one direction that rules a row out outweighs several that cannot tell. The
# floor keeps a bin that holds no positive by chance from being a veto.
_FLOOR = 0.05


class SlicedScorer(NamedTuple):
    metric: str
    centre: Floats
    directions: Floats
    edges: Floats
    table: Floats  # directions x bins: what each bin adds to the score

    def __call__(self, rows: Floats) -> Floats:
        return self.of_points(embedding(self.metric, Scaling())(rows))

    def of_points(self, points: Floats) -> Floats:
        """For rows that are embedded already."""
        return Slices(self.centre, self.directions, self.edges).look_up(points, self.table)


def score_table(problem: Problem, positions: Floats, rows: Ints, positives: Ints) -> Floats:
    """Solve each direction's problem, from how many rows and positives its bins hold."""
    supply = rows * float(problem.row_weights)
    demand = positives * problem.column_weights.mean()
    lines = zip(positions, supply, demand, strict=True)
    moved = np.array([solve_line(*line, problem.mass)[0] for line in lines])
    # Only a new row can fall in an empty bin. It would move if positives were there.
    shares = np.divide(moved, supply, out=(demand > 0).astype(np.float64), where=rows > 0)
    return np.asarray(np.log(shares + _FLOOR) / len(shares))
