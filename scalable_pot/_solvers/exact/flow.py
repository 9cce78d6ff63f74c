"""Exact transport over listed arcs, by a network simplex that starts from good prices.

The arcs may not be able to fill every column. A box then keeps the prices finite: a column at its
upper wall may stay short, and one at its lower wall may overflow. That mass is the slack.

The box starts small and grows while there is slack, and only the rows that could change column
within it are priced. So the work follows how wrong the prices are, where POT's solver starts cold.
"""

from itertools import count
from typing import NamedTuple

import numpy as np

from scalable_pot._interrupts import off_main_thread
from scalable_pot._numerics.jit import kernel, step
from scalable_pot._solvers.exact.arcs import Arcs
from scalable_pot._types import Array, Floats, Ints

_FIRST_STRIDE, _STRIDE_GROWTH = 1 / 32, 1.6  # the first is in windows
_LEAST_PRICED, _PRICED_PER_NODE = 32, 0.5  # arcs
_MOST_PIVOTS = 200  # per node; only round-off could use them up, by cycling
_COST_ROUND_OFF = 2.0**-44
_MASS_ROUND_OFF = 4e-16  # of the total
_LOW_WALL, _HIGH_WALL = -1, -2  # in place of an arc's number


class Flow(NamedTuple):
    prices: Floats
    flow: Floats  # per arc
    slack: float  # 0 if the flow fills each column exactly


class _Tree(NamedTuple):
    """A basis. Nodes are the columns, the dummy, which is the root, and then the rows.

    Nearly all rows are leaves. Those are left out of the lists of children, and have no depth or
    potential of their own, so that a pivot takes time by the columns alone.
    """

    parent: Array
    arc: Ints  # to the parent
    flow: Floats  # on that arc
    potential: Floats  # a column's price, or a row's reduced cost
    # Circular lists of siblings. The head of a node's children is at its number + len(parent).
    after: Array
    before: Array


