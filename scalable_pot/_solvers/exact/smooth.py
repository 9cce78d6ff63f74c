"""Newton steps on the entropy-smoothed dual, over listed arcs.

At temperature T a row spreads its mass in proportion to exp(-reduced cost / T). The dual's
gradient is then each column's capacity less its load, and its Hessian is the Laplacian of a graph
on the columns. Both are sums over blocks.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import logsumexp, softmax

from scalable_pot._numerics.jit import kernel, vector_kernel
from scalable_pot._solvers.exact.arcs import Arcs
from scalable_pot._types import Array, Bools, Floats, Ints

_CUT_OFF = 20.0  # temperatures; an arc beyond this carries nothing
_MAJOR, _MINOR = 0.05, 1e-4  # shares of a row. The Hessian joins major arcs to all above minor.
_PROBES = 16  # columns
_INERTIA = 1e-3  # rows; an imbalance below this moves no price far


class Edges(NamedTuple):
    """The matrix `summed + left.T @ right`, where the factors have a row for each open row.

    A row with k arcs makes k^2 edges, so the factors are smaller until many rows share edges.
    """

    summed: csr_array
    left: csr_array
    right: csr_array

    def merge(self, other: "Edges") -> "Edges":
        if not self.left.nnz + other.left.nnz:
            return self._replace(summed=self.summed + other.summed)
        left = vstack([self.left, other.left], "csr")
        right = vstack([self.right, other.right], "csr")
        return Edges(self.summed + other.summed, left, right).compact()

    def compact(self) -> "Edges":
        """Multiply the factors out, unless a few columns show that this would take more room."""
        summed, left, right = self
        by_column, stride = left.T.tocsr(), -(-left.shape[1] // _PROBES)
        if stride * (by_column[::stride] @ right).nnz > 2 * (left.nnz + right.nnz):
            return self
        return Edges(summed + by_column @ right, left[:0], right[:0])

    def symmetrised(self) -> tuple[Callable[[Floats], Floats], Floats]:
        """The symmetric part: a function that multiplies by it, and its diagonal."""
        summed, left, right = (matrix.astype(np.float64) for matrix in self)
        summed, left_t, right_t = summed + summed.T, left.T, right.T

        def times(x: Floats) -> Floats:
            factored = left_t @ (right @ x) + right_t @ (left @ x) if left.nnz else 0.0
            return np.asarray((summed @ x + factored) / 2)

        return times, summed.diagonal() / 2 + left.multiply(right).sum(axis=0)


class Sums(NamedTuple):
    value: float  # less its unsmoothed value at the base prices, to keep it small and precise
    load: Floats
    edges: Edges  # T times the Laplacian's weights, before they are symmetrised

    def merge(self, other: "Sums") -> "Sums":
        return Sums(self.value + other.value, self.load + other.load, self.edges.merge(other.edges))


def smooth_sums(arcs: Arcs, base: Floats, prices: Floats, temperature: float) -> Sums:
    value, load, major, both = _spread(arcs, base, prices, temperature)
    shape = len(major[2]) - 1, len(prices)
    nothing = csr_array((len(prices), len(prices)), dtype=np.float32)
    edges = Edges(nothing, csr_array(major, shape), csr_array(both, shape)).compact()
    value -= float(arcs.settled @ (prices - base))
    return Sums(value, load + arcs.settled, edges)


@vector_kernel
def _decay(x: float) -> float:
    """exp(-x) to 1e-10, and 0 beyond the cut-off. Unlike the library's, it vectorises."""
    z = min(x, _CUT_OFF) / -64
    e = 1 + z * (1 + z * (1 / 2 + z * (1 / 6 + z * (1 / 24 + z * (1 / 120 + z / 720)))))
    for _ in range(6):
        e *= e
    return e if x < _CUT_OFF else 0.0


