"""Kernels over regrets: how far an arc's reduced cost is above the least of its row."""

import numpy as np

from scalable_pot._numerics.jit import kernel
from scalable_pot._numerics.simd import lesser
from scalable_pot._types import Array, Floats, Ints


@kernel
def choose(
    start: Ints, column: Ints, cost: Floats, weight: Floats, prices: Floats, radius: Floats
) -> tuple[Ints, Floats, Floats, Ints]:
    """Each row takes its cheapest arc, or -1 for the dummy's.

    Gives those arcs, their reduced costs, each column's load, and the open rows: those with
    another choice while prices change by up to `radius`.
    """
    n, dummy, count = len(weight), len(prices) - 1, 0
    chosen, least, row = np.empty(n, np.int64), np.empty(n), np.empty(n, np.int64)
    load = np.zeros(len(prices))
    for i in range(n):
        best, own, low = -1, dummy, 0.0
        lowest, second = 0.0, np.inf  # of the reduced costs, if their prices rise all the way
        for a in range(start[i], start[i + 1]):
            j = column[a]
            here = cost[a] - prices[j]
            best, own, low = a if here < low else best, j if here < low else own, lesser(here, low)
            here -= radius[j]
            second, lowest = lesser(second, here if here > lowest else lowest), lesser(here, lowest)
        chosen[i], least[i], row[count] = best, low, i
        load[own] += weight[i]
        count += (second <= low + radius[own]) & (weight[i] > 0)
    return chosen, least, load, row[:count]


@kernel
def open_arcs(
    start: Ints,
    column: Ints,
    cost: Floats,
    prices: Floats,
    radius: Floats,
    row: Ints,
    chosen: Ints,
    least: Floats,
) -> tuple[Ints, Ints, Floats, Ints]:
    """The open rows' arcs in question, the chosen first, with regrets for costs.

    Also gives where each arc was, or -1 for the dummy's.
    """
    dummy, most = len(prices) - 1, len(cost) + len(row) + 1
    kept_start = np.empty(len(row) + 1, np.int64)
    kept, regret, origin = np.empty(most, np.int32), np.empty(most), np.empty(most, np.int64)
    end = kept_start[0] = 0
    for k, i in enumerate(row):
        own = column[chosen[i]] if chosen[i] >= 0 else dummy
        kept[end], regret[end], origin[end] = own, 0.0, chosen[i]
        end, reach = end + 1, least[i] + radius[own]
        for a in range(start[i], start[i + 1]):
            here = cost[a] - prices[column[a]]
            kept[end], regret[end], origin[end] = column[a], here - least[i], a
            end += (a != chosen[i]) & (here - radius[column[a]] <= reach)
        kept[end], regret[end], origin[end] = dummy, -least[i], -1
        end += (own != dummy) & (reach >= 0)
        kept_start[k + 1] = end
    return kept_start, kept[:end], regret[:end], origin[:end]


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
