"""Exact transport over listed arcs, starting from good prices.

A primal-dual method. Every row keeps its mass on arcs whose reduced cost is within `slop` of its
cheapest, which leaves some columns too full and others too empty. Two steps alternate: a maximum
flow over such arcs, and a shortest-path search that raises prices until new ones appear. The work
grows with how wrong the starting prices are, whereas POT's sparse solver always starts cold.
"""

import heapq

import numpy as np

from scalable_pot._numerics.jit import kernel
from scalable_pot._types import Floats, Ints


@kernel
def balance(
    start: Ints,
    column: Ints,
    cost: Floats,
    flow: Floats,
    excess: Floats,
    prices: Floats,
    slop: float,
    crumb: float,
) -> None:
    """Change `flow` and `prices` until no column's `excess` is above `crumb`, or none can move."""
    row_of = np.empty(len(column), np.int32)
    for i in range(len(start) - 1):
        row_of[start[i] : start[i + 1]] = i
    cheapest = np.empty(len(start) - 1)
    tied, carrying = np.empty(len(column), np.int32), np.empty(len(column), np.int32)
    while True:
        ties = 0
        for i in range(len(start) - 1):
            best = np.inf
            for a in range(start[i], start[i + 1]):
                best = min(best, cost[a] - prices[column[a]])
            cheapest[i] = best
            before = ties
            for a in range(start[i], start[i + 1]):
                tied[ties] = a
                ties += (cost[a] - prices[column[a]] <= best + slop) | (flow[a] > 0)
            if ties == before + 1:  # a row with one choice is no part of any path
                ties = before
        _max_flow(tied[:ties], row_of, column, flow, excess, crumb)
        if excess.max() <= crumb or excess.min() >= -crumb:
            return
        carriers = 0
        for a in range(len(column)):
            carrying[carriers] = a
            carriers += flow[a] > 0
        offset, arcs = _group(carrying[:carriers], column, len(prices))
        if not _raise_prices(
            start, column, cost, row_of, cheapest, offset, arcs, excess, prices, crumb
        ):
            return


@kernel
def _group(arcs: Ints, column: Ints, columns: int) -> tuple[Ints, Ints]:
    """Sort arcs by column: those of column j are `grouped[offset[j] : offset[j + 1]]`."""
    offset = np.zeros(columns + 2, np.int64)
    for a in arcs:
        offset[column[a] + 2] += 1
    offset = np.cumsum(offset)
    grouped = np.empty(len(arcs), np.int32)
    for a in arcs:
        grouped[offset[column[a] + 1]] = a
        offset[column[a] + 1] += 1
    return offset, grouped


@kernel
def _raise_prices(
    start: Ints,
    column: Ints,
    cost: Floats,
    row_of: Ints,
    cheapest: Floats,
    offset: Ints,
    carrying: Ints,
    excess: Floats,
    prices: Floats,
    crumb: float,
) -> bool:
    """Add to each price its distance from the full columns (Dijkstra). False if no path helps."""
    distance = np.where(excess > crumb, 0.0, np.inf)
    heap = [(0.0, np.int64(j)) for j in range(len(excess)) if excess[j] > crumb]
    visited = np.zeros(len(cheapest), np.bool_)
    sinks = (excess < -crumb).sum()
    reached, horizon = 0, 0.0
    while heap and reached < sinks:
        far, j = heapq.heappop(heap)
        if far > distance[j]:
            continue
        if excess[j] < -crumb:
            reached, horizon = reached + 1, far
        for k in range(offset[j], offset[j + 1]):
            i = row_of[carrying[k]]
            if visited[i]:
                continue
            visited[i] = True
            for a in range(start[i], start[i + 1]):
                through = far + (cost[a] - prices[column[a]] - cheapest[i])
                if through < distance[column[a]]:
                    distance[column[a]] = through
                    heapq.heappush(heap, (through, np.int64(column[a])))
    rise = np.minimum(distance, horizon)
    prices += rise - rise[-1]  # the last column, the dummy, keeps its price
    return reached > 0


@kernel
def _max_flow(
    arcs: Ints, row_of: Ints, column: Ints, flow: Floats, excess: Floats, crumb: float
) -> None:
    """Move all the excess that these arcs can carry to columns that lack mass (Dinic)."""
    # Nodes are the columns, then the rows. A row can always send more along an arc, and a column
    # can send back what the arc carries.
    m = len(excess)
    tail, head = np.empty(2 * len(arcs), np.int32), np.empty(2 * len(arcs), np.int32)
    nodes = m
    for k in range(len(arcs)):
        nodes += k == 0 or row_of[arcs[k]] != row_of[arcs[k - 1]]
        tail[2 * k] = head[2 * k + 1] = nodes - 1
        head[2 * k] = tail[2 * k + 1] = column[arcs[k]]
    offset, edges = _group(np.arange(len(tail)).astype(np.int32), tail, nodes)
    target, arc = head[edges], arcs[edges // 2]

    level, queue = np.empty(nodes, np.int32), np.empty(nodes, np.int32)
    path = np.empty(nodes + 1, np.int32)
    while True:
        level[:] = -1
        sources = 0
        for j in range(m):
            if excess[j] > crumb:
                level[j], queue[sources] = 0, j
                sources += 1
        done, size, sink_found = 0, sources, False
        while done < size:
            u = queue[done]
            done += 1
            sink_found |= u < m and excess[u] < -crumb
            for e in range(offset[u], offset[u + 1]):
                if level[target[e]] < 0 and (u >= m or flow[arc[e]] > 0):
                    level[target[e]], queue[size] = level[u] + 1, target[e]
                    size += 1
        if not sink_found:
            return

        next_edge = offset.copy()
        for source in queue[:sources]:
            depth, path[0] = 0, source
            while depth >= 0 and excess[source] > crumb:
                u = path[depth]
                if u < m and excess[u] < -crumb:
                    amount = min(excess[source], -excess[u])
                    for step in range(0, depth, 2):
                        amount = min(amount, flow[arc[next_edge[path[step]]]])
                    for step in range(0, depth, 2):
                        back, forth = arc[next_edge[path[step]]], arc[next_edge[path[step + 1]]]
                        flow[back] -= amount
                        flow[forth] += amount
                    excess[source] -= amount
                    excess[u] += amount
                    depth = 0
                    continue
                e = next_edge[u]
                while e < offset[u + 1] and not (
                    level[target[e]] == level[u] + 1 and (u >= m or flow[arc[e]] > 0)
                ):
                    e += 1
                next_edge[u] = e
                if e < offset[u + 1]:
                    depth += 1
                    path[depth] = target[e]
                else:
                    level[u] = -1
                    depth -= 1
