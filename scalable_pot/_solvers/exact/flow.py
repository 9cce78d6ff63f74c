"""A network simplex over listed arcs that starts from good prices, which POT's cannot.

The listed arcs may be unable to fill every column, so each price is kept between two bounds. A
column whose price is at its upper bound may stay short, and one at its lower bound may overflow.
The mass that is short or over is the slack.

Prices advance in strides. Within a stride they have tighter bounds, so that few arcs can enter the
basis, and the work follows how wrong the first prices were.
"""

from typing import NamedTuple

import numpy as np

from scalable_pot._interrupts import off_main_thread
from scalable_pot._numerics.jit import kernel, step
from scalable_pot._solvers.exact.arcs import Arcs
from scalable_pot._types import Array, Floats, Ints

_FIRST_STRIDE, _STRIDE_GROWTH = 1 / 4, 1.8  # the first is in windows
_FIRST_SHARE, _TIE = 0.2, 1e-13  # of the arcs, that it may take in; and of a stride
_MASS_ROUND_OFF = 4e-16
# In place of an arc's number: a column's overflow goes to the root, or its shortfall comes from it.
AT_LOWER, AT_UPPER = -1, -2
_LEAST_PRICED, _PRICED_PER_NODE = 48, 0.75  # arcs
_MOST_PIVOTS = 200  # per node; only round-off could use them up, by cycling
_ROUND_OFF = 2.0**-44


class SpanningTree(NamedTuple):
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

    @staticmethod
    def greedy(arcs: Arcs, chosen: Ints, weight: Floats, capacity: Floats) -> "SpanningTree":
        """Each row hangs from its choice, and each column from the root, which takes its excess."""
        m, nodes = len(capacity) - 1, len(capacity) + len(weight)
        excess = np.bincount(arcs.column[chosen], weight, m + 1) - capacity
        parent = np.append(np.full(m + 1, m), arcs.column[chosen]).astype(np.uint32)
        arc = np.append(np.where(excess >= 0, AT_LOWER, AT_UPPER), chosen)
        after, before = np.arange(2 * nodes, dtype=np.uint32), np.arange(2 * nodes, dtype=np.uint32)
        ring = np.append(nodes + m, np.arange(m))
        after[ring], before[ring] = np.roll(ring, -1), np.roll(ring, 1)
        flow = np.append(np.abs(excess), weight)
        return SpanningTree(parent, arc, flow, np.zeros(nodes), after, before)


