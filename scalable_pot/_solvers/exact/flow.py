"""Exact transport over listed arcs, by a network simplex that starts from good prices.

The arcs may not be able to fill every column. A box then keeps the prices finite: a column at its
upper wall may stay short, and one at its lower wall may overflow. That mass is the slack.

Prices advance in strides, each within a small box of its own, in which few arcs can enter. So the
work follows how wrong the prices are, where POT's solver always starts cold.
"""

from typing import NamedTuple

import numpy as np

from scalable_pot._interrupts import off_main_thread
from scalable_pot._solvers.exact.arcs import Arcs
from scalable_pot._solvers.exact.basis import Basis
from scalable_pot._solvers.exact.pivots import LOW_WALL, candidates, pivot
from scalable_pot._types import Floats

_FIRST_STRIDE, _STRIDE_GROWTH = 1 / 4, 1.8  # the first is in windows
_ROUND_OFF = 4e-16  # of the total mass


class Flow(NamedTuple):
    prices: Floats
    flow: Floats  # per arc
    slack: float  # 0 if the flow fills each column exactly
    basis: Basis


@off_main_thread
def solve_flow(
    arcs: Arcs,
    weight: Floats,
    capacity: Floats,
    radius: Floats,
    windows: Floats,
    seed: int,
    basis: Basis | None = None,
) -> Flow:
    """Send each row's `weight` along its arcs so as to fill the columns, at the least cost.

    Prices start from 0, so costs should be reduced ones. They may change by up to `radius`, and
    `windows` say by about how much they will. A `basis` that was optimal for some of the arcs
    needs few pivots, and no strides.
    """
    m = len(capacity) - 1
    chosen, least = arcs.cheapest(np.zeros(m + 1))
    regret = arcs.cost - np.repeat(least, arcs.size)
    tree = (basis or Basis.greedy(arcs, chosen, weight, capacity)).tree(arcs)
    # The simplex breaks ties by position, so positions are drawn at random.
    order = np.random.default_rng(seed).permutation(len(weight))
    round_off = _ROUND_OFF * (weight.sum() + np.abs(capacity).sum())

    prices = tree.potential[: m + 1]
    stride = _FIRST_STRIDE * np.append(windows[:m].clip(np.median(windows[:m])), 0.0)
    stride = stride if basis is None else radius.copy()
    left, growth = np.inf, _STRIDE_GROWTH
    while True:
        low, high = (prices - stride).clip(-radius, radius), (prices + stride).clip(-radius, radius)
        near, row, column, cost = candidates(
            arcs.start, arcs.column, regret, order, tree.arc, low, high
        )
        pivot(near, row, column, cost, regret, low, high, *tree)
        slack = np.where(tree.arc[:m] < 0, tree.flow[:m], 0.0)
        can_go_on = np.where(tree.arc[:m] == LOW_WALL, (low > -radius)[:m], (high < radius)[:m])
        before, left = left, slack[can_go_on].sum()
        if left <= 100 * round_off:
            break
        growth = 2 * growth if left > 0.9 * before else _STRIDE_GROWTH
        stride *= growth

    flow, used = np.zeros(len(regret)), (tree.arc >= 0) & (tree.flow > 0)
    used[:m] &= tree.flow[:m] > round_off
    flow[tree.arc[used]] = tree.flow[used]
    missed = float(slack.sum()) if slack.sum() > 100 * round_off else 0.0
    return Flow(prices.copy(), flow, missed, Basis(tree.arc, tree.flow))
