"""What a store keeps of its rows for its report, since the inputs may be gone by then.

That is a sample under `sample/`, and the columns' profiles under `profile/`: of `all/` rows, of the
`list/`, and in a prediction also of the `run/`.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from scalable_pot._data.matrices import stack
from scalable_pot._data.rows import Part, Rows
from scalable_pot._data.tables import Layout
from scalable_pot._execute.blocks import Blocks
from scalable_pot._numerics.hashing import lottery
from scalable_pot._results.contents import Fields, under
from scalable_pot._results.drift import drift
from scalable_pot._results.profile import Profile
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

    def fields(self, rows: Rows, features: Features | None, layout: Layout) -> Fields:
        """What a result stores."""
        values, profiles = stack(self.values), {}
        if features is None:
            values, positives = _finite_costs(values), np.zeros((values.shape[1], 0))
        else:
            values, positives = features.scaling(values), features.positives
            profiles = self._profiles(Profile.of(rows.nearby.values, layout), layout)
        kept = np.arange(0, positives.shape[0], positives.size // _CELLS + 1)
        sample = Sample(values, *self[1:], kept, positives[kept])
        return under("sample/", sample._asdict()) | profiles

    def prediction_fields(self, rows: Rows, layout: Layout, run: Fields) -> Fields:
        """What a prediction stores, given the result's fields under `profile/all/`.

        The sentences on the columns that have moved are under `drift`.
        """
        fields = {"sample/scores": self.scores, "sample/labels": self.labels, "drift": []}
        if (before := Profile.from_fields(run)) is None:
            return fields
        now = Profile.of(rows.nearby.values, layout, before.places)
        profiles = self._profiles(now, layout) | under("profile/run/", run)
        return {**fields, **profiles, "drift": drift(before, now)}

    def _profiles(self, everyone: Profile, layout: Layout) -> dict[str, Any]:
        fields = under("profile/all/", everyone.fields())
        if self.labels.any():
            picks = stack(self.values)[np.flatnonzero(self.labels)]
            fields |= under("profile/list/", Profile.of(picks, layout, everyone.places).fields())
        return fields


def _finite_costs(costs: Any) -> Floats:
    """For display, a forbidden pair costs as much as the dearest allowed one."""
    if not scipy.sparse.issparse(costs):
        allowed = np.isfinite(costs)
        return np.where(allowed, costs, costs[allowed].max() if allowed.any() else 0).astype(float)
    entries, filled = costs.tocoo(), np.full(costs.shape, np.inf)
    filled[entries.coords] = entries.data
    return _finite_costs(filled)


def draw_rows(
    rows: Rows, scores: Blocks[Floats], labels: Blocks[Array], labelled: int, *, are_costs: bool
) -> Blocks[Draw]:
    """Rows come from the workers' reserve, so that the input is not read again.

    The reserve holds few rows of a short list, and those are read from the blocks that have them.
    """
    cells = rows.width if are_costs else rows.cells  # sparse costs are kept dense
    size = max(min(_ROWS, _CELLS // cells), _FEWEST_ROWS)
    is_short = rows.reserve_rate < 1 and rows.reserve_rate * labelled < size / 2
    within_reach = np.array([len(rows) - labelled, labelled]) * rows.reserve_rate
    if is_short:
        within_reach[1] = labelled
    rates = np.maximum(size / 2, size - within_reach[::-1]) / np.maximum(within_reach, 1)
    read = rows.values.deferred() if is_short else None
    return scores.map(_draw, labels, Blocks.of(rows.spans), rows.reserve, read, rates, rows.seed)


def _draw(
    scores: Floats,
    labels: Array,
    span: range,
    reserve: Part,
    read: Callable[[], Array] | None,
    rates: Floats,
    seed: int,
) -> Draw:
    def is_drawn(places: Ints) -> Array:
        return lottery(places + span.start, seed, _STREAM) < rates[labels[places]]

    places = reserve.index - span.start
    drawn = np.flatnonzero(is_drawn(places) & ((labels[places] == 0) | (read is None)))
    kept, values = places[drawn], [reserve.values[drawn]]
    if read is not None:
        picks = np.flatnonzero(labels)
        if len(picks := picks[is_drawn(picks)]):
            kept, values = np.concatenate([kept, picks]), [*values, read()[picks]]
    near = _near_cut(scores, labels)
    return Draw(values, scores[kept], labels[kept], near + span.start, scores[near], labels[near])


def _near_cut(scores: Floats, labels: Ints) -> Ints:
    """The lowest rows with label 1, then the highest with label 0."""
    ones, zeros = np.flatnonzero(labels), np.flatnonzero(labels == 0)
    return np.concatenate([ones[_lowest(scores[ones])][::-1], zeros[_lowest(-scores[zeros])]])


def _lowest(values: Floats) -> Ints:
    places = np.arange(len(values))
    if len(values) > _BORDER_ROWS:
        places = places[values <= np.partition(values, _BORDER_ROWS)[_BORDER_ROWS]]
    return places[np.argsort(values[places], kind="stable")[:_BORDER_ROWS]]