class Flow(NamedTuple):
    prices: Floats
    # The arcs that carry some flow, in their order.
    row: Ints
    arc: Ints
    flow: Floats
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
    # The simplex breaks ties by position, so positions are drawn at random.
    order = np.random.default_rng(seed).permutation(len(weight))
    given, arcs, weight = arcs, arcs.of_rows(order), weight[order]
    chosen, least = arcs.cheapest(np.zeros(m + 1))
    regret = np.subtract(arcs.cost, np.repeat(least, arcs.size), out=arcs.cost)
    tree = SpanningTree.greedy(arcs, chosen, weight, capacity)
    # One space for every stride's candidates, since fresh memory costs more than finding them.
    (near, node, column), cost = np.empty((3, len(regret)), np.uint32), np.empty(len(regret))
    round_off = _MASS_ROUND_OFF * (weight.sum() + np.abs(capacity).sum())

    prices = tree.potential[: m + 1]
    stride = _FIRST_STRIDE * np.append(windows[:m].clip(np.median(windows[:m])), 0.0)
    # Where many arcs nearly tie, windows are far wider than the differences that decide.
    some = regret[:: len(regret) // 4096 + 1]
    if (some > _TIE * stride.max()).any():
        close = np.quantile(some[some > _TIE * stride.max()], _FIRST_SHARE)
        stride *= min(close / np.median(stride[:m]), 1)
    left, growth = np.inf, _STRIDE_GROWTH
    while True:
        low, high = (prices - stride).clip(-radius, radius), (prices + stride).clip(-radius, radius)
        k = candidates(*arcs, tree.arc, low, high, near, node, column, cost)
        pivot(near[:k], node[:k], column[:k], cost[:k], regret, low, high, *tree)
        slack = np.where(tree.arc[:m] < 0, tree.flow[:m], 0.0)
        can_go_on = np.where(tree.arc[:m] == AT_LOWER, (low > -radius)[:m], (high < radius)[:m])
        before, left = left, slack[can_go_on].sum()
        if left <= 100 * round_off:
            break
        growth = 2 * growth if left > 0.9 * before else _STRIDE_GROWTH
        stride *= growth

    # A flow that is only round-off is no entry of the plan, unless it is all that its row has.
    least = np.append(np.full(m + 1, round_off), np.minimum(round_off, 1e-6 * weight))
    used = np.flatnonzero((tree.arc >= 0) & (tree.flow > least))
    row = np.where(used > m, used, tree.parent[used]) - (m + 1)
    arc = tree.arc[used] - arcs.start[row] + given.start[order[row]]
    by_arc = np.argsort(arc)
    missed = float(slack.sum()) if slack.sum() > 100 * round_off else 0.0
    return Flow(prices.copy(), order[row[by_arc]], arc[by_arc], tree.flow[used[by_arc]], missed)


@kernel
def candidates(
    start: Ints,
    column: Ints,
    cost: Floats,
    arc: Ints,
    low: Floats,
    high: Floats,
    near: Array,
    row: Array,
    near_column: Array,
    near_cost: Floats,
) -> int:
    """Count the arcs that rows could choose between within the bounds.

    Writes each one's number, node, column and cost. Unsigned indices spare a test for their sign.
    """
    size = np.uint32(0)
    for i in range(len(start) - 1):
        own, first = np.uint32(arc[len(low) + i]), size
        most = cost[own] - low[np.uint32(column[own])]
        for a in range(np.uint32(start[i]), np.uint32(start[i + 1])):
            j, here = np.uint32(column[a]), cost[a]
            near[size], row[size], near_column[size], near_cost[size] = a, len(low) + i, j, here
            size = np.uint32(size + (here - high[j] <= most))
        size = size if size > first + 1 else first
    return int(size)


@kernel
def pivot(
    near: Ints,
    row: Array,
    column: Array,
    near_cost: Floats,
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
    """Pivot until none of the candidates, and no bound, is violated."""
    m, nodes = len(low) - 1, len(parent)
    depth, queue = np.empty(nodes, np.int32), np.empty(nodes + 1, np.uint32)
    arc_cost = np.empty(nodes)
    for node in range(nodes):
        arc_cost[node] = _cost_of(arc[node], node, cost, low, high)
    top, item, subtree = m, 0, 0.0
    for _ in range(_MOST_PIVOTS * nodes):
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

        # The most violated arc of the next stretch enters. The more nodes a pivot has to update,
        # the more it pays to choose it well.
        subtree += (queued - subtree) / 32
        stretch = _LEAST_PRICED + int(_PRICED_PER_NODE * subtree)
        worst, entering, tail, head, priced = 0.0, 0, 0, 0, 0
        while worst == 0 and priced < m + len(near):
            end = min(item + stretch, m if item < m else m + len(near))
            for j in range(item, min(end, m)):
                least = worst + _ROUND_OFF * abs(potential[j])
                if low[j] - potential[j] > least:
                    worst, entering, tail, head = low[j] - potential[j], AT_LOWER, j, m
                elif potential[j] - high[j] > least:
                    worst, entering, tail, head = potential[j] - high[j], AT_UPPER, m, j
            for k in range(np.uint32(max(item - m, 0)), np.uint32(max(end - m, 0))):
                paid = arc_cost[row[k]] - potential[parent[row[k]]]
                gain = paid - (near_cost[k] - potential[column[k]])
                if gain > worst and gain > _ROUND_OFF * (
                    abs(paid) + near_cost[k] + arc_cost[row[k]]
                ):
                    worst, entering, tail, head = gain, near[k], row[k], column[k]
            priced, item = priced + end - item, end if end < m + len(near) else 0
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
                if (u > m or arc[u] == AT_LOWER) and flow[u] < from_tail:
                    from_tail, near_tail = flow[u], u
                u = parent[u]
            else:
                if v < m and arc[v] != AT_LOWER and flow[v] <= from_head:
                    from_head, near_head = flow[v], v
                v = parent[v]
        apex, amount = u, min(from_tail, from_head)
        for side in range(2 if amount > 0 else 0):
            u, upwards = (head, amount) if side else (tail, -amount)
            while u != apex:
                flow[u] += upwards if u > m or arc[u] == AT_LOWER else -upwards
                u = parent[u]

        # Turn the path from the entering arc to the leaving one upside down.
        if from_head <= from_tail:
            u, v, leaving = head, tail, near_head
        else:
            u, v, leaving = tail, head, near_tail
        top, former_parent = u, parent[leaving]
        while v != leaving:
            above = parent[u]
            _link(u, nodes + v, after, before)
            parent[u], u, v = v, above, u
            arc[v], entering = entering, arc[v]
            flow[v], amount = amount, flow[v]
            arc_cost[v] = _cost_of(arc[v], v, cost, low, high)
        for side in range(2):  # a row that is left with no children is a leaf again
            u = leaving if side else former_parent
            if u > m and after[nodes + u] == nodes + u:
                _link(u, u, after, before)


@step
def _cost_of(arc: int, node: int, cost: Floats, low: Floats, high: Floats) -> float:
    return float(cost[arc] if arc >= 0 else low[node] if arc == AT_LOWER else high[node])


@step
def _link(node: int, head: int, after: Array, before: Array) -> None:
    """Move a node from its list to the one at `head`, or to none if that is the node itself."""
    after[before[node]], before[after[node]] = after[node], before[node]
    after[node] = before[node] = node
    following = after[head]
    after[node], before[node] = following, head
    after[head] = before[following] = node
