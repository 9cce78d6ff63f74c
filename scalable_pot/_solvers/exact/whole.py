"""Whole rows: solves the few rows around the cut again, so that none of them is split.

This is the paper's group penalty. With x the share of a row that moves, it is
eta * (sqrt(x) + sqrt(1 - x)). That is concave, so each round solves the transport with its tangent
added to the row's costs. Rounds stall on rows split half and half, so each is also finished: the
top rows are fixed, and the transport from them is solved again. The cheapest finished plan wins.
Mass is counted in rows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scalable_pot._costs import Costs
from scalable_pot._data.rows import Part, join_parts
from scalable_pot._errors import InputError
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.checkpoint import digest
from scalable_pot._execute.runner import Runner
from scalable_pot._interrupts import off_main_thread
from scalable_pot._numerics.coupling import couple
from scalable_pot._solvers.exact.answer import score_step
from scalable_pot._solvers.exact.arcs import Arcs
from scalable_pot._solvers.exact.flow import solve_flow
from scalable_pot._solvers.labels import Cut, find_cut
from scalable_pot._solvers.margins import ordered_scores
from scalable_pot._solvers.problem import Answer, Entries, Problem, moved_share
from scalable_pot._types import Array, Floats, Ints

_NEIGHBOURS = 256  # whole rows that take part, beyond two for each split one
_ETAS = (0.01, 0.04, 0.16, 0.64)  # in typical costs
_SOFTENING = 0.05  # keeps the tangent finite on whole rows, so that they may still change sides
_ARCS_PER_ROW = 64


class _Open(NamedTuple):
    """The rows that take part, and their entries in the plan. Mass is counted in rows."""

    part: Part
    entries: Entries  # by the rows' numbers in the input


def make_whole(
    answers: Blocks[Answer],
    problem: Problem,
    prices: Floats,
    typical: float,
    runner: Runner,
) -> tuple[Blocks[Answer], float]:
    """The answers with whole rows, and how much more their plan costs."""
    rows, costs = problem.rows, problem.costs
    unit, spans = problem.row_total / len(rows), Blocks.of(rows.spans)
    nearness = answers.map(_nearness, unit)
    split = runner.fold("Finding split rows", nearness.map(lambda near: int((near > 0).sum())))
    if not split:
        return answers, 0.0
    cut = find_cut(nearness, rows.spans, min(3 * split + _NEIGHBOURS, len(rows)), rows.seed, runner)
    parts = runner.gather("Gathering", answers.map(_open, rows.values, spans, cut, unit))
    index, values = join_parts([each.part for each in parts])
    row, column, flow = map(np.concatenate, zip(*(each.entries for each in parts), strict=True))

    load = runner.fold(
        "Counting", answers.map(lambda a: np.bincount(a.column, a.flow, len(prices)))
    )
    unused = np.maximum(problem.column_weights - load, 0) / unit
    old = Entries(np.searchsorted(index, row), column, flow)
    new = whole_plan(values, costs, old, unused, prices, typical, rows.seed)
    extra = cost_of(new, values, costs) - cost_of(old, values, costs)

    block = np.searchsorted([span.stop for span in rows.spans], index[new.row], "right")
    changes = [
        (
            each.part.index,
            Entries(index[new.row[block == b]], new.column[block == b], new.flow[block == b]),
        )
        for b, each in enumerate(parts)
    ]
    answers = answers.map(_replace, spans, runner.spread(changes), unit, score_step(typical))
    return runner.saved(answers, f"whole-{digest(*new)}", Answer), extra * unit


def _nearness(answer: Answer, unit: float) -> Floats:
    """1 for a split row. For the others, closer to 0 the nearer they are to changing sides."""
    share = moved_share(answer, unit)
    return np.where((share > 0) & (share < 1), 1.0, -np.abs(answer.scores))


def _open(answer: Answer, values: Array, span: range, cut: Cut, unit: float) -> _Open:
    chosen = cut.labels(_nearness(answer, unit), span).astype(bool)
    mine = chosen[answer.row]
    row = answer.row[mine].astype(np.int64) + span.start
    index = np.flatnonzero(chosen) + span.start
    entries = Entries(row, answer.column[mine], answer.flow[mine] / unit)
    return _Open(Part(index, values[index - span.start]), entries)


def _replace(
    answer: Answer, span: range, change: tuple[Ints, Entries], unit: float, step: float
) -> Answer:
    index, new = change
    kept = ~np.isin(answer.row, index - span.start)
    changed = answer._replace(
        row=np.concatenate([answer.row[kept], new.row - span.start]).astype(np.int32),
        column=np.concatenate([answer.column[kept], new.column]).astype(np.int32),
        flow=np.concatenate([answer.flow[kept], new.flow * unit]),
    )
    return changed._replace(scores=ordered_scores(answer.scores, moved_share(changed, unit), step))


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
        _, row, arc, flow, slack = solve_flow(arcs, weight, capacity, radius, windows, 0)
        if slack > 1e-10 * self.mass:
            raise InputError("whole_rows found no plan that avoids the forbidden pairs")
        moves = (row < n) & (column[arc] < m) & (flow > 1e-10)
        return Entries(row[moves], column[arc[moves]], flow[moves])
