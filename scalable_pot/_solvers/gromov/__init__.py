"""Partial Gromov-Wasserstein: for positives that live in another feature space."""

from scalable_pot._solvers.gromov.solve import Gromov, GromovScorer, solve_gromov

__all__ = ["Gromov", "GromovScorer", "solve_gromov"]
