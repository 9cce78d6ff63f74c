"""Mini-batch transport: small exact solves that share their prices."""

from scalable_pot._solvers.minibatch.options import MiniBatch
from scalable_pot._solvers.minibatch.solve import solve_minibatch

__all__ = ["MiniBatch", "solve_minibatch"]
