"""Refining a run: train on a bounded sample, then score every block on the workers."""

from typing import Any, NamedTuple

import numpy as np

from scalable_pot._data.rows import Part, Rows, join_parts
from scalable_pot._data.scaling import Scaling
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.checkpoint import digest
from scalable_pot._execute.runner import Runner
from scalable_pot._learning.importances import importances
from scalable_pot._learning.quality import HeldOut
from scalable_pot._learning.refiner import Refiner, TrainingRows, fit_refiner
from scalable_pot._learning.sampling import sample_size
from scalable_pot._learning.storage import unflatten
from scalable_pot._numerics.hashing import lottery
from scalable_pot._solvers.labels import Cut
from scalable_pot._solvers.problem import Features
from scalable_pot._types import Array, Bools, Floats, Ints

_LIKELY_PART = 0.25  # of the sample goes to the transport's picks, where they are rarer than that
_STREAM = 30


class ReviewedRows(NamedTuple):
    """Rows that people have judged, which are no longer among the unlabeled ones."""

    values: Any  # unscaled, dense or CSR
    confirmed: Bools  # False for a rejected row
    ids: Array | None = None


class Refinement(NamedTuple):
    scores: Blocks[Floats]  # of all rows
    scorer: Refiner  # for new rows
    held_out: HeldOut  # from which quality and probabilities follow
    importances: Floats


def refine_scores(
    rows: Rows,
    features: Features,
    scores: Blocks[Floats],
    cut: Cut,
    share: float,
    runner: Runner,
    groups: Ints | None = None,
    *,
    prior: float | None = None,
    known_ids: Array | None = None,
    reviewed: ReviewedRows | None = None,
) -> Refinement:
    """New scores for all rows, given the transport's scores and their cut at the top `share`."""
    part, weights = _draw_sample(rows, scores, cut, share, runner)
    with runner.progress.stage("Training"):
        sample = TrainingRows(features.scaling(part.values), weights, features.positives)
        refiner, held_out = fit_refiner(
            sample, prior or share, rows.seed, features.metric == "cosine"
        )
        reasons = importances(refiner, sample.unlabeled, held_out, share, groups, rows.seed)
    seen = runner.share(_Seen(part.index, held_out.unlabeled))
    scored = rows.values.map(
        _score, Blocks.of(rows.spans), runner.share(refiner), seen, features.scaling
    )
    # A resumed run may fit another model, say after an upgrade, and must not mix the two.
    saved = runner.saved(scored, f"refined-{digest(held_out.unlabeled)}", _Scored)
    return Refinement(runner.run("Refining", saved).map(_Scored.unwrap), refiner, held_out, reasons)


def load_scorer(**fields: Any) -> Refiner:
    """Rebuild a scorer from the fields that this version, or the first, has stored."""
    if "features" not in fields:
        return Refiner(**unflatten(fields))
    from scalable_pot._learning.first_release import train_again  # scikit-learn is slow to import

    return train_again(**fields)


def _draw_sample(
    rows: Rows, scores: Blocks[Floats], cut: Cut, share: float, runner: Runner
) -> tuple[Part, Floats]:
    """Some rows, and how many each stands for.

    At a rare prior a uniform sample holds next to no rows from where the cut will fall, so those
    that the transport picked are drawn more often.
    """
    n, size = len(rows), sample_size(rows.width, rows.cells)
    if n <= size or share >= _LIKELY_PART:
        part = rows.sample(size, runner)
        return part, np.full(len(part.index), n / len(part.index))
    counts = n * np.array([1 - share, share])
    likely = min(_LIKELY_PART * size, counts[1])
    rates = np.array([size - likely, likely]) / counts
    drawn = rows.values.map(_draw, scores, Blocks.of(rows.spans), cut, rates)
    parts, labels = zip(*runner.gather("Sampling", drawn), strict=True)
    picked = np.concatenate(labels)
    weights = counts[picked] / np.bincount(picked)[picked]
    return join_parts(parts), weights * (n / weights.sum())


def _draw(values: Array, scores: Floats, span: range, cut: Cut, rates: Floats) -> tuple[Part, Ints]:
    index, labels = np.arange(span.start, span.stop), cut.labels(scores, span)
    drawn = np.flatnonzero(lottery(index, cut.seed, _STREAM) < rates[labels])
    return Part(index[drawn], values[drawn]), labels[drawn]


class _Seen(NamedTuple):
    """The training rows, in order, and their held-out scores."""

    rows: Ints
    scores: Floats


class _Scored(NamedTuple):
    scores: Floats

    def unwrap(self) -> Floats:
        return self.scores


def _score(values: Array, span: range, refiner: Refiner, seen: _Seen, scaling: Scaling) -> _Scored:
    own = slice(*seen.rows.searchsorted([span.start, span.stop]))
    places, scores = seen.rows[own] - span.start, np.empty(len(span))
    scores[places] = seen.scores[own]
    if len(unseen := np.delete(np.arange(len(span)), places)):
        scores[unseen] = refiner(scaling(values[unseen]))
    return _Scored(scores)
