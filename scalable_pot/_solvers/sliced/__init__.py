"""Sliced transport: many one-dimensional problems in place of one in many dimensions."""

from scalable_pot._solvers.sliced.options import Sliced
from scalable_pot._solvers.sliced.scores import SlicedScorer
from scalable_pot._solvers.sliced.solve import solve_sliced

__all__ = ["Sliced", "SlicedScorer", "solve_sliced"]
