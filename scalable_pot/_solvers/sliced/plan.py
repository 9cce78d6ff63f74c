"""A feasible plan from the rows with the highest scores, with no global sort.

Those rows queue by cell, then by block, then by position, so counts alone give each its place. The
positives queue in the same cells' order, and the two queues are matched from the front.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from scalable_pot._costs.costs import Costs
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._solvers.labels import Cut, find_cut
from scalable_pot._solvers.problem import Answer, Problem
from scalable_pot._types import Array, Floats, Ints


class Scored(NamedTuple):
    scores: Floats
    cells: Ints


class _Planned(NamedTuple):
    scores: Floats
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


def build_plan(
    problem: Problem, scored: Blocks[Scored], cells: int, order: Ints, runner: Runner
) -> tuple[Blocks[Answer], float]:
    """Each block's answer, and the plan's cost. `order` is the queue of the positives."""
    rows, length = problem.rows, moving_rows(problem)
    scores = scored.map(lambda block: block.scores)
    cut = find_cut(scores, rows.spans, math.ceil(length), problem.seed, runner)
    queues = scored.map(_queue, Blocks.of(rows.spans), cut, cells)
    counts = queues.map(partial(np.bincount, minlength=cells + 2))
    places = _first_places(np.array(runner.gather("Counting", counts))[:, :-1])

    matching = runner.share(_Matching(problem.costs, order, length, float(problem.row_weights)))
    planned = rows.values.map(_plan_block, scores, queues, Blocks.of(places), matching)
    planned = runner.keep("Planning", "sliced-plan", planned, _Planned)
    cost = runner.fold("Costing", planned.map(lambda block: block.cost))
    return planned.map(lambda block: Answer(*block[:-1])), cost


def _queue(scored: Scored, span: range, cut: Cut, cells: int) -> Ints:
    """Each row's cell. Past the real ones come the row that moves partly, and those that stay."""
    moves = cut.labels(scored.scores, span)
    moves_wholly = cut._replace(ticket=np.nextafter(cut.ticket, 2)).labels(scored.scores, span)
    return np.where(moves_wholly, scored.cells, np.where(moves, cells, cells + 1))


def _first_places(counts: Ints) -> Ints:
    """Where each block's rows of each cell start in the queue, from a blocks x cells table."""
    by_cell = counts.T.ravel()
    return (np.cumsum(by_cell) - by_cell).reshape(counts.T.shape).T


@dataclass(frozen=True)
class _Matching:
    costs: Costs
    order: Ints
    length: float  # of both queues, with a row as the unit
    row_weight: float

    def entries(self, places: Ints) -> tuple[Ints, Ints, Floats]:
        """The overlaps of these places with the positives: place's index, positive and flow."""
        ends = np.linspace(0, self.length, len(self.order) + 1)
        stops = np.minimum(places + 1, self.length)
        first = np.searchsorted(ends, places, "right") - 1
        counts = np.searchsorted(ends, stops, "left") - first
        index = np.repeat(np.arange(len(places)), counts)
        rank = first[index] + _ranks(counts)
        overlap = np.minimum(stops[index], ends[rank + 1]) - np.maximum(places[index], ends[rank])
        return index, self.order[rank], overlap * self.row_weight


def _plan_block(
    values: Array, scores: Floats, queue: Ints, first_places: Ints, matching: _Matching
) -> _Planned:
    counts = np.bincount(queue, minlength=len(first_places))[: len(first_places)]
    moving = np.argsort(queue, kind="stable")[: counts.sum()]
    index, column, flow = matching.entries(np.repeat(first_places, counts) + _ranks(counts))
    costs = matching.costs.pairs(matching.costs.embed(values), moving[index], column)
    row = moving[index].astype(np.int32)
    return _Planned(scores, row, column.astype(np.int32), flow, float(costs @ flow))


def _ranks(counts: Ints) -> Ints:
    """0 to count - 1, for each count in turn."""
    return np.asarray(np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts))