@off_main_thread
def solve_flow(
    arcs: Arcs, weight: Floats, capacity: Floats, radius: Floats, windows: Floats, seed: int
) -> Flow:
    """Send each row's `weight` along its arcs so as to fill the columns, at the least cost.

    Prices start from 0, so costs should be reduced ones. They may change by up to `radius`, and
    `windows` say by about how much they will.
    """
    m, size = len(capacity) - 1, arcs.size
    windows = np.append(windows[:m].clip(np.median(windows[:m])), 0.0)
    chosen, least = arcs.cheapest(np.zeros(m + 1))
    regret = arcs.cost - np.repeat(least, size)
    # The smallest box, in windows, within which each row could change column.
    reach = regret / (windows[arcs.column] + np.repeat(windows[arcs.column[chosen]], size) + 1e-300)
    reach[chosen] = np.inf
    reach = np.minimum.reduceat(reach, arcs.start[:-1]) if len(size) else reach
    # The simplex breaks ties by position, so within a stage positions are drawn at random.
    stage = _stage(reach)
    order = np.random.default_rng(seed).permutation(len(size))
    order = order[np.argsort(stage[order], kind="stable")]
    (start, column, regret), taken = arcs._replace(cost=regret).of_rows(order)
    chosen = start[:-1] + (chosen - arcs.start[:-1])[order]

    tree = _first_tree(column[chosen], chosen, weight[order], capacity)
    round_off = _MASS_ROUND_OFF * (weight.sum() + np.abs(capacity).sum())
    stage, prices, scale = stage[order], tree.potential[: m + 1], _FIRST_STRIDE
    for strides in count(1):
        low = np.maximum(-radius, prices - scale * windows)
        high = np.minimum(radius, prices + scale * windows)
        furthest = (np.maximum(-low, high)[:m] / windows[:m]).max()
        rows = int(np.searchsorted(stage, _stage(furthest), "right"))
        _pivot(start[: rows + 1], column.view(np.uint32), regret, low, high, *tree)
        is_held = np.where(tree.arc[:m] == _LOW_WALL, (low > -radius)[:m], (high < radius)[:m])
        at_walls = np.where(tree.arc[:m] < 0, tree.flow[:m], 0.0)
        if at_walls[is_held].sum() <= 100 * round_off:
            break
        scale *= _STRIDE_GROWTH ** (1 + strides // 8)
    slack = float(at_walls.sum())

    flow, used = np.zeros(len(regret)), (tree.arc >= 0) & (tree.flow > 0)
    used[:m] &= tree.flow[:m] > round_off
    flow[taken[tree.arc[used]]] = tree.flow[used]
    return Flow(tree.potential[: m + 1].copy(), flow, slack if slack > 100 * round_off else 0.0)


def _stage(reach: Floats) -> Ints:
    return np.asarray(np.frexp(np.clip(reach, 1e-9, 1e300))[1], np.int16)


def _first_tree(choice: Ints, chosen: Ints, weight: Floats, capacity: Floats) -> _Tree:
    """Each row hangs from its choice, and each column from the wall that takes up its excess."""
    m, nodes = len(capacity) - 1, len(capacity) + len(weight)
    excess = np.bincount(choice, weight, m + 1) - capacity
    parent = np.concatenate([np.full(m + 1, m), choice]).astype(np.uint32)
    arc = np.concatenate([np.where(excess >= 0, _LOW_WALL, _HIGH_WALL), chosen])
    after, before = np.arange(2 * nodes, dtype=np.uint32), np.arange(2 * nodes, dtype=np.uint32)
    ring = np.append(np.arange(m), nodes + m)
    after[ring], before[ring] = np.roll(ring, -1), np.roll(ring, 1)
    return _Tree(parent, arc, np.append(np.abs(excess), weight), np.zeros(nodes), after, before)


@kernel
def _pivot(
    start: Ints,
    column: Array,
    cost: Floats,
    low: Floats,
    high: Floats,
    parent: Array,
    arc: Ints,
    flow: Floats,
    potential: Floats,
    after: Array,
    before: Array,
) -> None:
    """Pivot until no arc of the rows in `start`, and no wall, is violated."""
    m, nodes, items = len(low) - 1, len(parent), len(low) + len(start) - 1
    depth, queue = np.empty(nodes, np.int32), np.empty(nodes + 1, np.uint32)
    arc_cost = np.empty(items)
    for node in range(items):
        arc_cost[node] = _cost_of(arc[node], node, cost, low, high)
    top, item, subtree = m, 0, 0.0
    for _ in range(_MOST_PIVOTS * items):
        # Bring the subtree under `top` up to date, with no branch that is hard to predict.
        depth[top] = 0 if top == m else depth[parent[top]] + 1
        potential[top] = 0.0 if top == m else arc_cost[top] - potential[parent[top]]
        queue[0] = after[nodes + top]
        done, queued = np.uint32(0), np.uint32(queue[0] < nodes)
        while done < queued:
            here, done = queue[done], np.uint32(done + 1)
            depth[here] = depth[parent[here]] + 1
            potential[here] = arc_cost[here] - potential[parent[here]]
            for other in (after[here], after[np.uint32(nodes + here)]):
                queue[queued] = other
                queued = np.uint32(queued + (other < nodes))

        # The entering arc is the most violated one in the next stretch that has any.
        # The more nodes a pivot has to update, the more it pays to choose it well.
        subtree += (queued - subtree) / 32
        stretch = _LEAST_PRICED + _PRICED_PER_NODE * subtree
        worst, entering, tail, head, priced = 0.0, 0, 0, 0, 0
        for _ in range(items):
            item = item + 1 if item + 1 < items else 0
            if item <= m:
                price, priced = potential[item], priced + 1
                least = worst + _COST_ROUND_OFF * abs(price)
                if low[item] - price > least:
                    worst, entering, tail, head = low[item] - price, _LOW_WALL, item, m
                elif price - high[item] > least:
                    worst, entering, tail, head = price - high[item], _HIGH_WALL, m, item
            else:
                first, last = start[item - m - 1], start[item - m]
                paid = arc_cost[item] - potential[parent[item]]
                for a in range(first, last):
                    gain = paid - (cost[a] - potential[column[a]])
                    if gain > worst:
                        sizes = abs(paid) + cost[a] + arc_cost[item]
                        if gain > _COST_ROUND_OFF * sizes:
                            worst, entering, tail, head = gain, a, item, column[a]
                priced += last - first
                if tail == item and last - first >= stretch:
                    item -= 1  # a row with many arcs may need many pivots
            if worst > 0 and priced >= stretch:
                break
        if worst == 0:
            return
        if tail > m and after[tail] == tail:
            depth[tail] = depth[parent[tail]] + 1
            potential[tail] = arc_cost[tail] - potential[parent[tail]]
            _link(tail, nodes + parent[tail], after, before)

        # The leaving arc. Taking the last of equals keeps the tree strongly feasible.
        u, v, from_tail, from_head, near_tail, near_head = tail, head, np.inf, np.inf, 0, 0
        while u != v:
            if depth[u] >= depth[v]:
                if (u > m or arc[u] == _LOW_WALL) and flow[u] < from_tail:
                    from_tail, near_tail = flow[u], u
                u = parent[u]
            else:
                if v < m and arc[v] != _LOW_WALL and flow[v] <= from_head:
                    from_head, near_head = flow[v], v
                v = parent[v]
        apex, amount = u, min(from_tail, from_head)
        for side in range(2 if amount > 0 else 0):
            u, upwards = (head, amount) if side else (tail, -amount)
            while u != apex:
                flow[u] += upwards if u > m or arc[u] == _LOW_WALL else -upwards
                u = parent[u]

        # Turn the path from the entering arc to the leaving one upside down.
        if from_head <= from_tail:
            u, v, leaving = head, tail, near_head
        else:
            u, v, leaving = tail, head, near_tail
        top, former_parent = u, np.int64(parent[leaving])
        while v != leaving:
            above = parent[u]
            _link(u, nodes + v, after, before)
            parent[u], u, v = v, above, u
            arc[v], entering = entering, arc[v]
            flow[v], amount = amount, flow[v]
            arc_cost[v] = _cost_of(arc[v], v, cost, low, high)
        for u in (leaving, former_parent):
            if u > m and after[nodes + u] == nodes + u:
                _link(u, u, after, before)


@step
def _cost_of(arc: int, node: int, cost: Floats, low: Floats, high: Floats) -> float:
    return float(cost[arc] if arc >= 0 else low[node] if arc == _LOW_WALL else high[node])


@step
def _link(node: int, head: int, after: Array, before: Array) -> None:
    """Move a node from its list to the one at `head`, or to none if that is the node itself."""
    after[before[node]], before[after[node]] = after[node], before[node]
    after[node] = before[node] = node
    following = after[head]
    after[node], before[node] = following, head
    after[head] = before[following] = node
