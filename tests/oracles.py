"""Answers from the definitions, which share no code with the package."""

import numpy as np
import scipy.sparse
from scipy.optimize import linprog


def pu_weights(n, m, prior, noise=0.0):
    return np.full(n, (1 - noise) / n), np.full(m, (prior + noise) / m)


def lp_plan(costs, p, q, mass):
    """The optimal partial plan, by HiGHS on a problem scaled to its tolerances."""
    n, m = costs.shape
    unit = p.mean()
    typical = np.median(np.abs(costs)) or 1.0
    sums = scipy.sparse.vstack(
        [
            scipy.sparse.kron(scipy.sparse.eye(n), np.ones((1, m))),
            scipy.sparse.kron(np.ones((1, n)), scipy.sparse.eye(m)),
        ]
    )
    solved = linprog(
        costs.ravel() / typical,
        A_ub=sums,
        b_ub=np.concatenate([p, q]) / unit,
        A_eq=np.ones((1, n * m)),
        b_eq=[mass / unit],
        options={"dual_feasibility_tolerance": 1e-9},
    )
    assert solved.success, solved.message
    return solved.x.reshape(n, m) * unit


def lp_cost(costs, p, q, mass):
    return float((lp_plan(costs, p, q, mass) * costs).sum())


def dual_bound(costs, p, q, mass, prices):
    margins = (prices - costs).max(axis=1)
    return q @ prices - (q.sum() - mass) * prices.max() - p @ np.maximum(margins, 0)


def assert_feasible(plan, p, q, mass):
    assert plan.shape == (len(p), len(q))
    assert plan.min() >= 0
    assert (plan.sum(axis=1) <= p * (1 + 1e-9)).all()
    assert (plan.sum(axis=0) <= q * (1 + 1e-9)).all()
    np.testing.assert_allclose(plan.sum(), mass, rtol=1e-9)
