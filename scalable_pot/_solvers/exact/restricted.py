"""The transport problem restricted to listed arcs, with prices held in a box.

The arcs may not be able to fill every column. The box is then what keeps prices finite, and the
mass that had to be made up at its walls is the slack.
"""

from typing import NamedTuple

import numpy as np

from scalable_pot._interrupts import off_main_thread
from scalable_pot._numerics.jit import kernel
from scalable_pot._solvers.exact.arcs import Arcs, cheapest, narrow
from scalable_pot._solvers.exact.flow import balance
from scalable_pot._types import Floats, Ints

_SHRINK = 4.0
_FINEST = 1e-12  # slop, against the box; any less would be lost in the prices' round-off
_CRUMB = 4e-16  # mass, against the total


class Box(NamedTuple):
    low: Floats
    high: Floats


class Transport(NamedTuple):
    prices: Floats
    row: Ints
    column: Ints
    flow: Floats
    slack: float  # 0 if the flow fills each column exactly


@off_main_thread
def solve_restricted(
    arcs: Arcs, capacity: Floats, prices: Floats, box: Box, doubt: float, accuracy: float
) -> Transport:
    """Fill the columns so that no row regrets its arcs by more than `accuracy`.

    `doubt` is about how wrong `prices` are. Each round allows a smaller regret than the last and
    looks only at the arcs that could matter at that scale.
    """
    # Relative to the given prices all numbers are small, however far out a positive lies.
    cost = arcs.cost - prices[arcs.column]
    arcs = arcs._replace(cost=cost, origin=np.arange(len(arcs.weight), dtype=np.int32))
    _subtract_row_minima(arcs.start, cost)
    box = Box(box.low - prices, box.high - prices)
    accuracy = max(accuracy, _FINEST * float((box.high - box.low).max()))

    change, window, slop = np.zeros_like(prices), doubt, max(doubt / 8, accuracy)
    open_before = np.inf
    while True:
        chosen, _ = cheapest(arcs.start, arcs.column, cost, change)
        near = narrow(arcs, change, window)
        change, flow, slack = _solve_in_box(near, capacity, change, box, slop)
        regret = _worst_regret(arcs, chosen, near, flow, change)
        if regret > 2 * slop:  # an arc outside the window has become the better one
            window = max(2 * window, 1.5 * regret)
        elif regret <= accuracy or slop <= accuracy:
            break
        else:
            window = 3 * min(slop, regret)
            # Once the window stops settling rows, larger strides cost no more than small ones.
            stride = _SHRINK**2 if len(near.cost) > 0.8 * open_before else _SHRINK
            open_before = len(near.cost)
            slop = max(window / (3 * stride), accuracy)

    settled = np.ones(len(chosen), bool)
    settled[near.origin] = False
    used = flow > _CRUMB * capacity.sum()
    return Transport(
        prices + change,
        np.concatenate([np.flatnonzero(settled), near.origin[near.row[used]]]),
        np.concatenate([arcs.column[chosen[settled]], near.column[used]]),
        np.concatenate([arcs.weight[settled], flow[used]]),
        slack if slack > 100 * _CRUMB * capacity.sum() else 0.0,
    )


def _solve_in_box(
    arcs: Arcs, capacity: Floats, prices: Floats, box: Box, slop: float
) -> tuple[Floats, Floats, float]:
    # Each wall is a heavy row with two arcs. One waits in the dummy for the price of column j to
    # reach the upper wall, and one waits in column j for it to reach the lower wall.
    m, size, total = len(prices) - 1, len(arcs.cost), capacity.sum()
    own, dummy, free = np.arange(m, dtype=np.int32), np.full(m, m, np.int32), np.zeros(m)
    start = np.concatenate([arcs.start, size + 2 * np.arange(1, 2 * m + 1)])
    column = np.concatenate([arcs.column, np.column_stack([dummy, own, own, dummy]).ravel()])
    wall_costs = np.column_stack([free, box.high[:m], box.low[:m], free])
    cost = np.concatenate([arcs.cost, wall_costs.ravel()])

    chosen, _ = cheapest(arcs.start, arcs.column, arcs.cost, prices)
    flow = np.zeros(len(cost))
    flow[chosen], flow[size::2] = arcs.weight, total
    excess = arcs.settled + np.bincount(arcs.column[chosen], arcs.weight, m + 1) - capacity
    excess[m] -= excess.sum()  # round-off in the totals belongs to the dummy
    prices = prices.copy()
    balance(start, column, cost, flow, excess, prices, slop, _CRUMB * total)
    return prices, flow[:size], float(flow[size + 1 :: 2].sum())


@kernel
def _subtract_row_minima(start: Ints, cost: Floats) -> None:
    for i in range(len(start) - 1):
        least = np.inf
        for a in range(start[i], start[i + 1]):
            least = min(least, cost[a])
        for a in range(start[i], start[i + 1]):
            cost[a] -= least


@kernel
def _worst_regret(arcs: Arcs, chosen: Ints, near: Arcs, flow: Floats, prices: Floats) -> float:
    """Rows of `near` use the arcs with flow, and the other rows their `chosen` arc."""
    paid = np.empty(len(chosen))
    for i in range(len(chosen)):
        paid[i] = arcs.cost[chosen[i]] - prices[arcs.column[chosen[i]]]
    for k, i in enumerate(near.origin):
        paid[i] = -np.inf
        for a in range(near.start[k], near.start[k + 1]):
            if flow[a] > 0:
                paid[i] = max(paid[i], near.cost[a] - prices[near.column[a]])
    worst = 0.0
    for i in range(len(chosen)):
        if arcs.weight[i] > 0:
            for a in range(arcs.start[i], arcs.start[i + 1]):
                worst = max(worst, paid[i] - (arcs.cost[a] - prices[arcs.column[a]]))
    return worst
