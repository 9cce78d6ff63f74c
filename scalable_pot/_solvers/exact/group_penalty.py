"""The paper's group penalty, which makes each row move entirely or not at all.

With x the share of a row that moves, the penalty is eta * (sqrt(x) + sqrt(1 - x)). It is concave,
so each round solves the transport with its tangent added to the row's costs. That stalls on rows
split half and half, so each round is also finished: the top rows are fixed and the transport from
them is solved again. The cheapest finished plan wins. Mass is counted in rows.
"""

from dataclasses import dataclass

import numpy as np

from scalable_pot._costs import Costs
from scalable_pot._errors import InputError
from scalable_pot._interrupts import off_main_thread
from scalable_pot._numerics.coupling import couple
from scalable_pot._solvers.exact.arcs import Arcs
from scalable_pot._solvers.exact.flow import solve_flow
from scalable_pot._solvers.problem import Entries
from scalable_pot._types import Array, Floats, Ints

_ETAS = (0.01, 0.04, 0.16, 0.64)  # in typical costs
_SOFTENING = 0.05  # keeps the tangent finite on whole rows, so that they may still change sides
_ARCS_PER_ROW = 64


def cost_of(plan: Entries, values: Array, costs: Costs) -> float:
    return float((plan.flow * costs.pairs(values, plan.row, plan.column)).sum())


@off_main_thread
def whole_plan(
    values: Array,
    costs: Costs,
    plan: Entries,
    unused: Floats,
    prices: Floats,
    typical: float,
    seed: int,
) -> Entries:
    """Move the mass of `plan` in whole rows, into the columns that it fills or leaves `unused`."""
    n = values.shape[0]
    room = np.full(n, _ARCS_PER_ROW * max(len(costs) // n, 1))
    listed = costs.shortlist(values, prices, np.full(len(costs), 1e3 * typical), room, seed)
    row = np.repeat(np.arange(n), np.diff(listed.start))
    capacity = np.bincount(plan.column, plan.flow, len(costs)) + unused
    local = _Local(
        values, costs, row, listed.column, capacity, float(plan.flow.sum()), prices, typical
    )
    margins = costs.margins(values, prices)
    luck = np.random.default_rng(seed).random(n)

    finished = []
    for eta in (0.0, *_ETAS):
        if eta:
            x = np.bincount(plan.row, plan.flow, n).clip(0, 1)
            slope = (x + _SOFTENING) ** -0.5 - (1 - x + _SOFTENING) ** -0.5
            plan = local.solve(np.ones(n), eta * typical * slope / 2, plan)
        moved = np.bincount(plan.row, plan.flow, n).round(9)
        ranked = np.lexsort(np.stack([luck, margins, moved]))[::-1]
        place, column, flow = couple(np.clip(local.mass - np.arange(n), 0, 1).round(12), capacity)
        feasible = Entries(ranked[place], column, flow)
        fixed = np.bincount(feasible.row, flow, n).astype(np.float64)
        finished.append(local.solve(fixed, np.zeros(n), feasible))
    return min(finished, key=lambda each: cost_of(each, values, costs))


@dataclass(frozen=True)
class _Local:
    values: Array
    costs: Costs
    row: Ints
    column: Ints
    capacity: Floats
    mass: float
    prices: Floats
    typical: float

    def solve(self, weight: Floats, surcharge: Floats, feasible: Entries) -> Entries:
        """The best plan over the listed arcs and those of a plan that is known to be feasible."""
        n, m = len(weight), len(self.capacity)
        row = np.concatenate([self.row, feasible.row, np.arange(n), np.full(m, n)])
        column = np.concatenate([self.column, feasible.column, np.full(n, m), np.arange(m)])
        row, column = np.divmod(np.unique(row * (m + 1) + column), m + 1)
        real, cost = (row < n) & (column < m), np.zeros(len(row))
        cost[real] = self.costs.pairs(self.values, row[real], column[real]) + surcharge[row[real]]

        weight = np.append(weight, max(self.capacity.sum() - self.mass, 0))  # the dummy row
        capacity = np.append(self.capacity, max(weight.sum() - self.capacity.sum(), 0))
        allowed = np.isfinite(cost)
        row, column = row[allowed], column[allowed].astype(np.int32)
        reduced = cost[allowed] - np.append(self.prices, 0.0)[column]
        arcs = Arcs(np.searchsorted(row, np.arange(n + 2)), column, reduced)
        windows = np.append(np.full(m, self.typical), 0.0)
        radius = np.sign(windows) * (m + 1) * (np.ptp(reduced) + self.typical)  # beyond any path
        _, flow, slack, _ = solve_flow(arcs, weight, capacity, radius, windows, 0)
        if slack > 1e-10 * self.mass:
            raise InputError("whole_rows found no plan that avoids the forbidden pairs")
        moves = (row < n) & (column < m) & (flow > 1e-10)
        return Entries(row[moves], column[moves], flow[moves])
