"""The two feature spaces, in units where fourth powers neither overflow nor vanish."""

import math
from dataclasses import dataclass

import numpy as np

from scalable_pot._data.scaling import Moments, Scaling
from scalable_pot._errors import InputError
from scalable_pot._execute.runner import Runner
from scalable_pot._solvers.problem import Problem
from scalable_pot._types import Array, Floats

MAX_COLUMNS = 4096  # a block's moments are a square matrix of this side
_WIDEST_RADIUS, _WIDEST_RATIO = 1e70, 1e30
_LEAST_SPAN = 1e-150  # its square is still a normal float


@dataclass(frozen=True)
class RowPoints:
    """From input rows to points."""

    scaling: Scaling
    unit: float

    def __call__(self, values: Array) -> Floats:
        return self.scaling(values) / self.unit


@dataclass(frozen=True)
class Spaces:
    rows: RowPoints
    positives: Floats  # as points
    loss_unit: float  # from the points' loss to the one that is reported

    @staticmethod
    def of(problem: Problem, normalize: bool, runner: Runner) -> "Spaces":
        assert problem.features is not None
        positives, scaling = problem.features.positives, problem.features.scaling
        _check(problem.features.metric, max(problem.rows.width, positives.shape[1]))
        moments = problem.rows.values.map(lambda values: Moments.of(scaling(values)))
        sides = runner.fold("Measuring", moments, Moments.merge), Moments.of(positives)
        _check_spans(sides, normalize)
        ours, theirs = map(_spacing, sides)
        if normalize:
            return Spaces(RowPoints(scaling, ours or 1.0), positives / (theirs or 1.0), 1.0)
        unit = theirs or ours or 1.0
        if not 1 / _WIDEST_RADIUS < unit < _WIDEST_RADIUS or ours > _WIDEST_RATIO * unit:
            raise InputError(
                f"distances of about {ours:.0e} in unlabeled and {theirs:.0e} in positives put the "
                "Gromov loss out of range; scale the inputs or set normalize=True"
            )
        return Spaces(RowPoints(scaling, unit), positives / unit, unit**4)


def _check(metric: str, columns: int) -> None:
    if metric not in ("euclidean", "sqeuclidean"):
        raise InputError(
            "the gromov method compares squared Euclidean distances, so metric must be "
            f"euclidean or sqeuclidean, not {metric!r}"
        )
    if columns > MAX_COLUMNS:
        raise InputError(
            f"an input has {columns:,} columns and the gromov method's limit is {MAX_COLUMNS:,}; "
            "reduce their dimension first"
        )


def _check_spans(sides: tuple[Moments, Moments], normalize: bool) -> None:
    """Points whose squared distances underflow would pass for one point."""
    spans = [float(np.max(side.high - side.low)) for side in sides]
    for span in spans if normalize else [max(spans)]:
        if 0 < span < _LEAST_SPAN:
            raise InputError(
                f"an input's values differ by at most {span:.0e}, which is too little to square; "
                "multiply them by a constant"
            )


def _spacing(moments: Moments) -> float:
    """The root of the mean squared distance between two points. Exactly 0 if all are the same."""
    squares = np.sum(moments.squares, where=moments.high > moments.low)
    return math.sqrt(2 * squares / moments.rows)
