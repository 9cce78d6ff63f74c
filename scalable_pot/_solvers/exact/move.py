"""Solves a core on the coordinator, and reads from it how far each price may yet have to go."""

from typing import NamedTuple

import numpy as np

from scalable_pot._solvers.exact.arcs import Arcs, starts
from scalable_pot._solvers.exact.balanced import Balanced
from scalable_pot._solvers.exact.basis import Basis
from scalable_pot._solvers.exact.core import Core, View
from scalable_pot._solvers.exact.flow import solve_flow
from scalable_pot._solvers.exact.start import Guess
from scalable_pot._types import Floats, Ints

# A column with k rows is off by about sqrt(k) of them. Its window is the regret within which
# `_ARCS_PER_ROOT * sqrt(k) + _FEWEST_ARCS` arcs affect it, whatever the scale of its costs.
_ARCS_PER_ROOT, _FEWEST_ARCS = 8.0, 6.0
# A price that leaves its window costs another read of all rows. So where the rows far outnumber
# those arcs, windows take in up to `_AMPLE` times as many.
_AMPLE, _CHEAP_ARCS_PER_ROW = 2.5, 0.3
_WINDOW_FACTORS = 2 ** np.arange(-4, 1.1, 0.25)  # by which a window may change at once
_TIE, _NARROWEST = 1e-7, 1e-18  # in a column's own window, and in a typical one
_DUMMY_ROW = 2**40  # its number, above all others
_STRAY = 2.0  # windows; the most regret that an arc may have had, for a row to take it up


class Move(NamedTuple):
    prices: Floats
    windows: Floats  # that suit these prices
    slack: float
    gain: float  # by which the dual would rise if no arcs were missing
    has_strayed: bool  # so far that the listings probably lack arcs that matter
    sampled: float  # the share of the rows that changed column that stood for others too
    # The core's part of a plan, by the rows' numbers. All other rows take their cheapest arc.
    row: Ints
    column: Ints
    flow: Floats
    cost: float
    absolute_cost: float
    basis_pairs: Ints
    basis_flows: Floats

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
    core: Core,
    load: Floats,
    balanced: Balanced,
    view: View,
    windows: Floats,
    extrapolate: bool,
    earlier: Move | None,
) -> Move:
    """Correct the `load` of all rows by moving those of the core.

    If a row that was drawn by chance may `extrapolate`, by standing for those that were not, the
    prices are better. If not, the move is a plan. An `earlier` move from the same view, over
    fewer arcs, is continued if it can be.
    """
    m, mass, size = len(load) - 1, float(load.sum()), core.size
    arcs = Arcs(starts(size), core.column, core.regret)
    own = core.column[arcs.start[:-1]]
    weight = core.weight / core.chance if extrapolate else core.weight
    capacity = balanced.capacity(mass) - load + np.bincount(own, weight, m + 1)
    whole, whole_weight = _with_dummy_row(arcs, weight, balanced.spare * mass, view.prices)
    number = np.append(core.row, _DUMMY_ROW)[: len(whole_weight)]
    basis = None
    if earlier is not None and len(number) and (core.chance == 1).all():
        pairs = earlier.basis_pairs, earlier.basis_flows
        basis = Basis.of_pairs(*pairs, whole, number, whole_weight, capacity)
    change, flow, slack, basis = solve_flow(
        whole, whole_weight, capacity, view.radius, windows, view.seed, basis
    )

    gain = float((flow * whole.cost).sum())
    row, flow = np.repeat(np.arange(len(size)), size), flow[: len(arcs.cost)]
    used = np.flatnonzero(flow)
    taken_up = used[core.column[used] != own[row[used]]]
    changed = row[taken_up]
    reach = core.regret[taken_up] / (windows[core.column[taken_up]] + windows[own[changed]])
    sampled = (core.chance[changed] < 1).sum() / max(len(changed), 1) if extrapolate else 0.0
    if extrapolate and not sampled:
        flow[used] *= core.chance[row[used]]
    paid = flow[used] * core.cost[used]
    entries = used[np.isin(row[used], changed, kind="table")]
    factors = _window_factors(
        arcs, row, 1 / core.chance, change, windows, _wanted_arcs(balanced, mass)
    )
    return Move(
        view.prices + change,
        np.append(np.maximum(windows[:m] * factors, _NARROWEST * view.scale), 0.0),
        slack,
        gain,
        bool(slack or reach.max(initial=0) > _STRAY),
        float(sampled),
        core.row[row[entries]],
        core.column[entries],
        flow[entries],
        float(core.paid[0] + paid.sum()),
        float(core.paid[1] + np.abs(paid).sum()),
        *basis.by_pairs(whole, number, whole_weight),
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


def _window_factors(
    arcs: Arcs, row: Ints, copies: Floats, change: Floats, windows: Floats, wanted: Floats
) -> Floats:
    chosen, least = arcs.cheapest(change)
    regret = arcs.cost - change[arcs.column] - least[row]
    m, steps = len(windows) - 1, len(_WINDOW_FACTORS)
    counts = np.zeros((m + 1) * steps)
    for column in arcs.column, arcs.column[chosen][row]:
        own = windows[column]
        near = np.flatnonzero((regret > _TIE * own) & (regret < _WINDOW_FACTORS[-1] * own))
        step = np.ceil(4 * np.log2(regret[near] / own[near] / _WINDOW_FACTORS[0]))
        bins = column[near] * steps + step.clip(0, steps - 1).astype(np.int64)
        counts += np.bincount(bins, copies[row[near]], len(counts))
    within = counts.reshape(m + 1, steps)[:m, :-1].cumsum(axis=1)
    return np.asarray(_WINDOW_FACTORS[(within < wanted[:, None]).sum(axis=1)])
