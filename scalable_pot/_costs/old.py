"""Where costs come from: features under a metric, a stored matrix, or a low-rank product."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Self

import numpy as np

from scalable_pot._costs.base import Costs, Shortlist
from scalable_pot._costs.pairs import (
    CITYBLOCK,
    EUCLIDEAN,
    PRODUCT,
    SQEUCLIDEAN,
    STORED,
    Columns,
    dense_costs,
    pair_costs,
)
from scalable_pot._costs.scan import scan_tiles
from scalable_pot._data.scaling import Scaling
from scalable_pot._errors import InputError
from scalable_pot._interrupts import off_main_thread
from scalable_pot._numerics.hashing import distinct_rows
from scalable_pot._types import Array, Floats, Ints

# Half the squared distance between unit vectors is their cosine distance.
METRICS = {
    "euclidean": EUCLIDEAN,
    "sqeuclidean": SQEUCLIDEAN,
    "cosine": SQEUCLIDEAN,
    "cityblock": CITYBLOCK,
}


class _TiledCosts(Costs):
    def __init__(self, embed: Callable[[Array], Floats], columns: Columns) -> None:
        self._embed, self._columns = embed, columns

    def __len__(self) -> int:
        return len(self.exact)

    @property
    def exact(self) -> Floats:
        return self._columns.exact

    def take(self, columns: Ints) -> Self:
        some = copy(self)
        some._columns = self._columns._replace(exact=self.exact[columns])
        if self.is_stored:
            some._embed = partial(_take, self._embed, columns)
        return some

    def distinct(self) -> tuple[Self, Ints]:
        if self.is_stored:
            return super().distinct()
        first, group = distinct_rows(self.exact)
        return self.take(first), group

    def pairs(self, block: Array, row: Ints, column: Ints) -> Floats:
        rows = self._embed(block)
        return pair_costs(rows, self._columns, row.astype(np.int64), column.astype(np.int64))

    def dense(self, block: Array) -> Floats:
        return dense_costs(self._embed(block), self._columns)

    @off_main_thread
    def shortlist(
        self, block: Array, prices: Floats, window: float, room: Ints, salt: int
    ) -> Shortlist:
        rows, columns, prices = self._embed(block), self._columns, np.array(prices, np.float64)
        if self.is_stored:
            columns = columns._replace(shrink=_inverse_size(np.abs(rows[:16]).ravel()))
        return scan_tiles(rows, columns, prices, float(window), room, np.uint64(salt))


def embedding(metric: str, scaling: Scaling) -> Callable[[Array], Floats]:
    """From input rows to the points that the metric compares."""
    return partial(_unit_rows, scaling) if metric == "cosine" else scaling.__call__


class PointCosts(_TiledCosts):
    def __init__(self, positives: Array, metric: str, scaling: Scaling) -> None:
        embed = embedding(metric, scaling)
        points = embed(positives)
        # Medians, so that one far positive does not cost the others their precision.
        some = points[:: len(points) // 128 + 1]
        centre = np.median(some, axis=0)
        shrink = _inverse_size(np.abs(some - centre).max(axis=1))
        super().__init__(embed, Columns(METRICS[metric], points, centre, shrink))


def point_costs(positives: Array, metric: str, scaling: Scaling) -> Costs:
    return PointCosts(positives, metric, scaling)


class LowRankCosts(_TiledCosts):
    """C[i, j] = embed(row i) . factors[j]. Fastest where both sides are of one size."""

    def __init__(self, embed: Callable[[Array], Floats], factors: Floats) -> None:
        factors = np.array(factors, np.float64, order="C")
        shrink = _inverse_size(np.abs(factors).max(axis=1))
        super().__init__(embed, Columns(PRODUCT, factors, np.zeros(factors.shape[1]), shrink))


class StoredCosts(_TiledCosts):
    """The input rows are the costs themselves."""

    is_stored = True

    def __init__(self, width: int) -> None:
        super().__init__(
            Scaling().__call__, Columns(STORED, np.zeros((width, 0)), np.zeros(0), 1.0)
        )


def _inverse_size(sizes: Floats) -> float:
    """A power of two that brings a typical size to about 1."""
    sizes = sizes[sizes > 0]
    return float(2.0 ** -np.clip(np.frexp(np.median(sizes))[1], -500, 500)) if len(sizes) else 1.0


def _take(embed: Callable[[Array], Floats], columns: Ints, values: Array) -> Floats:
    return np.take(embed(values), columns, axis=1)


def _unit_rows(scaling: Scaling, values: Array) -> Floats:
    rows = scaling(values)
    largest = np.abs(rows).max(axis=1, keepdims=True)
    if not largest.all():
        raise InputError(
            "a row is all zeros" + (" once scaled" if scaling.kind else "") + ", so it has no "
            "cosine distance; drop such rows or use another metric"
        )
    rows = rows / largest
    return np.asarray(rows / np.sqrt(2 * np.einsum("ij,ij->i", rows, rows))[:, None])
