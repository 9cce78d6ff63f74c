"""Where costs come from: features under a metric, a stored matrix, or a low-rank product."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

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
from scalable_pot._costs.scan import scan
from scalable_pot._data.scaling import Scaling
from scalable_pot._errors import InputError
from scalable_pot._interrupts import off_main_thread
from scalable_pot._types import Array, Floats, Ints

# Half the squared distance between unit vectors is their cosine distance.
METRICS = {
    "euclidean": EUCLIDEAN,
    "sqeuclidean": SQEUCLIDEAN,
    "cosine": SQEUCLIDEAN,
    "cityblock": CITYBLOCK,
}


@dataclass(frozen=True)
class Costs:
    """C[i, j] for any rows, with no matrix. Methods take rows that have been through `embed`."""

    embed: Callable[[Array], Floats]  # from input rows to C-ordered float64 rows
    columns: Columns

    def __len__(self) -> int:
        return len(self.columns.exact)

    @property
    def is_stored(self) -> bool:
        return self.columns.kind == STORED

    def take(self, columns: Ints) -> "Costs":
        """The costs to some of the columns only."""
        embed = partial(_take, self.embed, columns) if self.is_stored else self.embed
        return Costs(embed, self.columns._replace(exact=self.columns.exact[columns]))

    def pairs(self, rows: Floats, row: Ints, column: Ints) -> Floats:
        """C[row[k], column[k]] for each k."""
        return pair_costs(rows, self.columns, row.astype(np.int64), column.astype(np.int64))

    def dense(self, rows: Floats) -> Floats:
        """The matrix for a few rows."""
        return dense_costs(rows, self.columns)

    @off_main_thread
    def margins(self, rows: Floats, prices: Floats) -> Floats:
        """max_j (g[j] - C[i, j]) for each row."""
        prices = np.array(prices, np.float64)
        room = np.zeros(len(rows), np.int64)
        best = scan(rows, self.columns, prices, 0.0, room, np.uint64(0))
        return np.asarray(prices[best.column] - best.cost)


def embedding(metric: str, scaling: Scaling) -> Callable[[Array], Floats]:
    """From input rows to the points that the metric compares."""
    return partial(_unit_rows, scaling) if metric == "cosine" else scaling.__call__


def feature_costs(positives: Array, metric: str, scaling: Scaling) -> Costs:
    embed = embedding(metric, scaling)
    points = embed(positives)
    # Medians, so that one far positive does not cost the others their precision.
    some = points[:: len(points) // 128 + 1]
    centre = np.median(some, axis=0)
    shrink = _inverse_size(np.abs(some - centre).max(axis=1))
    return Costs(embed, Columns(METRICS[metric], points, centre, shrink))


def product_costs(embed: Callable[[Array], Floats], factors: Floats) -> Costs:
    """C[i, j] = embed(row i) . factors[j]. Fastest where both sides are of one size."""
    factors = np.array(factors, np.float64, order="C")
    shrink = _inverse_size(np.abs(factors).max(axis=1))
    return Costs(embed, Columns(PRODUCT, factors, np.zeros(factors.shape[1]), shrink))


def stored_costs(some_rows: Array) -> Costs:
    """The input rows are the costs themselves."""
    shrink = _inverse_size(np.abs(some_rows[:16].astype(np.float64)).ravel())
    no_features = np.zeros((some_rows.shape[1], 0))
    return Costs(Scaling().__call__, Columns(STORED, no_features, np.zeros(0), shrink))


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
