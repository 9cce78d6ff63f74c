"""The third step: which rows get label 1, and where new rows will be cut."""

from dataclasses import dataclass, replace

from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._pipeline.prepare import DataSet
from scalable_pot._pipeline.score import Ranking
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


def select_best(ranking: Ranking, data: DataSet, target: Target, runner: Runner) -> Selection:
    """The rows with the highest scores. A seeded hash decides among those that tie."""
    rows, scores, solution, count = data.rows, ranking.scores, ranking.solution, target.labelled

    def cut_of(values: Blocks[Floats]) -> Cut:
        return find_cut(values, rows.spans, count, rows.seed, runner)

    if ranking.scorer is not solution.scorer:  # learned, so nothing in the solution applies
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
