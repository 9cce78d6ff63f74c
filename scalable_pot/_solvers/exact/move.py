"""The coordinator's part of a step: solve a core, and judge how far the solution can be trusted."""

from typing import NamedTuple

import numpy as np

from scalable_pot._numerics.jit import kernel
from scalable_pot._solvers.exact.arcs import Arcs, starts
from scalable_pot._solvers.exact.core import Box, Core
from scalable_pot._solvers.exact.flow import solve_flow
from scalable_pot._solvers.exact.levels import Balanced, Guess
from scalable_pot._types import Floats, Ints

# A column with k rows is off by about sqrt(k) of them. Its window is the regret within which
# `_ARCS_PER_ROOT * sqrt(k) + _FEWEST_ARCS` arcs affect it, whatever the scale of its costs.
_ARCS_PER_ROOT, _FEWEST_ARCS = 8.0, 6.0
# A price that leaves its window costs another read of all rows. So where the rows far outnumber
# those arcs, windows take in up to `_AMPLE` times as many.
_AMPLE, _CHEAP_ARCS_PER_ROW = 2.5, 0.3
_WINDOW_FACTORS = 2 ** np.arange(-4, 1.1, 0.25)  # by which a window may change at once
_TIE, _NARROWEST = 1e-7, 1e-18  # in a column's own window, and in a typical one
_STRAY = 2.0  # windows; the most regret that an arc may have had, for a row to take it up


class Move(NamedTuple):
    """The solution of a core: new prices, and a plan if the core held all that it takes."""

    prices: Floats
    windows: Floats  # that suit these prices
    slack: float  # the mass by which the listed arcs missed the columns' capacities
    gain: float  # by which the dual would rise if no arcs were missing
    has_strayed: bool  # so far that the listings probably lack arcs that matter
    sampled: float  # the share of the rows that changed column that stood for others too
    # The core's part of a plan, by the rows' numbers. All other rows take their cheapest arc.
    row: Ints
    column: Ints
    flow: Floats
    cost: float
    absolute_cost: float

    @property
    def is_plan(self) -> bool:
        return not (self.slack or self.sampled)

    def guess(self, distance: Floats) -> Guess:
        """For prices that are likely to move about this far, some of them together."""
        windows = np.clip(distance / 2, self.windows, 4 * self.windows)
        return Guess(self.prices, windows, 2 * windows + radius_for(distance))


def radius_for(distance: Floats) -> Floats:
    """A price may go as far as it went, and be carried along as far as a group of others went."""
    return np.append(2 * (distance[:-1] + np.quantile(distance[:-1], 0.9)), 0.0)


def solve_core(
    core: Core, load: Floats, balanced: Balanced, box: Box, windows: Floats, extrapolate: bool
) -> Move:
    """Bring each column's `load`, which all rows make up, to its capacity by moving the core's.

    With `extrapolate`, a sampled row stands for the rows that were not drawn. That gives better
    prices, but no plan.
    """
    m, mass = len(load) - 1, float(load.sum())
    arcs = Arcs(starts(core.size), core.column, core.regret)
    own = core.column[arcs.start[:-1]]
    weight = core.weight / core.chance if extrapolate else core.weight
    capacity = balanced.capacity(mass) - load + np.bincount(own, weight, m + 1)
    whole, whole_weight = _with_dummy_row(arcs, weight, balanced.spare * mass, box.prices)
    solved = solve_flow(whole, whole_weight, capacity, box.radius, windows, box.seed)

    is_real = solved.row < len(own)
    row, arc, flow = solved.row[is_real], solved.arc[is_real], solved.flow[is_real]
    taken_up = np.flatnonzero(core.column[arc] != own[row])
    changed, new = row[taken_up], arc[taken_up]
    reach = core.regret[new] / (windows[core.column[new]] + windows[own[changed]])
    sampled = (core.chance[changed] < 1).sum() / max(len(changed), 1) if extrapolate else 0.0
    if extrapolate and not sampled:
        flow *= core.chance[row]
    paid = flow * core.cost[arc]
    entries = np.flatnonzero(np.isin(row, changed, kind="table"))

    counts = np.zeros((m + 1, len(_WINDOW_FACTORS)))
    _count_close_arcs(*arcs, core.chance, solved.prices, windows, 16 * box.noise, counts)
    are_too_few = counts[:m, :-1].cumsum(axis=1) < _wanted_arcs(balanced, mass)[:, None]
    suited = windows[:m] * _WINDOW_FACTORS[are_too_few.sum(axis=1)]
    # A core lacks the arcs beyond its box, which is no reason for a window to grow.
    suited = suited.clip(max=np.maximum(windows, 2 * box.radius)[:m])
    return Move(
        box.prices + solved.prices,
        np.append(np.maximum(suited, _NARROWEST * box.scale), 0.0),
        solved.slack,
        float((solved.flow * whole.cost[solved.arc]).sum()),
        bool(solved.slack or reach.max(initial=0) > _STRAY),
        float(sampled),
        core.row[row[entries]],
        core.column[arc[entries]],
        flow[entries],
        float(core.paid[0] + paid.sum()),
        float(core.paid[1] + np.abs(paid).sum()),
    )


def _with_dummy_row(
    arcs: Arcs, weight: Floats, spare: float, prices: Floats
) -> tuple[Arcs, Floats]:
    if not spare:
        return arcs, weight
    start = np.append(arcs.start, len(arcs.cost) + len(prices) - 1)
    column = np.append(arcs.column, np.arange(len(prices) - 1, dtype=np.int32))
    regret = np.append(arcs.cost, prices[:-1].max() - prices[:-1])
    return Arcs(start, column, regret), np.append(weight, spare)


def _wanted_arcs(balanced: Balanced, rows: float) -> Floats:
    needed = _ARCS_PER_ROOT * np.sqrt(balanced.columns * rows) + _FEWEST_ARCS
    return np.asarray(needed * np.clip(_CHEAP_ARCS_PER_ROW * rows / needed.sum(), 1, _AMPLE))


@kernel
def _count_close_arcs(
    start: Ints,
    column: Ints,
    cost: Floats,
    chance: Floats,
    change: Floats,
    windows: Floats,
    tie: float,
    counts: Floats,
) -> None:
    """Count arcs by their regret after the `change`, in multiples of each column's window.

    An arc counts for its own column, and for the one that its row would leave. Ties do not count,
    since no narrower window would part them.
    """
    for i in range(len(chance)):
        least, own = np.inf, column[start[i]]
        for a in range(start[i], start[i + 1]):
            here = cost[a] - change[column[a]]
            least, own = (here, column[a]) if here < least else (least, own)
        for a in range(start[i], start[i + 1]):
            regret = cost[a] - change[column[a]] - least
            for j in column[a], own:
                if regret >= tie and _TIE * windows[j] < regret < _WINDOW_FACTORS[-1] * windows[j]:
                    factor = 0
                    for each in _WINDOW_FACTORS[:-1]:
                        factor += regret > each * windows[j]
                    counts[j, factor] += 1 / chance[i]
