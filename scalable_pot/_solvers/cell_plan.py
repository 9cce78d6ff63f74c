"""A feasible plan from the rows with the highest scores, with no global sort.

A method puts each row in a cell of similar rows. The rows that move queue by cell, then by block,
then by position, so counts alone give each its place. The method lines the positives up beside
them, and the two queues are matched by the north-west corner rule. Mass is counted in rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scalable_pot._costs import Costs
from scalable_pot._data.scaling import Scaling
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._solvers.labels import Cut, find_cut
from scalable_pot._solvers.margins import MarginScorer
from scalable_pot._solvers.problem import Answer, Problem, Scorer, Solution
from scalable_pot._solvers.ties import break_ties
from scalable_pot._types import Array, Floats, Ints

_MOST_COUNTS = 2**21  # on the coordinator; past this, neighbouring blocks share their places
_ROUND_OFF = 1e-9  # of a row


class Scored(NamedTuple):
    """What a method knows of each row of a block."""

    scores: Floats
    cells: Ints


class Queue(NamedTuple):
    """The positives in the order of the cells that they serve. One may stand in several places."""

    columns: Ints
    amounts: Floats


class _Planned(NamedTuple):
    row: Ints
    column: Ints
    flow: Floats
    cost: float


def moving_rows(problem: Problem) -> float:
    """How many rows' weights make up the mass."""
    rows = problem.mass / float(problem.row_weights)
    return min(
        round(rows) if math.isclose(rows, round(rows), rel_tol=1e-13) else rows, len(problem.rows)
    )


def capacities(problem: Problem) -> Floats:
    """How many rows each positive can take."""
    return problem.column_weights / float(problem.row_weights)


def build_plan(
    problem: Problem,
    scored: Blocks[Scored],
    cells: int,
    line_up: Callable[[Floats], Queue],
    scorer: Scorer,
    runner: Runner,
) -> Solution:
    """Two passes, after those that find the cut. `line_up` is given each cell's moving mass."""
    rows, length = problem.rows, moving_rows(problem)
    scores = scored.map(lambda block: block.scores)
    cut = find_cut(scores, rows.spans, math.ceil(length), problem.seed, runner)
    ranked, ranked_cut = scored, cut
    if isinstance(scorer, MarginScorer):  # of tied rows, those move that the labels will prefer
        scaling = problem.features.scaling if problem.features else Scaling()
        untied = break_ties(scores, cut, scorer, rows, scaling, math.ceil(length), runner)
        ranked = scored.map(lambda block, own: block._replace(scores=own), untied.scores)
        ranked_cut = untied.cut
    moving = ranked.map(_Moving.of, Blocks.of(rows.spans), ranked_cut, length % 1 or 1.0)

    group_size = math.ceil(len(scored) / max(_MOST_COUNTS // cells, 1))
    groups = Blocks.of(block // group_size for block in range(len(scored)))
    by_group = runner.fold("Counting", moving.map(_masses, groups, cells), _add_by_group)
    masses = np.array([by_group[group] for group in range(len(by_group))])

    columns, amounts = line_up(masses.sum(axis=0))
    bounds = np.append(0, np.cumsum(amounts, dtype=np.longdouble))  # so that no drift builds up
    bounds = (bounds * (length / bounds[-1])).astype(np.float64)
    starts = (np.cumsum(masses.T) - masses.T.ravel()).reshape(masses.T.shape).T
    matching = _Matching(problem.costs, float(problem.row_weights), starts, masses, columns, bounds)
    planned = rows.values.map(_plan_block, moving, groups, runner.share(matching))
    planned = runner.saved(planned, "plan", _Planned)
    totals = planned.map(lambda block: (block.cost, len(block.row)))
    cost, longest = runner.fold("Planning", totals, lambda a, b: (a[0] + b[0], max(a[1], b[1])))
    answers = planned.map(lambda block, own: Answer(own, *block[:-1]), scores)
    return Solution(
        answers=answers,
        longest_plan=longest,
        cost=cost,
        scorer=scorer,
        known_cuts={math.ceil(length): cut},
    )


class _Moving(NamedTuple):
    """The rows of a block that move, sorted by cell."""

    rows: Ints
    cells: Ints
    mass: Floats

    @staticmethod
    def of(scored: Scored, span: range, cut: Cut, last_share: float) -> "_Moving":
        rows = np.flatnonzero(cut.labels(scored.scores, span))
        rows = rows[np.argsort(scored.cells[rows], kind="stable")]
        if last_share == 1:
            return _Moving(rows, scored.cells[rows], np.ones(len(rows)))
        whole = cut._replace(ticket=np.nextafter(cut.ticket, 2)).labels(scored.scores, span)
        return _Moving(rows, scored.cells[rows], np.where(whole[rows], 1.0, last_share))


def _masses(moving: _Moving, group: int, cells: int) -> dict[int, Floats]:
    return {group: np.bincount(moving.cells, moving.mass, cells).astype(np.float64)}


def _add_by_group(one: dict[int, Floats], other: dict[int, Floats]) -> dict[int, Floats]:
    return one | other | {group: one[group] + other[group] for group in one.keys() & other.keys()}


@dataclass(frozen=True)
class _Matching:
    costs: Costs
    row_weight: float
    starts: Floats  # groups of blocks x cells: where the rows' places start
    masses: Floats  # likewise: how far they reach
    columns: Ints
    bounds: Floats  # of the positives' places

    def places(self, moving: _Moving, group: int) -> tuple[Floats, Floats]:
        """Where each row's place starts and stops.

        The blocks of a group cannot tell which comes first, so each stretches its rows over the
        group's whole place in the cell.
        """
        own = np.bincount(moving.cells, moving.mass)
        ahead = np.cumsum(moving.mass) - moving.mass - (np.cumsum(own) - own)[moving.cells]
        stretch = self.masses[group, moving.cells] / own[moving.cells]
        starts = self.starts[group, moving.cells] + ahead * stretch
        return starts, starts + moving.mass * stretch

    def overlaps(self, starts: Floats, stops: Floats) -> tuple[Ints, Ints, Floats]:
        """Where places meet positives: the place's index, the positive and the length."""
        margin = _ROUND_OFF * (stops - starts)
        first = np.searchsorted(self.bounds[1:-1], starts + margin, "right")
        counts = np.searchsorted(self.bounds[1:-1], stops - margin, "left") + 1 - first
        index = np.repeat(np.arange(len(starts)), counts)
        rank = np.arange(len(index)) + (first + counts - np.cumsum(counts))[index]
        ends = np.minimum(stops[index], self.bounds[rank + 1])
        return index, self.columns[rank], ends - np.maximum(starts[index], self.bounds[rank])


def _plan_block(values: Array, moving: _Moving, group: int, matching: _Matching) -> _Planned:
    index, column, overlap = matching.overlaps(*matching.places(moving, group))
    share = overlap / np.bincount(index, overlap)[index]
    row, flow = moving.rows[index], share * moving.mass[index] * matching.row_weight
    cost = float(matching.costs.pairs(values, row, column) @ flow)
    return _Planned(row.astype(np.int32), column.astype(np.int32), flow, cost)
