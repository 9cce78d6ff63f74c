"""Costs that are computed from dense points: under a metric, or as a low-rank product."""

import math
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Self

import numpy as np

from scalable_pot._costs.base import Block, Costs, kernel_input, strips
from scalable_pot._costs.formulas import METRICS, Formula, Products, fill_matrix, fill_pairs
from scalable_pot._costs.scan import Lanes, scan_tiles
from scalable_pot._costs.shortlist import ScanRequest, Shortlist
from scalable_pot._costs.tiles import Tile, TileFrame
from scalable_pot._data.matrices import dense
from scalable_pot._data.scaling import Scaling
from scalable_pot._numerics.jit import bare_kernel
from scalable_pot._numerics.simd import LANES
from scalable_pot._types import Array, Floats, Ints

Embedding = Callable[[Array], Floats]  # from input rows to points

_UNIT = np.sqrt(0.5)  # between points of this length, the squared distance is the cosine distance


class _TiledCosts(Costs):
    """A formula between each embedded row and each of some points."""

    def __init__(self, formula: Formula, embed: Embedding, points: Floats) -> None:
        self._formula, self._embed = formula, embed
        self._points = np.array(points, np.float64, order="C")
        self._frame = TileFrame.of(formula, self._points)
        self._narrow, self._own = self._frame.narrow(formula, self._points)

    def __len__(self) -> int:
        return len(self._points)

    def take(self, columns: Ints) -> Self:
        some = copy(self)
        some._points = self._points[columns]
        some._narrow, some._own = self._narrow[columns], self._own[columns]
        return some

    def distinct(self) -> tuple[Self, Ints]:
        first, group = self.distinct_rows(self._points)
        return self.take(first), group

    def dense(self, block: Block) -> Floats:
        costs = np.zeros((block.shape[0], len(self)))
        fill_matrix(self._formula, self._wide(block), self._points.T.copy(), costs)
        return costs

    def pairs(self, block: Block, row: Ints, column: Ints) -> Floats:
        costs, column = np.empty(len(row)), column.astype(np.int64)
        for some in strips(len(row), block.shape[1]):
            rows = self._wide(block[row[some]])
            fill_pairs(self._formula, rows, self._points, column[some], costs[some])
        return costs

    def _scan(self, block: Block, request: ScanRequest, out: Shortlist) -> None:
        tile = Tile.of(self._formula, self._frame, self._narrow, self._own, request.ceilings)
        columns = self._formula, self._frame, self._points, tile, Lanes.of(tile)
        for some in strips(block.shape[0], block.shape[1], LANES):
            rows = kernel_input(self._embed(dense(block[some])))
            assert rows.shape[1] == self._points.shape[1]
            scan_tiles(*columns, rows, some.start, request, out)

    def _wide(self, block: Block) -> Floats:
        return kernel_input(np.asarray(self._embed(dense(block)), np.float64))


class PointCosts(_TiledCosts):
    """The distance from each scaled row to each scaled positive."""

    def __init__(self, positives: Array, metric: str, scaling: Scaling) -> None:
        if metric == "cosine":
            points = _with_own_axis(scaling, 0, positives)
            super().__init__(METRICS[metric], partial(_with_own_axis, scaling, 1), points)
        else:
            embed = scaling.__call__ if scaling.kind else np.asarray
            super().__init__(METRICS[metric], embed, embed(positives))


class LowRankCosts(_TiledCosts):
    """C[i, j] = embed(row i) . factors[j]. Fastest where both sides are of one size."""

    def __init__(self, embed: Embedding, factors: Floats) -> None:
        super().__init__(Products(), embed, factors)


def embedding(metric: str, scaling: Scaling) -> Embedding:
    """From input rows to the points that the metric compares."""
    return partial(_directions, scaling) if metric == "cosine" else scaling.__call__


def _directions(scaling: Scaling, values: Array) -> Floats:
    """Rows of one length, but for rows of zeros, which stay so."""
    return _with_own_axis(scaling, 0, values)[:, :-2].copy()


def _with_own_axis(scaling: Scaling, side: int, values: Array) -> Floats:
    """Each side's rows of zeros get an axis of their own, at a cosine distance of 1 from all."""
    points = np.zeros((len(values), values.shape[1] + 2))
    _normalise(kernel_input(scaling(values) if scaling.kind else values), side, points)
    return points


@bare_kernel
def _normalise(rows: Array, side: int, points: Floats) -> None:
    d = rows.shape[1]
    for i in range(len(rows)):
        largest = 0.0
        for k in range(d):
            largest = max(largest, abs(rows[i, k]))
        if largest == 0:
            points[i, d + side] = _UNIT
            continue
        squares = 0.0
        for k in range(d):  # so that no square overflows or vanishes
            points[i, k] = rows[i, k] / largest
        for k in range(d):
            squares += points[i, k] * points[i, k]
        shrink = 1 / math.sqrt(2 * squares)
        for k in range(d):
            points[i, k] *= shrink
