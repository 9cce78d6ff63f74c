"""Small dense partial transport problems, by POT's network simplex. No other module calls POT.

POT's answer is only as good as its input is tame: it stops early, loses small costs beside a huge
one and misjudges large masses, at best with a warning. So it is given a normalised problem, and its
plan is accepted only once its own duals prove it optimal.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from scalable_pot._errors import InputError, RunError
from scalable_pot._types import Array, Bools, Floats, Ints

_OPTIMAL = 1  # POT's result code
_NO_LIMIT = 2**62
_TOLERANCE = 1e-9  # on the duality gap, against a typical cost of the plan
_ROUND_OFF = 1e-14  # of a flow, against the total
_HEADROOM = 1e3
_ROUNDS = 40  # each gains about nine digits, so these span all of float64
_LISTED = 10  # cheapest arcs of each row and each column, in a sparse solve
_SPARSE_SOLVES = 4  # before a dense one is cheaper


class Vertex(NamedTuple):
    """The entries of an optimal plan, and the prices that prove it."""

    row: Ints
    column: Ints
    flow: Floats
    prices: Floats  # a row moves only if its margin, max_j (g[j] - C[i, j]), is at least 0


def solve_partial(
    costs: Array, p: Array, q: Array, mass: float, start: Vertex | None = None
) -> Vertex:
    """Minimise <C, T> over T >= 0 with row sums <= p, column sums <= q and a total of `mass`.

    All weights and the mass must be positive. `start`, the answer for the same weights and similar
    costs, saves most of the time.
    """
    costs, p, q = (np.asarray(values, np.float64) for values in (costs, p, q))
    _check(costs, p, q, mass)
    n, m = costs.shape
    mass = min(mass, p.sum(), q.sum())
    total = p.sum() + q.sum() - mass
    supply = np.append(p, q.sum() - mass) / total
    demand = np.append(q, p.sum() - mass) / total
    reduced = _with_dummies(costs)
    level = reduced[0, m]
    if supply[n] <= _ROUND_OFF:
        supply, reduced = supply[:n], reduced[:n]

    potentials, listed = np.zeros(m + 1), None
    if start is not None:
        potentials[:m] = start.prices - level
        reduced -= potentials
        listed = _feasible_arcs(start, reduced.shape, n)
    reduced -= reduced.min(axis=1, keepdims=True)
    ceiling = reduced.max() or 1.0
    for attempt in range(_ROUNDS):
        if listed is not None:
            listed |= _cheapest_arcs(reduced)
        row, column, flow, step = _network_simplex(supply, demand, reduced, ceiling, listed)
        potentials += step
        reduced -= step
        reduced -= reduced.min(axis=1, keepdims=True)
        regret, real = reduced[row, column], (row < n) & (column < m)
        allowed = _TOLERANCE * _typical(costs, row[real], column[real]) * mass / total
        # Where the costs in use are all but 0, the potentials' own round-off is larger than they.
        if regret @ flow <= max(allowed, _ROUND_OFF * np.median(np.abs(potentials))):
            prices = potentials[:m] - potentials[m] + level
            return Vertex(row[real], column[real], flow[real] * total, prices)
        if listed is None:
            # Reduced costs have the same optimum, and those far above any in use can be cut down.
            ceiling = _HEADROOM * regret.max()
        elif attempt + 1 == _SPARSE_SOLVES or np.mean(regret > _TOLERANCE * ceiling) > 0.25:
            listed = None  # the start was too far off
    raise RunError(f"the network simplex could not prove a {n} x {m} plan optimal")


def _check(costs: Floats, p: Floats, q: Floats, mass: float) -> None:
    if not np.isfinite(costs).all():
        row, column = np.argwhere(~np.isfinite(costs))[0]
        raise InputError(f"the cost at row {row}, column {column} is {costs[row, column]}")
    if mass > min(p.sum(), q.sum()) * (1 + 1e-9):
        raise InputError(f"mass must be at most {min(p.sum(), q.sum()):g}, not {mass:g}")


def _with_dummies(costs: Floats) -> Floats:
    """Add a column for the mass that rows keep, and a row for what columns do not receive."""
    n, m = costs.shape
    extended = np.zeros((n + 1, m + 1))
    extended[:n, :m] = costs
    # Any constant would do. One among the costs keeps the differences that matter small.
    extended[:n, m] = np.median(costs.min(axis=1))
    # Flow between the dummies would move more than the mass. At this price it never pays.
    extended[n, m] = 2 * np.ptp(costs) or 1.0
    return extended


def _feasible_arcs(start: Vertex, shape: tuple[int, ...], n: int) -> Bools:
    """Those of a plan and of the dummies, which together can carry all the mass."""
    listed = np.zeros(shape, np.bool_)
    listed[start.row, start.column] = listed[n:] = listed[:, -1] = True
    return listed


def _cheapest_arcs(reduced: Floats) -> Bools:
    """The lowest few of each row and of each column, and any that tie with them."""
    of_row, of_column = (_low_value(side.copy()) for side in (reduced, reduced.T))
    return np.asarray((reduced <= of_row[:, None]) | (reduced <= of_column))


def _low_value(lines: Floats) -> Floats:
    lines.partition(rank := min(_LISTED, lines.shape[1]) - 1)
    return lines[:, rank]


def _network_simplex(
    supply: Floats, demand: Floats, costs: Floats, ceiling: float, listed: Bools | None
) -> tuple[Ints, Ints, Floats, Floats]:
    """The plan's entries and the columns' potentials, for costs that are cut at `ceiling`."""
    import ot  # slow to import, and most runs do not need it

    if listed is None:
        tame = np.minimum(costs, ceiling)
        tame /= ceiling
    else:
        arcs = np.divmod(np.flatnonzero(listed), len(demand))
        tame = coo_array((np.minimum(costs[arcs] / ceiling, 1), arcs), shape=costs.shape)
    plan, log = ot.emd(supply, demand, tame, _NO_LIMIT, log=True, check_marginals=False)
    if log["result_code"] != _OPTIMAL:  # warning filters are shared by threads, so are no guard
        raise RunError(f"the network simplex failed: {log['warning']}")
    plan = plan if listed is None else plan.toarray()
    row, column = np.divmod(np.flatnonzero(plan > _ROUND_OFF), len(demand))
    return row, column, plan[row, column], (log["v"] - np.median(log["v"])) * ceiling


def _typical(costs: Floats, row: Ints, column: Ints) -> float:
    """A size of cost that a few huge ones do not inflate."""
    used = np.abs(costs[row, column])
    if used.any():
        return float(np.median(used[used > 0]))
    return float(np.abs(costs).min(where=costs != 0, initial=np.inf))
