"""The north-west corner rule: matches two lists of amounts in their given order."""

import numpy as np

from scalable_pot._numerics.jit import kernel
from scalable_pot._types import Floats, Ints

_CRUMB = 1e-11  # a remainder this small, against its amount, is round-off


def couple(
    supply: Floats,
    demand: Floats,
    supply_group: Ints | None = None,
    demand_group: Ints | None = None,
) -> tuple[Ints, Ints, Floats]:
    """Pour each supply into the demands of its group, until either side runs out.

    Groups must be sorted. Returns the supply's index, the demand's and the amount of each pour.
    """
    groups = [
        np.zeros(len(amounts), np.int64) if group is None else group.astype(np.int64)
        for amounts, group in ((supply, supply_group), (demand, demand_group))
    ]
    return _couple(supply.astype(np.float64), demand.astype(np.float64), groups[0], groups[1])


@kernel
def _couple(
    supply: Floats, demand: Floats, supply_group: Ints, demand_group: Ints
) -> tuple[Ints, Ints, Floats]:
    most = len(supply) + len(demand)
    source, sink, amount = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most)
    spent, filled = _CRUMB * supply, _CRUMB * demand
    i = j = size = 0
    while i < len(supply) and j < len(demand):
        if supply[i] <= spent[i] or supply_group[i] < demand_group[j]:
            i += 1
        elif demand[j] <= filled[j] or demand_group[j] < supply_group[i]:
            j += 1
        else:
            source[size], sink[size], amount[size] = i, j, min(supply[i], demand[j])
            supply[i] -= amount[size]
            demand[j] -= amount[size]
            size += 1
    return source[:size], sink[:size], amount[:size]
