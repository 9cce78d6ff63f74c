"""Exact transport over listed arcs, by a network simplex that starts from good prices.

The arcs may not be able to fill every column. A box then keeps the prices finite: a column at its
upper wall may stay short, and one at its lower wall may overflow. That mass is the slack.

Prices advance in strides, each within a small box of its own, in which few arcs can enter. So the
work follows how wrong the prices are, where POT's solver always starts cold.
"""

from itertools import count
from typing import NamedTuple

import numpy as np

from scalable_pot._interrupts import off_main_thread
from scalable_pot._solvers.exact.arcs import Arcs
from scalable_pot._solvers.exact.pivots import HIGH_WALL, LOW_WALL, Tree, candidates, pivot
from scalable_pot._types import Floats, Ints

_FIRST_STRIDE, _STRIDE_GROWTH = 1 / 8, 1.6  # the first is in windows
_ROUND_OFF = 4e-16  # of the total mass


class Flow(NamedTuple):
    prices: Floats
    flow: Floats  # per arc
    slack: float  # 0 if the flow fills each column exactly


@off_main_thread
def solve_flow(
    arcs: Arcs, weight: Floats, capacity: Floats, radius: Floats, windows: Floats, seed: int
) -> Flow:
    """Send each row's `weight` along its arcs so as to fill the columns, at the least cost.

    Prices start from 0, so costs should be reduced ones. They may change by up to `radius`, and
    `windows` say by about how much they will.
    """
    m = len(capacity) - 1
    chosen, least = arcs.cheapest(np.zeros(m + 1))
    regret = arcs.cost - np.repeat(least, arcs.size)
    tree = _first_tree(arcs.column[chosen], chosen, weight, capacity)
    # The simplex breaks ties by position, so positions are drawn at random.
    order = np.random.default_rng(seed).permutation(len(weight))
    round_off = _ROUND_OFF * (weight.sum() + np.abs(capacity).sum())

    prices = tree.potential[: m + 1]
    stride = _FIRST_STRIDE * np.append(windows[:m].clip(np.median(windows[:m])), 0.0)
    for strides in count():
        low, high = (prices - stride).clip(-radius, radius), (prices + stride).clip(-radius, radius)
        near = candidates(arcs.start, arcs.column, regret, order, tree.arc, low, high)
        pivot(*near, regret, low, high, *tree)
        slack = np.where(tree.arc[:m] < 0, tree.flow[:m], 0.0)
        can_go_on = np.where(tree.arc[:m] == LOW_WALL, (low > -radius)[:m], (high < radius)[:m])
        if slack[can_go_on].sum() <= 100 * round_off:
            break
        stride *= _STRIDE_GROWTH ** (1 + strides // 12)

    flow, used = np.zeros(len(regret)), (tree.arc >= 0) & (tree.flow > 0)
    used[:m] &= tree.flow[:m] > round_off
    flow[tree.arc[used]] = tree.flow[used]
    return Flow(prices.copy(), flow, float(slack.sum()) if slack.sum() > 100 * round_off else 0.0)


def _first_tree(choice: Ints, chosen: Ints, weight: Floats, capacity: Floats) -> Tree:
    """Each row hangs from its choice, and each column from the wall that takes up its excess."""
    m, nodes = len(capacity) - 1, len(capacity) + len(weight)
    excess = np.bincount(choice, weight, m + 1) - capacity
    parent = np.concatenate([np.full(m + 1, m), choice]).astype(np.uint32)
    arc = np.concatenate([np.where(excess >= 0, LOW_WALL, HIGH_WALL), chosen])
    after, before = np.arange(2 * nodes, dtype=np.uint32), np.arange(2 * nodes, dtype=np.uint32)
    ring = np.append(np.arange(m), nodes + m)
    after[ring], before[ring] = np.roll(ring, -1), np.roll(ring, 1)
    return Tree(parent, arc, np.append(np.abs(excess), weight), np.zeros(nodes), after, before)
