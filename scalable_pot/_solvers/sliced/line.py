"""Exact partial transport on a line, with any weights, at the cost |x - y|.

This is a minimum-cost flow on a path. Successive shortest paths keep the flow optimal for the mass
moved so far, and on a path one sweep in each direction finds the shortest.
"""

import numpy as np

from scalable_pot._numerics.jit import kernel
from scalable_pot._types import Floats


@kernel
def solve_line(
    positions: Floats, supply: Floats, demand: Floats, mass: float
) -> tuple[Floats, Floats]:
    """What each point sends and receives when `mass` moves as cheaply as it can.

    `positions` are sorted and may repeat. A point may have a supply, a demand, both or neither.
    """
    local = np.minimum(supply, demand)
    if local.sum() >= mass:  # all of it can stay in place, so no point is preferred
        local *= mass / local.sum()
        return local, local.copy()

    spare, wanted, left = supply - local, demand - local, mass - local.sum()
    across = np.zeros(len(positions) - 1)  # the net flow from each point to the next
    while left > 0:
        source, sink = _shortest_path(positions, spare, wanted, across)
        if source < 0:  # only round-off is left
            break
        way = 1 if sink > source else -1
        gaps = across[min(source, sink) : max(source, sink)]
        amount = min(left, spare[source], wanted[sink])
        for flow in gaps:
            if flow * way < 0:  # the path is this cheap only while it undoes that flow
                amount = min(amount, abs(flow))
        gaps += way * amount
        spare[source] -= amount
        wanted[sink] -= amount
        left -= amount
    return supply - spare, demand - wanted


@kernel
def _shortest_path(
    positions: Floats, spare: Floats, wanted: Floats, across: Floats
) -> tuple[int, int]:
    """The cheapest pair of a point with mass to spare and one that wants some, or (-1, -1)."""
    size = len(positions)
    shortest, pair = np.inf, (-1, -1)
    for way in (1, -1):
        distance, source = np.inf, -1
        for step in range(size):
            k = step if way == 1 else size - 1 - step
            if step:
                gap = min(k, k - way)
                length = positions[gap + 1] - positions[gap]
                distance += -length if across[gap] * way < 0 else length
            if spare[k] > 0 and distance >= 0:
                distance, source = 0.0, k
            if wanted[k] > 0 and distance < shortest:
                shortest, pair = distance, (source, k)
    return pair
