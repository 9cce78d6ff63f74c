"""The Gromov loss of a plan T and its gradient, with no n x n matrix of distances.

    L(T) = sum over i, j, k, l of (|x_i - x_k|^2 - |y_j - y_l|^2)^2 T[i, j] T[k, l]

Lift each point to f(x) = (1, |x|^2, x). Then |x_i - x_k|^2 = f(x_i) . A f(x_k) for a fixed
matrix A, so L depends on T only through the second moments of the lifted points under T.
`PlanMoments` holds those, and adds up over blocks of rows. For a small sample of very wide rows
the distances are smaller than the moments, and `PlanGradient` works from them instead.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from scalable_pot._numerics.centre import centre_of
from scalable_pot._types import Floats, Ints


class PlanMoments(NamedTuple):
    """The second moments of the lifted rows x and positives y, weighted by a plan.

    They are taken about the plan's own centres: fourth powers about a far origin would cancel.
    """

    x_centre: Floats
    y_centre: Floats
    xx: Floats  # the sum of T[i, j] f(x_i) f(x_i)^T
    yy: Floats  # likewise of f(y_j) f(y_j)^T
    xy: Floats  # and of f(x_i) f(y_j)^T

    @staticmethod
    def of(x: Floats, y: Floats, plan: csr_array) -> "PlanMoments":
        p, q = plan.sum(axis=1), plan.sum(axis=0)
        used = np.flatnonzero(p)
        x_centre, fx, xx = _spread(x[used], p[used])
        y_centre, fy, yy = _spread(y, q)
        return PlanMoments(x_centre, y_centre, xx, yy, fx.T @ (plan[used] @ fy))

    @staticmethod
    def of_product(x: Floats, y: Floats, mass: float) -> "PlanMoments":
        """The moments of the dense plan that spreads `mass` evenly over all pairs."""
        x_centre, _, xx = _spread(x, np.full(len(x), mass / len(x)))
        y_centre, _, yy = _spread(y, np.full(len(y), mass / len(y)))
        return PlanMoments(x_centre, y_centre, xx, yy, np.outer(xx[0], yy[0]) / mass)

    @property
    def mass(self) -> float:
        return float(self.xx[0, 0])

    def merge(self, other: "PlanMoments") -> "PlanMoments":
        """The moments of the sum of two plans."""
        if not (self.mass and other.mass):
            return self if self.mass else other
        share = other.mass / (self.mass + other.mass)
        x_centre = self.x_centre + share * (other.x_centre - self.x_centre)
        y_centre = self.y_centre + share * (other.y_centre - self.y_centre)
        sums = map(np.add, self._about(x_centre, y_centre), other._about(x_centre, y_centre))
        return PlanMoments(x_centre, y_centre, *sums)

    def towards(self, other: "PlanMoments", step: float) -> "PlanMoments":
        """The moments of (1 - step) times this plan plus step times the other."""
        if step in (0, 1):
            return other if step else self
        return self._times(1 - step).merge(other._times(step))

    def aligned(self) -> "PlanMoments":
        """As if the plan matched the two sides' principal axes, longest with longest."""
        x_axes, y_axes = _axes(self.xx), _axes(self.yy)
        rank = min(len(x_axes), len(y_axes))
        xy = self.xy.copy()
        xy[2:, 2:] = x_axes[:, :rank] @ y_axes[:, :rank].T
        return self._replace(xy=xy)

    def loss(self) -> float:
        xx, yy, xy = (np.vdot(_sandwich(s), s) for s in (self.xx, self.yy, self.xy))
        return max(float(xx + yy - 2 * xy), 0.0)

    def gradient(self) -> "LossGradient":
        forms = _sandwich(self.xx), _sandwich(self.yy), -2 * _sandwich(self.xy)
        return LossGradient(self.x_centre, self.y_centre, *forms)

    def _times(self, factor: float) -> "PlanMoments":
        return self._replace(xx=factor * self.xx, yy=factor * self.yy, xy=factor * self.xy)

    def _about(self, x_centre: Floats, y_centre: Floats) -> tuple[Floats, Floats, Floats]:
        dx, dy = x_centre - self.x_centre, y_centre - self.y_centre
        return _shift(self.xx, dx, dx), _shift(self.yy, dy, dy), _shift(self.xy, dx, dy)


