"""Whole rows: re-solves the few rows around the cut, so that none of them is split."""

from typing import NamedTuple

import numpy as np

from scalable_pot._data.rows import Part, join_parts
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.checkpoint import digest
from scalable_pot._execute.runner import Runner
from scalable_pot._solvers.exact.certificate import score_step
from scalable_pot._solvers.exact.group_penalty import cost_of, whole_plan
from scalable_pot._solvers.labels import Cut, find_cut
from scalable_pot._solvers.margins import ordered_scores
from scalable_pot._solvers.problem import Answer, Entries, Problem, moved_share
from scalable_pot._types import Array, Floats, Ints

_NEIGHBOURS = 256  # whole rows that take part, beyond two for each split one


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
