"""The few rows that a result keeps for its report, since the inputs may be gone by then."""

from typing import NamedTuple

import numpy as np

from scalable_pot._data.rows import Part, Rows
from scalable_pot._data.scaling import Scaling
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._numerics.hashing import lottery
from scalable_pot._solvers.labels import Cut
from scalable_pot._solvers.problem import Features
from scalable_pot._types import Array, Floats, Ints

_ROWS = 2_000
_CELLS = 2**20
_FEWEST_ROWS = 32
_BORDER_ROWS = 5  # on each side of the cut
_STREAM = 40


class Sample(NamedTuple):
    """Random rows, about as many of each label, and the rows nearest the cut out of all."""

    values: Floats  # scaled; rows of costs where the costs were stored
    scores: Floats
    labels: Ints
    border_rows: Ints  # highest score first
    border_scores: Floats
    border_labels: Ints
    positive_rows: Ints  # which of the known positives are kept
    positives: Floats  # scaled; with no columns where the costs were stored


def draw_sample(
    rows: Rows,
    features: Features | None,
    scores: Blocks[Floats],
    cut: Cut,
    labelled: int,
    runner: Runner,
) -> Sample:
    # Drawn from the reserve, so that the input is not read again.
    in_reserve = rows.reserve_rate * np.array([len(rows) - labelled, labelled])
    size = max(min(_ROWS, _CELLS // rows.width), _FEWEST_ROWS)
    rates = np.maximum(size / 2, size - in_reserve[::-1]) / np.maximum(in_reserve, 1)
    blocks = scores.map(_look, Blocks.of(rows.spans), rows.reserve, cut, rates)
    seen = runner.fold("Sampling", blocks, _Seen.merge, one_per_task=True)

    positives = features.positives if features else np.zeros((rows.width, 0))
    step = positives.size // _CELLS + 1
    return Sample(
        (features.scaling if features else Scaling())(seen.values),
        *seen[1:],
        np.arange(0, len(positives), step),
        positives[::step],
    )


class _Seen(NamedTuple):
    values: Array
    scores: Floats
    labels: Ints
    border_rows: Ints
    border_scores: Floats
    border_labels: Ints

    def merge(self, other: "_Seen") -> "_Seen":
        both = _Seen(*map(np.concatenate, zip(self, other, strict=True)))
        near = _near_cut(both.border_scores, both.border_labels)
        border = both.border_rows[near], both.border_scores[near], both.border_labels[near]
        return _Seen(both.values, both.scores, both.labels, *border)


def _look(scores: Floats, span: range, reserve: Part, cut: Cut, rates: Floats) -> _Seen:
    labels = cut.labels(scores, span)
    places = reserve.index - span.start
    drawn = lottery(reserve.index, cut.seed, _STREAM) < rates[labels[places]]
    kept, near = places[drawn], _near_cut(scores, labels)
    border = near + span.start, scores[near], labels[near]
    return _Seen(reserve.values[drawn], scores[kept], labels[kept], *border)


def _near_cut(scores: Floats, labels: Ints) -> Ints:
    """The lowest rows with label 1, then the highest with label 0."""
    ones, zeros = np.flatnonzero(labels), np.flatnonzero(labels == 0)
    return np.concatenate([ones[_lowest(scores[ones])][::-1], zeros[_lowest(-scores[zeros])]])


def _lowest(values: Floats) -> Ints:
    places = np.arange(len(values))
    if len(values) > _BORDER_ROWS:
        places = places[values <= np.partition(values, _BORDER_ROWS)[_BORDER_ROWS]]
    return places[np.argsort(values[places], kind="stable")[:_BORDER_ROWS]]
