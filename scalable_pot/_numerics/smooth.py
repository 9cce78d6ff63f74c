"""Newton steps on the entropy-smoothed dual, over listed arcs.

At temperature T a row spreads its mass in proportion to exp(-reduced cost / T). The dual's
gradient is then each column's capacity less its load, and its Hessian is the Laplacian of a graph
on the columns. Both are sums over blocks.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import logsumexp, softmax

from scalable_pot._numerics.arcs import Arcs
from scalable_pot._numerics.jit import kernel
from scalable_pot._types import Array, Bools, Floats, Ints

_CUT_OFF = 20.0  # temperatures; an arc beyond this carries nothing
_MAJOR, _MINOR = 0.05, 1e-4  # shares of a row. The Hessian joins major arcs to all above minor.
_INERTIA = 1e-3  # rows; an imbalance below this moves no price far


class Sums(NamedTuple):
    value: float  # less its unsmoothed value at the base prices, to keep it small and precise
    load: Floats
    edges: scipy.sparse.csr_array  # T times the Laplacian's weights, before they are symmetrised

    def merge(self, other: "Sums") -> "Sums":
        return Sums(self.value + other.value, self.load + other.load, self.edges + other.edges)


def smooth_sums(arcs: Arcs, base: Floats, prices: Floats, temperature: float) -> Sums:
    value, load, major, both = _spread(arcs, base, prices, temperature)
    shape = len(major[2]) - 1, len(prices)
    edges = scipy.sparse.csr_array(major, shape).T.tocsr() @ scipy.sparse.csr_array(both, shape)
    value -= float(arcs.settled @ (prices - base))
    return Sums(value, load + arcs.settled, edges)


@kernel
def _spread(
    arcs: Arcs, base: Floats, prices: Floats, temperature: float
) -> tuple[float, Floats, tuple[Array, Ints, Ints], tuple[Array, Ints, Ints]]:
    start, column, cost, weight, _, _ = arcs
    value, load, share = 0.0, np.zeros(len(prices)), np.empty(len(prices))
    a_data, b_data = np.empty(len(cost), np.float32), np.empty(len(cost), np.float32)
    a_column, b_column = np.empty(len(cost), np.int32), np.empty(len(cost), np.int32)
    a_start, b_start = np.zeros(len(start), np.int32), np.zeros(len(start), np.int32)
    rows = 0
    for i in range(len(weight)):
        first, size = start[i], start[i + 1] - start[i]
        best = best_at_base = np.inf
        for k in range(size):
            share[k] = cost[first + k] - prices[column[first + k]]
            best = min(best, share[k])
            best_at_base = min(best_at_base, cost[first + k] - base[column[first + k]])
        total = 0.0
        for k in range(size):
            regret = (share[k] - best) / temperature
            share[k] = np.exp(-regret) if regret < _CUT_OFF else 0.0
            total += share[k]
        value += weight[i] * (best - best_at_base - temperature * np.log(total))

        a, b = a_start[rows], b_start[rows]
        is_major, major_total = min(_MAJOR * total, 1.0), 0.0
        for k in range(size):
            load[column[first + k]] += weight[i] * share[k] / total
            if share[k] >= is_major:
                a_column[a], a_data[a] = column[first + k], share[k] / total
                a, major_total = a + 1, major_total + share[k]
        for k in range(size):
            if share[k] > _MINOR:
                # A minor arc stands on one side of the product only, and for its minor peers too.
                part = share[k] / total if share[k] >= is_major else 2 * share[k] / major_total
                b_column[b], b_data[b] = column[first + k], weight[i] * part
                b += 1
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
        edges = (self.edges + self.edges.T).astype(np.float64) / 2
        damping = np.abs(self.gradient) * self.temperature / limit + _INERTIA
        degree = edges.sum(axis=1)[:-1] + self.spare * self.spread + damping
        edges, free = edges[:-1, :-1], ~pinned
        diagonal = degree - edges.diagonal() - self.spare * self.spread**2

        def hessian(x: Floats) -> Floats:
            shared = self.spare * self.spread * (self.spread @ x)
            return np.asarray(free * (degree * x - edges @ x - shared))

        shape, diagonal = edges.shape, np.maximum(diagonal, damping)
        step, _ = cg(
            LinearOperator(shape, hessian, dtype=np.float64),
            free * self.gradient * self.temperature,
            rtol=1e-3,
            maxiter=500,
            M=LinearOperator(shape, lambda x: x / diagonal, dtype=np.float64),
        )
        return np.append(step, 0.0)
