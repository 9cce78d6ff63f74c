"""Breaks the ties of a ranking by margins, where rows crowd at the cut.

Each price rests on a row that only breaks even, so up to m rows tie there. Where the k wanted rows
are few against m, that is many more than k. New rows do not tie, but as many of them pass. So all
rows that reach the cut are ranked again by their shortfall, which no single row decides.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from scalable_pot._data.rows import Rows
from scalable_pot._data.scaling import Scaling
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._solvers.labels import BestKeys, Cut
from scalable_pot._solvers.margins import MarginScorer, rounded
from scalable_pot._types import Array, Floats, Ints

_SPARE_COLUMNS = 5  # that a shortfall looks at, beyond those that one wanted row supplies
_HARMLESS_EXCESS = 0.05  # of the wanted rows
_NUDGE = 5e-10  # of a step: less than the finest difference in `ordered_scores`
_TYPICAL_COST = 1e9  # steps


class Ranked(NamedTuple):
    scores: Blocks[Floats]
    cut: Cut
    scorer: MarginScorer
    scorer_cut: float  # for new rows
    anew: Blocks[Floats]  # what the scorer would give the run's own rows


def break_ties(
    scores: Blocks[Floats],
    cut: Cut,
    scorer: MarginScorer,
    rows: Rows,
    scaling: Scaling,
    wanted: int,
    runner: Runner,
) -> Ranked:
    """From the `cut` at the `wanted` best rows, one that gives new rows about the same share."""
    step, columns = scorer.step, len(scorer.prices)
    # Scores split tied margins by the share that moved, which a new row does not have.
    bar = float(_margins(np.array(cut.score), step))
    plain = Ranked(scores, cut, scorer, bar if wanted else cut.score, scores.map(_margins, step))
    harmless = max(2 * math.sqrt(wanted), _HARMLESS_EXCESS * wanted)  # new counts vary as much
    if columns <= harmless:
        return plain
    reached = scores.map(_reaching, bar - step / 2)
    # With fewer wanted rows than prices, too many rows all but surely tie.
    if wanted > columns and runner.fold("Breaking ties", reached.map(len)) <= wanted + harmless:
        return plain

    nearest = min(math.ceil(columns / max(wanted, 1)) + _SPARE_COLUMNS, columns)
    scorer = scorer._replace(bar=bar, nearest=nearest)
    shared = runner.share(scorer), runner.share(scaling)
    shortfalls = rows.values.deferred().map(_shortfalls, reached, *shared).held()
    nudged = scores.map(_nudged, reached, shortfalls, step)
    parts = nudged.map(_Tied.of, Blocks.of(rows.spans), reached, shortfalls, wanted, rows.seed)
    tied = runner.fold("Breaking ties", parts, _Tied.merge)
    if tied.rows <= wanted + harmless:
        return plain
    reach = float(tied.largest) + step
    last = bar + (reach + float(tied.by_shortfall.keys[0].real))
    anew = scores.map(_scored_anew, reached, shortfalls, bar, reach)
    scorer_cut = last if wanted else math.nextafter(last, math.inf)
    return Ranked(
        nudged, tied.by_score.cut(rows.seed), scorer._replace(reach=reach), scorer_cut, anew
    )


class _Tied(NamedTuple):
    """What is known of the rows that reach the cut."""

    rows: int
    largest: float  # shortfall
    by_score: BestKeys
    by_shortfall: BestKeys  # negated

    @staticmethod
    def of(
        scores: Floats, span: range, reached: Ints, shortfalls: Floats, wanted: int, seed: int
    ) -> "_Tied":
        best = partial(BestKeys.of, numbers=reached + span.start, k=wanted, seed=seed)
        return _Tied(
            len(reached), shortfalls.max(initial=0), best(scores[reached]), best(-shortfalls)
        )

    def merge(self, other: "_Tied") -> "_Tied":
        return _Tied(
            self.rows + other.rows,
            max(self.largest, other.largest),
            self.by_score.merge(other.by_score),
            self.by_shortfall.merge(other.by_shortfall),
        )


def _margins(scores: Floats, step: float) -> Floats:
    """Without the order by share, which `ordered_scores` puts within half a step of 0."""
    return np.where(np.abs(scores) < step, 0.0, rounded(scores, step))


def _reaching(scores: Floats, least: float) -> Ints:
    return np.flatnonzero(scores >= least)


def _shortfalls(
    read: Callable[[], Array], reached: Ints, scorer: MarginScorer, scaling: Scaling
) -> Floats:
    return scorer.shortfalls(scaling(read()[reached])) if len(reached) else np.empty(0)


def _scored_anew(
    scores: Floats, reached: Ints, shortfalls: Floats, bar: float, reach: float
) -> Floats:
    """What the scorer gives these rows."""
    anew = scores.copy()
    anew[reached] = bar + (reach - shortfalls)
    return anew


def _nudged(scores: Floats, reached: Ints, shortfalls: Floats, step: float) -> Floats:
    """The same order, but among equal scores a smaller shortfall comes first."""
    nudged = scores.copy()
    nudged[reached] -= _NUDGE * step * (shortfalls / (shortfalls + _TYPICAL_COST * step))
    return nudged
