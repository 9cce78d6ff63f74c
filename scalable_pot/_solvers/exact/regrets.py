"""Kernels over regrets: how far an arc's reduced cost is above the least of its row."""

import numpy as np

from scalable_pot._numerics.jit import kernel
from scalable_pot._solvers.exact.arcs import cheapest_arc
from scalable_pot._types import Array, Floats, Ints


@kernel
def open_rows(
    start: Ints,
    column: Ints,
    cost: Floats,
    weight: Floats,
    prices: Floats,
    radius: Floats,
    load: Floats,
    chosen: Ints,
    least: Floats,
) -> tuple[Ints, Ints, Ints, Floats, Ints]:
    """The rows with a choice while prices change by up to `radius`, and the arcs in question.

    Gives the rows, their arcs with regrets for costs, and where each arc was (-1 for the dummy's).
    A row's cheapest arc comes first. All rows write that arc to `chosen` and its reduced cost to
    `least`, and add their weight to `load`.
    """
    n, dummy, most = len(weight), len(prices) - 1, len(cost) + len(weight) + 1
    row, kept_start = np.empty(n + 1, np.int64), np.empty(n + 2, np.int64)
    kept, regret, origin = np.empty(most, np.int32), np.empty(most), np.empty(most, np.int64)
    rows = size = kept_start[0] = 0
    for i in range(n):
        chosen[i], least[i] = cheapest_arc(start[i], start[i + 1], column, cost, prices, 0.0)
        own = column[chosen[i]] if chosen[i] >= 0 else dummy
        load[own] += weight[i]
        kept[size], regret[size], origin[size], end = own, 0.0, chosen[i], size + 1
        for a in range(start[i], start[i + 1]):
            here = cost[a] - prices[column[a]] - least[i]
            kept[end], regret[end], origin[end] = column[a], here, a
            end += (a != chosen[i]) & (here <= radius[column[a]] + radius[own])
        kept[end], regret[end], origin[end] = dummy, -least[i], -1
        end += (own != dummy) & (-least[i] <= radius[own])
        is_open = (end > size + 1) & (weight[i] > 0)
        row[rows], kept_start[rows + 1] = i, end
        size = end if is_open else size
        rows += is_open
    return row[:rows], kept_start[: rows + 1], kept[:size], regret[:size], origin[:size]


@kernel
def count_regrets(start: Ints, column: Ints, bins: Ints, regrets: Array) -> None:
    """An arc counts for its own column, and for the one that its row would leave."""
    for i in range(len(start) - 1):
        for a in range(start[i] + 1, start[i + 1]):
            regrets[column[a], bins[a]] += 1
            regrets[column[start[i]], bins[a]] += 1


@kernel
def draw_arcs(
    start: Ints,
    column: Ints,
    bins: Ints,
    rates: Floats,
    ticket: Floats,
    lift: Floats,
    whole_rows: bool,
) -> tuple[Ints, Floats, Ints, Ints]:
    """An arc is drawn if its row's ticket is below the higher rate of its two bins, times `lift`.

    Gives the rows that have such an arc, each one's chance of that, and their arcs' new `start`
    and old places. A row keeps its first arc, and with `whole_rows` all of them.
    """
    n = len(ticket)
    row, chance = np.empty(n, np.int64), np.empty(n)
    kept_start, taken = np.empty(n + 1, np.int64), np.empty(len(column), np.int64)
    rows = size = kept_start[0] = 0
    for i in range(n):
        own, most, end, taken[size] = column[start[i]], 0.0, size + 1, start[i]
        for a in range(start[i] + 1, start[i + 1]):
            to, away = rates[column[a], bins[a]], rates[own, bins[a]]
            rate = lift[i] * (to if to > away else away)
            most, taken[end] = rate if rate > most else most, a
            end += whole_rows | (ticket[i] < rate)
        if ticket[i] < most:
            row[rows], chance[rows], kept_start[rows + 1] = i, most if most < 1 else 1.0, end
            rows, size = rows + 1, end
    return row[:rows], chance[:rows], kept_start[: rows + 1], taken[:size]
