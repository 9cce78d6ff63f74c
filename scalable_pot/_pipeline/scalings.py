"""Fitting the scaling that a run asks for, and warning where it needs one and asks for none."""

from typing import Any

import numpy as np

from scalable_pot._data.blocking import BLOCK_CELLS
from scalable_pot._data.relevance import column_weights
from scalable_pot._data.rows import Rows
from scalable_pot._data.scaling import (
    Moments,
    Scaling,
    auto_scaling,
    linear_scaling,
    rank_scaling,
)
from scalable_pot._data.tables import Layout
from scalable_pot._execute.progress import log
from scalable_pot._execute.runner import Runner
from scalable_pot._types import Array

NEED_MOMENTS = "auto", "minmax", "standard"

_SAMPLE_ROWS = 2**15
_SPREAD_ROWS = 1000
_DROWNING = 10  # times the spread of a typical column


def fit_scaling(
    kind: str | None, rows: Rows | None, positives: Array | None, layout: Layout, runner: Runner
) -> Scaling:
    """One scaling for the unlabeled rows and the positives together, or for either alone."""
    if kind is None:
        return Scaling()
    if kind == "rank":
        return rank_scaling(_sample(rows, positives, runner))
    moments = None if rows is None else rows.moments
    if positives is not None:
        moments = moments.merge(Moments.of(positives)) if moments else Moments.of(positives)
    assert moments is not None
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
    return kind in (None, "auto") or (kind != "rank" and metric != "cosine")


def fit_sparse_scaling(kind: str | None, *matrices: Any) -> Scaling:
    """Without a shift. For "auto" that leaves a division by the standard deviation."""
    if kind is None:
        return Scaling()
    unlabeled, positives = map(Moments.of, matrices)
    return linear_scaling(kind, unlabeled.merge(positives), shifts=False)


def warn_of_drowning(rows: Rows, layout: Layout, runner: Runner) -> None:
    """Where one column of an unscaled table all but decides the distances."""
    names, owners = layout.origins(rows.width)
    if owners.max() == 0:
        return
    sample = rows.sample(min(_SPREAD_ROWS, max(BLOCK_CELLS // 4 // rows.width, 2)), runner).values
    variances = np.bincount(owners, sample.var(axis=0, dtype=np.float64))
    widest = int(variances.argmax())
    others = np.delete(variances, widest)
    if not others.any() or variances[widest] < others.sum():
        return
    if (ratio := np.sqrt(variances[widest] / np.median(others[others > 0]))) >= _DROWNING:
        log.warning(
            "column %r varies %s times as much as a typical one and drowns the others; unless "
            'that is meant, pass scale="auto"',
            names[widest] if names else str(widest + 1),
            f"{ratio:,.0f}",
        )


def _sample(rows: Rows | None, positives: Array | None, runner: Runner) -> Array:
    parts = [] if positives is None else [positives]
    if rows is not None:
        size = min(_SAMPLE_ROWS, max(BLOCK_CELLS // rows.width, 256))
        parts.append(rows.sample(size, runner).values)
    return np.concatenate(parts)
