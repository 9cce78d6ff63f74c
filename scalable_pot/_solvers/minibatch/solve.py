"""The mini-batch method's passes: mix the rows, solve the batches, and unmix the answers."""

from itertools import pairwise

import numpy as np

from scalable_pot._costs.costs import Costs
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._execute.shuffle import Block, Group, Shuffle
from scalable_pot._solvers.margins import MarginScorer, rounded
from scalable_pot._solvers.minibatch.batches import MARGIN_STEP, Batches, Outcome
from scalable_pot._solvers.minibatch.options import MiniBatch
from scalable_pot._solvers.problem import Answer, Problem, Solution
from scalable_pot._types import Floats

_SAMPLE_ROWS = 2**13
_SAMPLE_CELLS = 2**23


def solve_minibatch(problem: Problem, options: MiniBatch, runner: Runner) -> Solution:
    """For equal row weights and equal column weights."""
    rows, costs = problem.rows, problem.costs
    size = min(_SAMPLE_ROWS, max(_SAMPLE_CELLS // rows.width, 256))
    sample = costs.embed(rows.sample(size, runner).values)
    typical_cost = _typical_cost(costs, sample)
    batches = Batches(
        costs,
        len(rows),
        float(problem.row_weights),
        problem.column_weights,
        problem.mass,
        typical_cost,
        options,
        problem.seed,
    )

    shuffle = Shuffle(rows.spans, options.batch_size, problem.seed)
    outcomes = _solve_groups(batches, shuffle, problem, runner)
    totals = runner.fold("Averaging", outcomes.map(lambda each: np.append(each.prices, each.cost)))
    answers = _in_input_order(outcomes, shuffle, runner)

    scorer = MarginScorer.of(problem, totals[:-1], MARGIN_STEP * typical_cost)
    # A sample gives the scorer's cut, since the margins of all rows would take n x m work.
    margins = np.sort(rounded(costs.margins(sample, scorer.prices), scorer.step))
    cut = margins[-max(round(problem.mass * len(margins)), 1)]
    return Solution(answers, float(totals[-1]), scorer, float(cut))


def _typical_cost(costs: Costs, sample: Floats) -> float:
    """How much costs differ, whatever their offset and their outliers."""
    row = np.arange(max(len(sample), len(costs)))
    some = costs.pairs(sample, row % len(sample), row % len(costs))
    spread = np.abs(some - np.median(some))
    return float(np.median(spread[spread > 0]) if spread.any() else np.abs(some[0]) or 1.0)


def _solve_groups(
    batches: Batches, shuffle: Shuffle, problem: Problem, runner: Runner
) -> Blocks[Outcome]:
    shared, lots = runner.share(batches), []
    for groups, values in shuffle.mix(problem.rows.values, runner):
        outcomes = values.map(lambda rows, group, all_: all_.solve(rows, group), groups, shared)
        lots.append(runner.keep("Solving batches", "batches", outcomes, Outcome))
    return Blocks.chain(lots)


def _in_input_order(outcomes: Blocks[Outcome], shuffle: Shuffle, runner: Runner) -> Blocks[Answer]:
    pieces = outcomes.map(_cut_by_block, Blocks.of(shuffle.groups))
    lots = [
        runner.keep("Ordering", "answers", received.map(_reassemble, blocks), Answer)
        for blocks, received in shuffle.unmix(pieces, Answer, runner)
    ]
    return Blocks.chain(lots).pick(np.argsort(shuffle.returned))


def _cut_by_block(outcome: Outcome, group: Group) -> list[Answer]:
    bounds = group.bounds()
    entries = [slice(*ends) for ends in pairwise(np.searchsorted(outcome.row, bounds))]
    scores, row, column, flow, *_ = outcome
    return [
        Answer(scores[first:last], row[own] - int(first), column[own], flow[own])
        for (first, last), own in zip(pairwise(bounds), entries, strict=True)
    ]


def _reassemble(pieces: list[Answer], block: Block) -> Answer:
    order = block.order()
    dealt_scores, row, column, flow = map(np.concatenate, zip(*pieces, strict=True))
    row = row + np.repeat(block.bounds()[:-1], [len(piece.row) for piece in pieces])
    scores = np.empty(len(order))
    scores[order] = dealt_scores
    return Answer(scores, order[row].astype(np.int32), column, flow)
