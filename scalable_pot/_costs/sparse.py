"""Distances between sparse points, in time and memory that follow their entries, not their width.

Two points that share no feature are as far apart as their sizes add up to. So each cost starts
there, and an index of the positives by feature corrects it for each feature that they share.
"""

import math
from copy import copy
from typing import NamedTuple, Self

import numpy as np

from scalable_pot._costs.base import Block, Costs, strips
from scalable_pot._costs.formulas import METRICS, Formula, finish, size, term
from scalable_pot._costs.shortlist import ScanRequest, Shortlist
from scalable_pot._costs.stored import scan_matrix
from scalable_pot._data.matrices import sparse
from scalable_pot._data.scaling import Scaling
from scalable_pot._numerics.jit import bare_kernel, step
from scalable_pot._types import Floats, Ints

_CANCELLED = 1e-3  # a sum below this share of its parts has lost digits, and is taken term by term


class _SparseRows(NamedTuple):
    """In compressed sparse row form, with sorted features."""

    start: Ints
    feature: Ints
    value: Floats
    size: Floats  # each point's sum against the origin


class _Index(NamedTuple):
    """For each feature that any positive has, those positives and their values."""

    feature: Ints
    start: Ints
    column: Ints
    value: Floats


class SparsePointCosts(Costs):
    """The distance from each scaled row to each scaled positive."""

    def __init__(self, positives: Block, metric: str, scaling: Scaling) -> None:
        self._metric, self._formula, self._scaling = metric, METRICS[metric], scaling
        self._hold(sparse(positives))

    def __len__(self) -> int:
        return len(self._points.size)

    def take(self, columns: Ints) -> Self:
        some = copy(self)
        some._hold(self._positives[columns])
        return some

    def distinct(self) -> tuple[Self, Ints]:
        first, group = self.distinct_rows(self._positives)
        return self.take(first), group

    def dense(self, block: Block) -> Floats:
        return self._matrix(self._embed(block), slice(0, block.shape[0]))

    def pairs(self, block: Block, row: Ints, column: Ints) -> Floats:
        costs, row, column = np.empty(len(row)), row.astype(np.int64), column.astype(np.int64)
        _fill_pairs(self._formula, self._embed(block), self._points, row, column, costs)
        return costs

    def _scan(self, block: Block, request: ScanRequest, out: Shortlist) -> None:
        rows = self._embed(block)
        for some in strips(block.shape[0], len(self)):
            scan_matrix(self._matrix(rows, some), some.start, request, out)

    def _matrix(self, rows: _SparseRows, some: slice) -> Floats:
        rows = rows._replace(start=rows.start[some.start : some.stop + 1], size=rows.size[some])
        place = np.searchsorted(self._index.feature, rows.feature[rows.start[0] : rows.start[-1]])
        costs = np.empty((len(rows.size), len(self)))
        _fill_matrix(self._formula, rows, place, self._points, self._index, costs)
        return costs

    def _hold(self, positives: Block) -> None:
        self._positives, self._points = positives, self._embed(positives)
        order = np.argsort(self._points.feature, kind="stable")
        feature, start = np.unique(self._points.feature[order], return_index=True)
        # One more feature, which no row has, ends every search.
        feature, start = np.append(feature, positives.shape[1]), np.append(start, len(order))
        column = _row_numbers(self._points.start)[order]
        self._index = _Index(feature, start, column, self._points.value[order])

    def _embed(self, block: Block) -> _SparseRows:
        rows: Block = self._scaling(sparse(block))
        if not rows.data.all():
            rows = rows.copy()
            rows.eliminate_zeros()
        start, value = rows.indptr.astype(np.int64), np.array(rows.data)
        if self._metric == "cosine":
            _to_one_length(start, value)
            sizes = np.full(rows.shape[0], 0.5)  # of zeros too, which puts them at 1 from any row
        else:
            sizes = np.bincount(_row_numbers(start), size(self._formula, value), rows.shape[0])
        return _SparseRows(start, rows.indices.astype(np.int64), value, sizes.astype(np.float64))


@bare_kernel
def _to_one_length(start: Ints, value: Floats) -> None:
    """Scale each row to a squared length of 1/2, whatever the range of its values."""
    for i in range(len(start) - 1):
        largest = squares = 0.0
        for a in range(start[i], start[i + 1]):
            largest = max(largest, abs(value[a]))
        for a in range(start[i], start[i + 1]):
            value[a] /= largest
            squares += value[a] * value[a]
        for a in range(start[i], start[i + 1]):
            value[a] /= math.sqrt(2 * squares)


def _row_numbers(start: Ints) -> Ints:
    return np.repeat(np.arange(len(start) - 1), np.diff(start))


@bare_kernel
def _fill_matrix(
    formula: Formula, x: _SparseRows, place: Ints, y: _SparseRows, index: _Index, costs: Floats
) -> None:
    """`place` is where each of the rows' features would stand in the index."""
    for i in range(len(costs)):
        own = x.size[i]
        for j in range(len(y.size)):
            costs[i, j] = own + y.size[j]
        for a in range(x.start[i], x.start[i + 1]):
            at, u = place[a - x.start[0]], x.value[a]
            if index.feature[at] == x.feature[a]:
                for b in range(index.start[at], index.start[at + 1]):
                    v = index.value[b]
                    shared = term(formula, u, v) - size(formula, u) - size(formula, v)
                    costs[i, index.column[b]] += shared
        for j in range(len(y.size)):
            if costs[i, j] < _CANCELLED * (own + y.size[j]):
                costs[i, j] = _merged_sum(formula, x, i, y, j)
        for j in range(len(y.size)):
            costs[i, j] = finish(formula, costs[i, j])


@bare_kernel
def _fill_pairs(
    formula: Formula, x: _SparseRows, y: _SparseRows, row: Ints, column: Ints, costs: Floats
) -> None:
    for k in range(len(costs)):
        i, j = row[k], column[k]
        is_zero = x.start[i] == x.start[i + 1] or y.start[j] == y.start[j + 1]
        total = x.size[i] + y.size[j] if is_zero else _merged_sum(formula, x, i, y, j)
        costs[k] = finish(formula, total)


@step
def _merged_sum(formula: Formula, x: _SparseRows, i: int, y: _SparseRows, j: int) -> float:
    a, b, total = x.start[i], y.start[j], 0.0
    while a < x.start[i + 1] or b < y.start[j + 1]:
        in_x = b == y.start[j + 1] or (a < x.start[i + 1] and x.feature[a] <= y.feature[b])
        in_y = a == x.start[i + 1] or (b < y.start[j + 1] and y.feature[b] <= x.feature[a])
        total += term(formula, x.value[a] if in_x else 0.0, y.value[b] if in_y else 0.0)
        a, b = a + in_x, b + in_y
    return total
