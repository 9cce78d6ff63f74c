"""Other solvers of the same problem. Each maps (unlabeled, positives, prior) to its plan's cost.

Each builds its own Euclidean cost matrix, by the matrix product, which is the fastest way.
"""

import warnings

import numpy as np
import ot
from ortools.graph.python.min_cost_flow import SimpleMinCostFlow

_NO_ITERATION_LIMIT = 2**31 - 1
_COST_STEPS = 1e7  # OR-Tools takes whole numbers
_ENTROPIC_SHARE = 0.02  # of the mean cost


def emd(unlabeled, positives, prior) -> float:
    """The network simplex, with one dummy column that takes the mass that stays."""
    a, b, costs = _problem(unlabeled, positives, prior)
    costs = np.pad(costs, ((0, 0), (0, 1)))
    with warnings.catch_warnings(action="error", category=UserWarning):
        plan = ot.emd(a, np.append(b, 1 - prior), costs, numItermax=_NO_ITERATION_LIMIT)
    return float(np.vdot(plan, costs))


def partial_wasserstein(unlabeled, positives, prior) -> float:
    a, b, costs = _problem(unlabeled, positives, prior)
    mass = min(prior, b.sum())  # POT refuses a total that rounds below the mass
    plan = ot.partial.partial_wasserstein(a, b, costs, mass, numItermax=_NO_ITERATION_LIMIT)
    return float(np.vdot(plan, costs))


def entropic(unlabeled, positives, prior) -> float:
    """Not exact: its cost is above the optimum by an amount that the smoothing decides."""
    a, b, costs = _problem(unlabeled, positives, prior)
    smoothing, mass = _ENTROPIC_SHARE * costs.mean(), min(prior, b.sum())
    plan = ot.partial.entropic_partial_wasserstein(a, b, costs, smoothing, mass, stopThr=1e-9)
    return float(np.vdot(plan, costs))


def min_cost_flow(unlabeled, positives, prior) -> float:
    """OR-Tools, on costs rounded to seven digits. Each row supplies m units."""
    costs = np.pad(_problem(unlabeled, positives, prior)[2], ((0, 0), (0, 1))).ravel()
    n, m, moved = len(unlabeled), len(positives), round(prior * len(unlabeled))
    solver = SimpleMinCostFlow()
    arcs = solver.add_arcs_with_capacity_and_unit_cost(
        np.repeat(np.arange(n, dtype=np.int32), m + 1),
        np.tile(np.arange(n, n + m + 1, dtype=np.int32), n),
        np.full(len(costs), m),
        np.rint(costs * (_COST_STEPS / costs.max())).astype(np.int64),
    )
    supplies = np.repeat([m, -moved, -(n - moved) * m], [n, m, 1])
    solver.set_nodes_supplies(np.arange(n + m + 1, dtype=np.int32), supplies)
    if (status := solver.solve()) != solver.OPTIMAL:
        raise RuntimeError(f"OR-Tools ended with {status}")
    return float(solver.flows(arcs) @ costs) / (n * m)


def _problem(unlabeled, positives, prior) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    n, m = len(unlabeled), len(positives)
    costs = ot.dist(unlabeled.astype(np.float64), positives.astype(np.float64), "euclidean")
    return np.full(n, 1 / n), np.full(m, prior / m), costs


EXACT_PEERS = {
    "ot.emd": emd,
    "ot.partial.partial_wasserstein": partial_wasserstein,
    "OR-Tools min-cost flow": min_cost_flow,
}
PEERS = {**EXACT_PEERS, "POT entropic partial": entropic}
