"""Sliced transport: many one-dimensional problems in place of one in many dimensions."""

from scalable_pot._methods.sliced.options import Sliced
from scalable_pot._methods.sliced.scores import SlicedScorer
from scalable_pot._methods.sliced.solve import solve_sliced

__all__ = ["Sliced", "SlicedScorer", "solve_sliced"]
