"""Costs of the form C[i, j] = sum_k term(x[i, k], y[j, k]), or the root of that, in float64.

A kernel takes one of these formulas and is compiled for it alone. A tile sums by `add_term`, and
its round-off is in proportion to the sum of both points' `size`.
"""

import math
from typing import NamedTuple

from scalable_pot._numerics.jit import bare_kernel, by_class, step
from scalable_pot._numerics.simd import DOUBLES, Vector, add_lanes, fused, load_doubles
from scalable_pot._types import Array, Floats, Ints


class SquaredDifferences(NamedTuple):
    """A tile expands these into x^2 + y^2 - 2 x y."""

    root: bool

    def term(self, x: float, y: float) -> float:
        return (x - y) * (x - y)

    def add_term(self, total: Vector, x: Vector, minus_twice_y: float) -> Vector:
        return fused(x, minus_twice_y, total)

    def size(self, x: Vector) -> Vector:
        return x * x


class AbsoluteDifferences(NamedTuple):
    root: bool = False

    def term(self, x: float, y: float) -> float:
        return abs(x - y)

    def add_term(self, total: Vector, x: Vector, y: float) -> Vector:
        return total + abs(x - y)

    def size(self, x: Vector) -> Vector:
        return abs(x)


class Products(NamedTuple):
    root: bool = False

    def term(self, x: float, y: float) -> float:
        return x * y

    def add_term(self, total: Vector, x: Vector, y: float) -> Vector:
        return fused(x, y, total)

    def size(self, x: Vector) -> Vector:
        return x * x


Formula = SquaredDifferences | AbsoluteDifferences | Products

METRICS: dict[str, Formula] = {
    "euclidean": SquaredDifferences(root=True),
    "sqeuclidean": SquaredDifferences(root=False),
    "cosine": SquaredDifferences(root=False),  # between points of length sqrt(1/2)
    "cityblock": AbsoluteDifferences(),
}


@by_class
def term(formula: Formula, x: float, y: float) -> float:
    return formula.term(x, y)


@by_class
def add_term(formula: Formula, total: Vector, x: Vector, y: float) -> Vector:
    return formula.add_term(total, x, y)


@by_class
def size(formula: Formula, x: Vector) -> Vector:
    return formula.size(x)


@step
def finish(formula: Formula, total: float) -> float:
    return math.sqrt(total) if formula.root else total


@step
def pair_cost(formula: Formula, x: Array, i: int, y: Floats, j: int) -> float:
    """Summed in a fixed order, so that every kind of processor sees the same ties."""
    total, k, d = 0.0, 0, x.shape[1]
    if d >= DOUBLES:
        sums, k = term(formula, load_doubles(x, i, 0), load_doubles(y, j, 0)), DOUBLES
        while k + DOUBLES <= d:
            sums = sums + term(formula, load_doubles(x, i, k), load_doubles(y, j, k))
            k += DOUBLES
        total = add_lanes(sums)
    while k < d:
        total += term(formula, x[i, k], y[j, k])
        k += 1
    return finish(formula, total)


@bare_kernel
def fill_pairs(formula: Formula, x: Floats, y: Floats, column: Ints, costs: Floats) -> None:
    """C[i, column[i]] for each row."""
    for i in range(len(x)):
        costs[i] = pair_cost(formula, x, i, y, column[i])


@bare_kernel
def fill_matrix(formula: Formula, x: Floats, y_by_feature: Floats, costs: Floats) -> None:
    """Every cost, into zeros. A feature at a time, which vectorises over the columns."""
    for i in range(len(x)):
        for k in range(x.shape[1]):
            coordinate = x[i, k]
            for j in range(costs.shape[1]):
                costs[i, j] += term(formula, coordinate, y_by_feature[k, j])
        for j in range(costs.shape[1]):
            costs[i, j] = finish(formula, costs[i, j])
