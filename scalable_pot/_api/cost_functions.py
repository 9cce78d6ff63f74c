"""The costs that `cost_matrix` can store: built-in metrics, SciPy's, and the user's own."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from scalable_pot._costs import METRICS, point_costs
from scalable_pot._data.rows import Rows, check_values, identify
from scalable_pot._data.scaling import Scaling
from scalable_pot._errors import InputError
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.checkpoint import digest
from scalable_pot._execute.runner import Runner
from scalable_pot._types import Array, Floats

Metric = str | Callable[[Floats, Floats], Any]
CostFunction = Callable[[Array], Array]  # from some input rows to their costs to all positives

# SciPy would fit these, under any of their names, to each block separately.
_STANDARDISED = "seuclidean", "se", "s"
_MAHALANOBIS = "mahalanobis", "mahal", "mah"
_SINGULAR = 1e-12
_PROBE_ROWS = 32


def check_metric(metric: object) -> None:
    if callable(metric):
        return
    if isinstance(metric, str) and not metric.lower().startswith("test_"):
        with suppress(ValueError):
            cdist([[1.0, 2.0], [3.0, 1.0]], [[2.0, 4.0]], metric)
            return
    raise InputError(
        f"metric must be one of {', '.join(METRICS)}, a metric of scipy.spatial.distance.cdist "
        f"or a function of two blocks, not {metric!r}"
    )


def cost_function(
    metric: Metric, rows: Rows, positives: Array, scaling: Scaling, runner: Runner
) -> CostFunction:
    if isinstance(metric, str):
        name = metric.lower()
        if name in METRICS:
            return point_costs(positives, name, scaling).dense
        if name in _STANDARDISED + _MAHALANOBIS:
            whiten = _fit_whitening(name, rows, scaling(positives), scaling, runner)
            return partial(_pairwise, cdist, whiten, whiten(positives))
        metric = partial(cdist, metric=name)
    return partial(_pairwise, metric, scaling.__call__, scaling(positives))


def describe(metric: Metric, costs: CostFunction, rows: Rows, runner: Runner) -> dict[str, Any]:
    """What tells one metric from another, so that no store mixes two or stands in for one.

    A function is known by its name, its source and its values on a few rows.
    """
    if isinstance(metric, str):
        return {"metric": metric.lower()}
    source = ""
    with suppress(OSError, TypeError):
        source = inspect.getsource(metric)
    some = Blocks.of([rows.sample(_PROBE_ROWS, runner).values])
    (values,) = runner.gather("Trying the metric", some.map(costs).map(identify))
    name = getattr(metric, "__name__", type(metric).__name__)
    return {"metric": f"function {name}", "function": digest(source, values)}


def as_stored(costs: Array, dtype: np.dtype[Any], first_row: int) -> Array:
    check_values(costs, "the cost matrix", first_row)
    largest, limits = max(float(costs.max()), -float(costs.min())), np.finfo(dtype)
    if largest > float(limits.max) or 0 < largest < float(limits.tiny):
        raise InputError(
            f"costs of size {largest:g} do not fit {dtype}; scale the features, or store float64"
        )
    return costs.astype(dtype, copy=False)


def _pairwise(
    function: Callable[[Floats, Floats], Any],
    embed: Callable[[Array], Floats],
    positives: Floats,
    values: Array,
) -> Array:
    # Copies, since the function may write to its arguments.
    costs = np.asarray(function(embed(values).copy(), positives.copy()))
    if costs.shape != (len(values), len(positives)) or costs.dtype.kind not in "biuf":
        raise InputError(
            f"metric must return {len(values)} x {len(positives)} real costs for blocks of that "
            f"many rows and positives, not {costs.dtype} of shape {costs.shape}"
        )
    return costs


def _fit_whitening(
    metric: str, rows: Rows, positives: Floats, scaling: Scaling, runner: Runner
) -> Callable[[Array], Floats]:
    """The map under which this metric, fitted to both inputs together, is Euclidean."""
    count, is_full = len(rows) + len(positives), metric in _MAHALANOBIS
    origin = positives[0]  # about a row of the data, a constant column sums to exactly 0
    scaled = rows.values.map(scaling.__call__)
    offset = runner.fold("Fitting the metric", scaled.map(_sum, origin)) + _sum(positives, origin)
    mean = origin + offset / count
    scatter = runner.fold("Fitting the metric", scaled.map(_scatter, mean, is_full))
    covariance = (scatter + _scatter(positives, mean, is_full)) / (count - 1)
    spread = np.sqrt(covariance.diagonal() if is_full else covariance)
    if not spread.all():
        raise InputError(f"column {spread.argmin()} is constant, so {metric} is undefined; drop it")
    if not is_full:
        return partial(_whiten, scaling, mean, spread, None)
    variances, axes = np.linalg.eigh(covariance / np.outer(spread, spread))
    if variances[0] < _SINGULAR * variances[-1]:
        raise InputError(f"the columns are linearly dependent, so {metric} is undefined; drop some")
    return partial(_whiten, scaling, mean, spread, axes / np.sqrt(variances))


def _sum(rows: Floats, origin: Floats) -> Floats:
    return np.asarray((rows - origin).sum(axis=0))


def _scatter(rows: Floats, mean: Floats, is_full: bool) -> Floats:
    centred = rows - mean
    return centred.T @ centred if is_full else np.asarray((centred**2).sum(axis=0))


def _whiten(
    scaling: Scaling, mean: Floats, spread: Floats, rotation: Floats | None, values: Array
) -> Floats:
    standard = (scaling(values) - mean) / spread
    return standard if rotation is None else standard @ rotation
