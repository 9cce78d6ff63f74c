"""Fitting the scaling that a run asks for, or that its table needs."""

from functools import reduce

import numpy as np

from scalable_pot._data.blocking import BLOCK_CELLS
from scalable_pot._data.rows import Rows
from scalable_pot._data.scaling import (
    Moments,
    Scaling,
    auto_scaling,
    column_weights,
    drowning_column,
    linear_scaling,
    rank_scaling,
)
from scalable_pot._data.tables import Layout
from scalable_pot._errors import log
from scalable_pot._execute.runner import Runner
from scalable_pot._types import Array

NEED_MOMENTS = "auto", "minmax", "standard"

_SAMPLE_ROWS = 2**15
_SPREAD_ROWS = 1000


def fit_scaling(
    kind: str | None, rows: Rows | None, positives: Array | None, layout: Layout, runner: Runner
) -> Scaling:
    """One scaling for the unlabeled rows and the positives together, or for either alone."""
    if kind in (None, "none"):
        return Scaling()
    if kind == "rank":
        return rank_scaling(_sample(rows, positives, runner))
    moments = _moments(rows, positives, runner)
    if rows is not None and rows.is_sparse:  # no shift, so "auto" only divides by the deviation
        return linear_scaling(kind, moments, shifts=False)
    if kind != "auto":
        return linear_scaling(kind, moments)
    sample, width = _sample(rows, positives, runner), len(moments.mean)
    measured = layout.measured(width)
    scaling = auto_scaling(sample, moments, measured)
    if rows is None or positives is None:
        return scaling
    known, unlabeled = np.split(sample, [len(positives)])
    weights = column_weights(unlabeled, known, layout.origins(width)[1][measured:])
    return scaling._replace(y=scaling.y / weights)


def keeps_zeros(kind: str | None, metric: str | None) -> bool:
    """Whether sparse rows can stay sparse: a shift changes no distance, but it changes angles."""
    return kind in (None, "none", "auto") or (kind != "rank" and metric != "cosine")


def needs_scaling(rows: Rows, layout: Layout, runner: Runner) -> bool:
    """Whether a column of this table drowns the others. If so, the log says which."""
    names, owners = layout.origins(rows.width)
    sample = rows.sample(min(_SPREAD_ROWS, max(BLOCK_CELLS // 4 // rows.width, 2)), runner).values
    if (found := drowning_column(sample, owners)) is None:
        return False
    column, ratio = found
    log.warning(
        "column %r varies %s times as much as a typical one and would drown the others, so the "
        'columns are scaled; to keep them as they are, pass scale="none"',
        names[column] if names else str(column + 1),
        f"{ratio:,.0f}",
    )
    return True


def _moments(rows: Rows | None, positives: Array | None, runner: Runner) -> Moments:
    parts = []
    if rows is not None:
        parts.append(
            rows.moments or runner.fold("Scaling", rows.values.map(Moments.of), Moments.merge)
        )
    if positives is not None:
        parts.append(Moments.of(positives))
    return reduce(Moments.merge, parts)


def _sample(rows: Rows | None, positives: Array | None, runner: Runner) -> Array:
    parts = [] if positives is None else [positives]
    if rows is not None:
        size = min(_SAMPLE_ROWS, max(BLOCK_CELLS // rows.width, 256))
        parts.append(rows.sample(size, runner).values)
    return np.concatenate(parts)