class LossGradient(NamedTuple):
    """C = half the gradient of L at a plan T, for which <C, T> = L(T).

    C[i, j] = f(x_i) . xx f(x_i) + f(y_j) . yy f(y_j) + f(x_i) . xy f(y_j)
    """

    x_centre: Floats
    y_centre: Floats
    xx: Floats
    yy: Floats
    xy: Floats

    def factors(self, x: Floats, y: Floats) -> tuple["RowFactor", Floats]:
        """A map u and a matrix v with C[i, j] = u(x_i) . v[j], for rows x_i like those of `x`.

        Each coordinate is about as large in u as in v, which keeps a float32 product accurate.
        """
        fy = _lift(y - self.y_centre)
        if len(self.xy) <= fy.shape[1]:  # the narrower space decides the width
            mix, v = np.eye(len(self.xy)), fy @ self.xy.T
        else:
            mix, v = self.xy, fy
        mix = np.column_stack([np.eye(len(mix), 1), mix])
        v = np.column_stack([np.ones(len(y)), _quadratic(fy, self.yy), v])
        u = RowFactor(self.x_centre, self.xx, mix)
        weight = np.sqrt(_sizes(v) / _sizes(u.embed(x)))
        return RowFactor(self.x_centre, self.xx * weight[0], mix * weight[1:]), v / weight

    def dense(self, x: Floats, y: Floats) -> Floats:
        fx, fy = _lift(x - self.x_centre), _lift(y - self.y_centre)
        costs: Floats = np.linalg.multi_dot([fx, self.xy, fy.T])
        costs += _quadratic(fx, self.xx)[:, None]
        costs += _quadratic(fy, self.yy)
        return costs


class RowFactor(NamedTuple):
    """u(x) = (f . form f, f mix), with f the lift of x about `centre`."""

    centre: Floats
    form: Floats
    mix: Floats

    def embed(self, x: Floats) -> Floats:
        fx = _lift(x - self.centre)
        return np.column_stack([_quadratic(fx, self.form), fx @ self.mix])


class PlanGradient(NamedTuple):
    """A plan T and half the gradient there, C, from the squared distances D and E.

    With p and q the plan's marginals, C = D^2 p + E^2 q - 2 D T E, squared cell by cell, and the
    loss is <C, T>. Only D's columns for the rows that move are needed.
    """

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


def _lift(points: Floats) -> Floats:
    return np.column_stack([np.ones(len(points)), np.einsum("ij,ij->i", points, points), points])


def _spread(points: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """The weighted centre, the points lifted about it, and their second moments."""
    centre = centre_of(points, weights)
    lifted = _lift(points - centre)
    rooted = lifted * np.sqrt(weights)[:, None]
    return centre, lifted, rooted.T @ rooted


def _axes(moments: Floats) -> Floats:
    """Principal axes as columns, longest first, each pointing to where the far points lie."""
    variances, axes = np.linalg.eigh(moments[2:, 2:])
    signs = np.where(moments[1, 2:] @ axes < 0, -1.0, 1.0)
    return np.asarray(axes * signs * np.sqrt(variances.clip(0)))[:, ::-1]


def _quadratic(lifted: Floats, form: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", lifted @ form, lifted))


def _sandwich(moments: Floats) -> Floats:
    """A M A, where A swaps the first two coordinates and multiplies the others by -2."""
    result = 4 * moments
    for side in result, result.T:
        side[:2] = side[1::-1] / -2
    return result


def _shift(moments: Floats, left: Floats, right: Floats) -> Floats:
    """From moments of f(a) f(b)^T to those of f(a - left) f(b - right)^T."""
    result = moments.copy()
    for side, d in (result, left), (result.T, right):
        side[1] += (d @ d) * side[0] - 2 * d @ side[2:]
    # Both sides' changes to the coordinates at once, as one product of rank two.
    dx, dy = np.r_[0, 0, left], np.r_[0, 0, right]
    result -= np.array([dx, result[:, 0] - dx * result[0, 0]]).T @ np.array([result[0], dy])
    return result


def _sizes(factor: Floats) -> Floats:
    """Each column's mean size, kept above 0 so that one can divide by it."""
    sizes = np.abs(factor).mean(axis=0)
    return np.asarray(sizes + 1e-12 * sizes.max())
