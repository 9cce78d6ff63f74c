"""Partial Gromov-Wasserstein: for positives that live in another feature space."""

from scalable_pot._solvers.gromov.options import Gromov
from scalable_pot._solvers.gromov.scores import GromovScorer
from scalable_pot._solvers.gromov.solve import solve_gromov

__all__ = ["Gromov", "GromovScorer", "solve_gromov"]