@kernel
def _spread(
    arcs: Arcs, base: Floats, prices: Floats, temperature: float
) -> tuple[float, Floats, tuple[Array, Ints, Ints], tuple[Array, Ints, Ints]]:
    start, column, cost, weight, _, _ = arcs
    value, odds, coldness = 0.0, np.empty(len(cost)), 1 / temperature
    for i in range(len(weight)):
        own, listed = odds[start[i] : start[i + 1]], column[start[i] : start[i + 1]]
        costs, best, best_at_base = cost[start[i] : start[i + 1]], np.inf, np.inf
        for k in range(len(own)):
            own[k] = costs[k] - prices[np.uint32(listed[k])]
            best = min(best, own[k])
            best_at_base = min(best_at_base, costs[k] - base[np.uint32(listed[k])])
        for k in range(len(own)):
            own[k] = (own[k] - best) * coldness
        value += weight[i] * (best - best_at_base)
    for k in range(len(odds)):
        odds[k] = _decay(odds[k])

    load = np.zeros(len(prices))
    a_data, b_data = np.empty(len(cost) + 1, np.float32), np.empty(len(cost) + 1, np.float32)
    a_column, b_column = np.empty(len(cost) + 1, np.int32), np.empty(len(cost) + 1, np.int32)
    a_start, b_start = np.zeros(len(start), np.int32), np.zeros(len(start), np.int32)
    rows = 0
    for i in range(len(weight)):
        own, listed = odds[start[i] : start[i + 1]], column[start[i] : start[i + 1]]
        total = own.sum()
        value -= weight[i] * temperature * np.log(total)

        a, b = np.uint32(a_start[rows]), np.uint32(b_start[rows])
        is_major, major_total, to_share = min(_MAJOR * total, 1.0), 0.0, 1 / total
        for k in range(len(own)):
            load[np.uint32(listed[k])] += weight[i] * own[k] * to_share
            a_column[a], a_data[a] = listed[k], own[k] * to_share
            a += np.uint32(own[k] >= is_major)
            major_total += own[k] * (own[k] >= is_major)
        # A minor arc stands on one side of the product only, and for its minor peers too.
        as_major, as_minor = weight[i] * to_share, weight[i] * 2 / major_total
        for k in range(len(own)):
            b_column[b] = listed[k]
            b_data[b] = own[k] * (as_major if own[k] >= is_major else as_minor)
            b += np.uint32(own[k] > _MINOR)
        if b > b_start[rows] + 1:
            rows += 1
            a_start[rows], b_start[rows] = a, b
    a, b = a_start[rows], b_start[rows]
    major = a_data[:a], a_column[:a], a_start[: rows + 1]
    return value, load, major, (b_data[:b], b_column[:b], b_start[: rows + 1])


class Model:
    """The smoothed dual around some prices. The dummy row, which is dense, joins here."""

    def __init__(
        self,
        sums: Sums,
        capacity: Floats,
        spare: float,
        base: Floats,
        prices: Floats,
        temperature: float,
    ) -> None:
        self.prices, self.temperature, self.spare = prices, temperature, spare
        relative = (prices[:-1] - base[:-1].max()) / temperature
        self.spread = softmax(relative)
        self.value = (
            sums.value + capacity @ (prices - base) - spare * temperature * logsumexp(relative)
        )
        self.gradient = (capacity - sums.load)[:-1] - spare * self.spread
        self.edges = sums.edges

    def step(self, limit: float, pinned: Bools) -> Floats:
        """A Newton step, damped to about `limit` for each price. Pinned prices stay."""
        edges, loops = self.edges.symmetrised()
        damping = np.abs(self.gradient) * self.temperature / limit + _INERTIA
        degree = edges(np.ones(len(loops)))[:-1] + self.spare * self.spread + damping
        diagonal, free = degree - loops[:-1] - self.spare * self.spread**2, ~pinned

        def hessian(x: Floats) -> Floats:
            shared = self.spare * self.spread * (self.spread @ x)
            return np.asarray(free * (degree * x - edges(np.append(x, 0.0))[:-1] - shared))

        shape, diagonal = (len(free), len(free)), np.maximum(diagonal, damping)
        step, _ = cg(
            LinearOperator(shape, hessian, dtype=np.float64),
            free * self.gradient * self.temperature,
            rtol=1e-3,
            maxiter=500,
            M=LinearOperator(shape, lambda x: x / diagonal, dtype=np.float64),
        )
        return np.append(step, 0.0)
