"""The Gromov loss and its gradient from distances, which on wide data are smaller than moments.

With p and q the plan's marginals, half the gradient is C = D^2 p + E^2 q - 2 D T E, squared
cell by cell, and the loss is <C, T>. Only D's columns for the rows that move are needed.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from scalable_pot._numerics.centre import centre_of
from scalable_pot._types import Floats, Ints


class PlanGradient(NamedTuple):
    plan: csr_array
    gradient: Floats

    @staticmethod
    def of(x: Floats, e: Floats, plan: csr_array) -> "PlanGradient":
        """For the rows `x` and the positives' squared distances `e`."""
        p, q = plan.sum(axis=1), plan.sum(axis=0)
        used = np.flatnonzero(p)
        d = squared_distances(x, used)
        gradient = d @ (-2 * plan[used] @ e)
        gradient += (np.square(d, out=d) @ p[used])[:, None]
        gradient += np.square(e) @ q
        return PlanGradient(plan, gradient)

    def loss(self) -> float:
        entries = self.plan.tocoo()
        return max(float(self.gradient[entries.coords] @ entries.data), 0.0)

    def towards(self, other: "PlanGradient", step: float) -> "PlanGradient":
        if step in (0, 1):
            return other if step else self
        return PlanGradient(*((1 - step) * a + step * b for a, b in zip(self, other, strict=True)))


def squared_distances(points: Floats, some: Ints | slice = slice(None)) -> Floats:
    """From all points to some, by a product about their centre: a distant origin would cancel."""
    points = points - centre_of(points[some])
    squares = np.einsum("ij,ij->i", points, points)
    distances: Floats = points @ (-2 * points[some]).T
    distances += squares[:, None]
    distances += squares[some]
    return distances
