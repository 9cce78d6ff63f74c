"""The exact method: the optimum with a certificate, at the price of a few passes."""

from scalable_pot._solvers.exact.solve import Exact, solve_exact
from scalable_pot._solvers.exact.start import WarmStart

__all__ = ["Exact", "WarmStart", "solve_exact"]
