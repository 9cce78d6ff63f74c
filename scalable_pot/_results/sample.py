"""The few rows that a result keeps for its report, since the inputs may be gone by then."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from scalable_pot._data.matrices import stack
from scalable_pot._data.rows import Part, Rows
from scalable_pot._execute.blocks import Blocks
from scalable_pot._numerics.hashing import lottery
from scalable_pot._solvers.problem import Features
from scalable_pot._types import Array, Floats, Ints

_ROWS = 2_000
_CELLS = 2**20
_FEWEST_ROWS = 32
_BORDER_ROWS = 5  # on each side of the cut
_STREAM = 40


class Sample(NamedTuple):
    """Random rows, about as many of each label, and the rows nearest the cut out of all."""

    values: Any  # scaled, dense or sparse; rows of costs where the costs were stored
    scores: Floats
    labels: Ints
    border_rows: Ints  # highest score first
    border_scores: Floats
    border_labels: Ints
    positive_rows: Ints  # which of the known positives are kept
    positives: Any  # scaled; with no columns where the costs were stored


class Draw(NamedTuple):
    """What some blocks add to the sample."""

    values: list[Any]  # one array per block, unscaled
    scores: Floats
    labels: Ints
    border_rows: Ints
    border_scores: Floats
    border_labels: Ints

    def merge(self, other: "Draw") -> "Draw":
        pairs: Iterator[Any] = zip(self[1:], other[1:], strict=True)
        scores, labels, *border = map(np.concatenate, pairs)
        near = _near_cut(*border[1:])
        return Draw(self.values + other.values, scores, labels, *(each[near] for each in border))

    def sample(self, features: Features | None) -> Sample:
        values = stack(self.values)
        if features is None:
            values, positives = _finite_costs(values), np.zeros((values.shape[1], 0))
        else:
            values, positives = features.scaling(values), features.positives
        kept = np.arange(0, positives.shape[0], positives.size // _CELLS + 1)
        return Sample(values, *self[1:], kept, positives[kept])


def _finite_costs(costs: Any) -> Floats:
    """For display, a forbidden pair costs as much as the dearest allowed one."""
    if not scipy.sparse.issparse(costs):
        allowed = np.isfinite(costs)
        return np.where(allowed, costs, costs[allowed].max() if allowed.any() else 0).astype(float)
    entries, filled = costs.tocoo(), np.full(costs.shape, np.inf)
    filled[entries.coords] = entries.data
    return _finite_costs(filled)


def draws(
    rows: Rows,
    features: Features | None,
    scores: Blocks[Floats],
    labels: Blocks[Array],
    labelled: int,
) -> Blocks[Draw]:
    """Drawn from the reserve, so that the input is not read again."""
    cells = rows.width if features is None else rows.cells
    size = max(min(_ROWS, _CELLS // cells), _FEWEST_ROWS)
    in_reserve = rows.reserve_rate * np.array([len(rows) - labelled, labelled])
    rates = np.maximum(size / 2, size - in_reserve[::-1]) / np.maximum(in_reserve, 1)
    return scores.map(_draw, labels, Blocks.of(rows.spans), rows.reserve, rates, rows.seed)


def _draw(
    scores: Floats, labels: Array, span: range, reserve: Part, rates: Floats, seed: int
) -> Draw:
    places = reserve.index - span.start
    drawn = np.flatnonzero(lottery(reserve.index, seed, _STREAM) < rates[labels[places]])
    kept, near = places[drawn], _near_cut(scores, labels)
    border = near + span.start, scores[near], labels[near]
    return Draw([reserve.values[drawn]], scores[kept], labels[kept], *border)


def _near_cut(scores: Floats, labels: Ints) -> Ints:
    """The lowest rows with label 1, then the highest with label 0."""
    ones, zeros = np.flatnonzero(labels), np.flatnonzero(labels == 0)
    return np.concatenate([ones[_lowest(scores[ones])][::-1], zeros[_lowest(-scores[zeros])]])


def _lowest(values: Floats) -> Ints:
    places = np.arange(len(values))
    if len(values) > _BORDER_ROWS:
        places = places[values <= np.partition(values, _BORDER_ROWS)[_BORDER_ROWS]]
    return places[np.argsort(values[places], kind="stable")[:_BORDER_ROWS]]
