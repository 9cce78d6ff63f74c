"""Costs that are given: each input row holds its own, in full or for its allowed pairs only."""

from copy import copy
from typing import Self

import numpy as np
import scipy.sparse

from scalable_pot._costs.base import Block, Costs, kernel_input, strips
from scalable_pot._costs.shortlist import ScanRequest, Shortlist, close_list
from scalable_pot._numerics.jit import bare_kernel
from scalable_pot._numerics.simd import lesser
from scalable_pot._types import Array, Floats, Ints

_STRIDE = 32


class StoredCosts(Costs):
    """The input rows are the costs. A sparse row forbids the pairs that it leaves out."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._columns: Ints | None = None  # all of them

    def __len__(self) -> int:
        return self._width if self._columns is None else len(self._columns)

    def take(self, columns: Ints) -> Self:
        some = copy(self)
        some._columns = columns if self._columns is None else self._columns[columns]
        return some

    def dense(self, block: Block) -> Floats:
        block = self._taken(block)
        if not scipy.sparse.issparse(block):
            return np.array(block, np.float64, order="C")
        costs, listed = np.full(block.shape, np.inf), block.tocoo()
        costs[listed.row, listed.col] = listed.data
        return costs

    def pairs(self, block: Block, row: Ints, column: Ints) -> Floats:
        column = column if self._columns is None else self._columns[column]
        if not scipy.sparse.issparse(block):
            return np.asarray(block[row, column], np.float64)
        if not len(row):
            return np.empty(0)
        places = np.arange(1, block.nnz + 1)  # so that 0 is an absent pair
        place = scipy.sparse.csr_array((places, block.indices, block.indptr), block.shape)
        return np.asarray(np.append(np.inf, block.data)[place[row, column]], np.float64)

    def forbidden(self) -> Costs:
        return _Forbidden(self)

    def _scan(self, block: Block, request: ScanRequest, out: Shortlist) -> None:
        if scipy.sparse.issparse(block):
            listed = self._taken(block)
            start, column = listed.indptr.astype(np.int64), listed.indices.astype(np.int32)
            _scan_listed(start, column, listed.data.astype(np.float64), request, out)
        else:
            for some in strips(*block.shape):
                scan_matrix(self._taken(block[some]), some.start, request, out)

    def _taken(self, block: Block) -> Block:
        return block if self._columns is None else block[:, self._columns]


class _Forbidden(Costs):
    def __init__(self, costs: Costs) -> None:
        self._costs = costs

    def __len__(self) -> int:
        return len(self._costs)

    def take(self, columns: Ints) -> Self:
        return type(self)(self._costs.take(columns))

    def dense(self, block: Block) -> Floats:
        return np.isinf(self._costs.dense(block)).astype(np.float64)

    def pairs(self, block: Block, row: Ints, column: Ints) -> Floats:
        return np.isinf(self._costs.pairs(block, row, column)).astype(np.float64)

    def _scan(self, block: Block, request: ScanRequest, out: Shortlist) -> None:
        for some in strips(block.shape[0], len(self)):
            scan_matrix(self.dense(block[some]), some.start, request, out)


def scan_matrix(costs: Array, first_row: int, request: ScanRequest, out: Shortlist) -> None:
    """Write the lists of some rows from all their costs."""
    _scan_matrix(kernel_input(costs), first_row, request, out, np.empty((2, _STRIDE)))


@bare_kernel
def _scan_matrix(
    costs: Array, first_row: int, request: ScanRequest, out: Shortlist, lows: Floats
) -> None:
    """One pass takes the lowest of every `_STRIDE`th column. Few such sets are read again."""
    m, ceilings, bottoms = costs.shape[1], request.ceilings, request.bottoms
    for i in range(len(costs)):
        for k in range(_STRIDE):
            lows[0, k] = lows[1, k] = np.inf
        for start in range(0, m, _STRIDE):
            for k in range(min(_STRIDE, m - start)):
                j = np.uint64(start + k)  # no test for a negative index, so that this vectorises
                lows[0, k] = lesser(costs[i, j] - ceilings[j], lows[0, k])
                lows[1, k] = lesser(costs[i, j] - bottoms[j], lows[1, k])
        lowest, threshold = np.inf, request.stay[first_row + i]
        for k in range(_STRIDE):
            lowest, threshold = lesser(lowest, lows[0, k]), lesser(threshold, lows[1, k])

        reach = max(lowest, threshold) if lowest < np.inf else 0.0
        end, unlisted = out.start[first_row + i], np.inf
        for k in range(_STRIDE):
            if lows[0, k] > reach:
                unlisted = lesser(unlisted, lows[0, k])
                continue
            for column in range(k, m, _STRIDE):
                if costs[i, column] - ceilings[column] > reach:
                    unlisted = lesser(unlisted, costs[i, column] - ceilings[column])
                else:
                    out.column[end], out.cost[end] = column, costs[i, column]
                    end += 1
        close_list(out, first_row + i, end, unlisted, request)


@bare_kernel
def _scan_listed(
    start: Ints, column: Ints, cost: Floats, request: ScanRequest, out: Shortlist
) -> None:
    for i in range(len(start) - 1):
        end = out.start[i]
        for k in range(start[i], start[i + 1]):
            if cost[k] < np.inf:
                out.column[end], out.cost[end] = column[k], cost[k]
                end += 1
        close_list(out, i, end, np.inf, request)
