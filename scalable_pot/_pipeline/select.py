"""The third step: which rows get label 1, and where new rows will be cut."""

import math
from dataclasses import dataclass, replace

import numpy as np

from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.checkpoint import digest
from scalable_pot._execute.runner import Runner
from scalable_pot._learning.cover import (
    Cover,
    Originals,
    RowCosts,
    lifted,
    listed_hashes,
    own_costs,
    with_own_costs,
)
from scalable_pot._pipeline.prepare import DataSet
from scalable_pot._pipeline.score import Ranking, score_by_transport
from scalable_pot._pipeline.settings import Settings
from scalable_pot._pipeline.target import Target
from scalable_pot._solvers.labels import Cut, find_cut
from scalable_pot._solvers.margins import MarginScorer
from scalable_pot._solvers.ties import break_ties
from scalable_pot._types import Floats


@dataclass(frozen=True)
class Selection:
    """The rows of a ranking that pass a cut.

    A method may order the run's own rows more finely than its scorer can, say by the share of each
    that moved. So new rows have a cut of their own, on the scorer's scale.
    """

    ranking: Ranking
    cut: Cut
    scores_as_new: Blocks[Floats]  # what the scorer gives the run's rows
    cut_for_new: float
    cover: Cover | None = None  # these two for a covering list
    row_costs: Blocks[Floats] | None = None


def select_best(ranking: Ranking, data: DataSet, target: Target, runner: Runner) -> Selection:
    """The rows with the highest scores. A seeded hash decides among those that tie."""
    rows, scores, solution, count = data.rows, ranking.scores, ranking.solution, target.labelled

    def cut_of(values: Blocks[Floats]) -> Cut:
        return find_cut(values, rows.spans, count, rows.seed, runner)

    if ranking.evidence is not None:  # learned, so nothing in the solution applies
        cut = cut_of(scores)
        return Selection(ranking, cut, scores, cut.score)
    cut = solution.known_cuts.get(count) or cut_of(scores)
    if isinstance(ranking.scorer, MarginScorer):
        untied = break_ties(scores, cut, ranking.scorer, rows, data.scaling, count, runner)
        ranking = replace(ranking, scores=untied.scores, scorer=untied.scorer)
        return Selection(ranking, untied.cut, untied.anew, untied.scorer_cut)
    if solution.scores_as_new is None:
        return Selection(ranking, cut, scores, cut.score)
    return Selection(ranking, cut, solution.scores_as_new, cut_of(solution.scores_as_new).score)


def select_cover(
    ranking: Ranking, data: DataSet, target: Target, settings: Settings, runner: Runner
) -> Selection:
    """The rows that a transport takes when a low learned score makes a row dear."""
    assert ranking.evidence is not None
    assert data.features is not None
    rows, scores, count = data.rows, ranking.scores, target.labelled
    row_costs = RowCosts.fit(ranking.evidence.held_out, rows, data.features, count)
    originals = Originals.among_best(rows, scores, count, runner)
    while True:
        with runner.scope(f"cover-{digest(*row_costs, originals.tickets)}"):
            costs = own_costs(rows, scores, row_costs, originals, runner)
            priced = data.with_row_costs(with_own_costs(rows, costs, data.scaling, runner))
            transport = score_by_transport(priced, target, settings, runner)
            taken = select_best(transport, priced, target, runner)
        labels = taken.ranking.scores.map(taken.cut.labels, Blocks.of(rows.spans))
        if len(listed := np.unique(listed_hashes(rows, labels, runner))) == count:
            break
        # It took rows that score too low to have been checked for copies.
        more = Originals.among_best(rows, taken.ranking.scores, count, runner)
        if not len(unseen := np.flatnonzero(~np.isin(more.hashes, originals.hashes))):
            break
        originals = originals.merge(more.take(unseen))

    margins = taken.ranking.scorer
    assert isinstance(margins, MarginScorer)
    bound = math.ceil(runner.fold("Choosing labels", scores.map(np.abs).map(np.max), max))
    cover = Cover(row_costs, margins, taken.cut_for_new, count / originals.rows_with(listed), bound)
    scores = scores.map(lifted, labels, cover.bonus)
    ranking = replace(
        ranking, scores=scores, problem=transport.problem, solution=transport.solution
    )
    return Selection(ranking, Cut(cover.cut, 0.0, rows.seed), scores, cover.cut, cover, costs)
