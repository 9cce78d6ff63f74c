"""Costs between rows and positives, in float64."""

from typing import NamedTuple

import numpy as np

from scalable_pot._numerics.jit import kernel, vector_kernel
from scalable_pot._types import Floats, Ints

EUCLIDEAN, SQEUCLIDEAN, CITYBLOCK, PRODUCT, STORED = range(5)


class Columns(NamedTuple):
    """The positives as kernels read them."""

    kind: int
    exact: Floats  # m x d
    centre: Floats  # d; tiles work on (x - centre) * shrink, where float32 loses least
    shrink: float


@vector_kernel
def pair_cost(kind: int, rows: Floats, i: int, columns: Floats, j: int) -> float:
    if kind == STORED:
        return float(rows[i, j])
    total = 0.0
    if kind == PRODUCT:
        for k in range(rows.shape[1]):
            total += rows[i, k] * columns[j, k]
    elif kind == CITYBLOCK:
        for k in range(rows.shape[1]):
            total += abs(rows[i, k] - columns[j, k])
    else:
        for k in range(rows.shape[1]):
            total += (rows[i, k] - columns[j, k]) ** 2
    return np.sqrt(total) if kind == EUCLIDEAN else total


@kernel
def pair_costs(rows: Floats, columns: Columns, row: Ints, column: Ints) -> Floats:
    """C[row[k], column[k]] for each k."""
    costs = np.empty(len(row))
    for k in range(len(row)):
        costs[k] = pair_cost(columns.kind, rows, row[k], columns.exact, column[k])
    return costs


@kernel
def dense_costs(rows: Floats, columns: Columns) -> Floats:
    """Every `pair_cost`, a feature at a time, which vectorises over the columns."""
    if columns.kind == STORED:
        return rows.copy()
    by_feature = np.ascontiguousarray(columns.exact.T)
    costs = np.zeros((len(rows), len(columns.exact)))
    for i in range(len(rows)):
        totals = costs[i]
        for k in range(len(by_feature)):
            x, y = rows[i, k], by_feature[k]
            if columns.kind == PRODUCT:
                for j in range(len(y)):
                    totals[j] += x * y[j]
            elif columns.kind == CITYBLOCK:
                for j in range(len(y)):
                    totals[j] += abs(x - y[j])
            else:
                for j in range(len(y)):
                    totals[j] += (x - y[j]) ** 2
    if columns.kind == EUCLIDEAN:
        np.sqrt(costs, costs)
    return costs
