"""The coordinates that the models see, free of the data's offset and unit."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse

from scalable_pot._data.matrices import dense, sparse
from scalable_pot._numerics.jit import kernel
from scalable_pot._types import Array, Bools, Floats, Ints

# Dense coordinates are whole numbers, so that float64 sums their products without rounding.
_REACH = 2.0**18  # the largest plain value
_RANK_STEPS = 2.0**14  # from the lowest rank to the highest
_KNOTS = 129  # a power of two of intervals, for bisection
_TILE_ROWS = 64
_TREE_COLUMNS = 512  # of a sparse matrix
_SPARSE_STEPS, _SPARSE_REACH = 1024, 15


class Points(NamedTuple):
    ranks: Array  # int16, for models that ask only whether a value is above a threshold
    coordinates: Any  # float64, dense or CSR, for models that take distances and products


class DenseEmbedding(NamedTuple):
    """Each varying column twice: as a rank, and as it is, with one unit for all columns.

    Ranks open up skewed columns, in which a few large values hide all other differences. The
    plain values keep the gaps between clusters, and the weights the user gave the columns.
    """

    columns: Ints
    knots: Floats  # per column: values, and their ranks about the median
    centre: Floats
    unit: float
    stretch: Floats  # of each coordinate, at most 1: the learned metric

    @staticmethod
    def fit(features: Floats) -> "DenseEmbedding":
        columns = np.flatnonzero(features.max(axis=0) > features.min(axis=0))
        if len(columns) == 0:
            columns = np.arange(1)
        varying = features[:, columns]
        centre = np.median(varying, axis=0)
        # The typical row lies as far out in its plain values as in uniformly spread ranks.
        unit = _typical_length(varying - centre) / (_RANK_STEPS * np.sqrt(len(columns) / 12))
        knots = np.array([_knots(column) for column in varying.T])
        return DenseEmbedding(columns, knots, centre, float(unit), np.ones(2 * len(columns)))

    def __call__(self, features: Any) -> Points:
        rows = np.require(dense(features), np.float64, ["C", "W"])
        ranks = _ranks(rows, self.columns, self.knots)
        fields = self.columns, self.centre, self.unit, self.stretch
        return Points(ranks.T, _coordinates(rows, ranks, *fields))

    def stretched(self, points: Points, gains: Floats, trust: float) -> "DenseEmbedding":
        """Give a part `trust` of the squared distances to the columns by their `gains`."""
        if not gains.any():
            return self
        variances = points.coordinates.var(axis=0).reshape(2, -1).sum(axis=0)
        # A column that hardly varies is not blown up, since its gain rests on a few rows.
        learned = gains / gains.sum() / np.maximum(variances, variances.mean())
        squares = trust * learned + (1 - trust) / variances.sum()
        return self._replace(stretch=np.tile(np.sqrt(squares / squares.max()), 2))


class SparseEmbedding(NamedTuple):
    """The columns that the sample uses, with large values damped as logarithms damp counts.

    One more column holds the length of a row's other entries, so that distances stay true.
    """

    columns: Ints
    unit: float
    tree_columns: Ints  # among `columns`: the commonest of those that known positives use

    @staticmethod
    def fit(features: Any, known: Bools) -> "SparseEmbedding":
        columns, counts = np.unique(features.indices, return_counts=True)
        wanted = columns.searchsorted(np.unique(features[np.flatnonzero(known)].indices))
        commonest = wanted[np.argsort(-counts[wanted], kind="stable")[:_TREE_COLUMNS]]
        if len(commonest) == 0:
            commonest = np.array([len(columns)])
        sizes = np.abs(features.data[features.data != 0])
        unit = 2 * float(np.median(sizes)) if len(sizes) else 1.0
        return SparseEmbedding(columns, unit, np.sort(commonest))

    def __call__(self, features: Any) -> Points:
        features = sparse(features)
        with np.errstate(over="ignore"):
            values = np.arcsinh(features.data / self.unit).clip(-_SPARSE_REACH, _SPARSE_REACH)
        n, rest = features.shape[0], len(self.columns)
        rows = np.repeat(np.arange(n), np.diff(features.indptr))
        places = self.columns.searchsorted(features.indices)
        seen = np.append(self.columns, -1)[places] == features.indices
        lengths = np.sqrt(np.bincount(rows[~seen], values[~seen] ** 2, n))
        kept = scipy.sparse.csr_array((values[seen], (rows[seen], places[seen])), (n, rest))
        coordinates = scipy.sparse.hstack([kept, scipy.sparse.csr_array(lengths[:, None])], "csr")
        ranks = (coordinates[:, self.tree_columns] * _SPARSE_STEPS).astype(np.int16)
        return Points(ranks.toarray(order="F"), coordinates)


Embedding: TypeAlias = DenseEmbedding | SparseEmbedding


def unit_rows(rows: Any) -> Any:
    """Each row divided by its length. A row of zeros stays as it is."""
    lengths = np.sqrt((rows * rows).sum(axis=1))[:, None]
    units = rows / np.where(lengths > 0, lengths, 1)
    return sparse(units) if scipy.sparse.issparse(rows) else units


def _knots(column: Floats) -> Floats:
    ordered = np.sort(column)
    values = ordered[np.linspace(0, len(ordered) - 1, _KNOTS).astype(int)]
    below, up_to = ordered.searchsorted(values, "left"), ordered.searchsorted(values, "right")
    return np.array([values, _RANK_STEPS * ((below + up_to) / (2 * len(ordered)) - 0.5)])


@kernel
def _ranks(rows: Floats, columns: Ints, knots: Floats) -> Array:
    """`np.interp`, rounded, by column. Many rows bisect in step, so that none waits on a branch."""
    ranks, last = np.empty((len(columns), len(rows)), np.int16), knots.shape[2] - 1
    values, places = np.empty(_TILE_ROWS), np.empty(_TILE_ROWS, np.uint64)
    for start in range(0, len(rows), _TILE_ROWS):
        count = min(_TILE_ROWS, len(rows) - start)
        for k in range(len(columns)):
            x, y, own = knots[k, 0], knots[k, 1], ranks[k, start:]
            for i in range(count):
                values[i], places[i] = min(max(rows[start + i, columns[k]], x[0]), x[last]), 0
            half = np.uint64(last // 2)
            while half:
                for i in range(count):
                    places[i] += half * np.uint64(x[places[i] + half] <= values[i])
                half >>= np.uint64(1)
            for i in range(count):
                j, above = places[i], places[i] + np.uint64(1)
                between = (y[above] - y[j]) / (x[above] - x[j]) * (values[i] - x[j]) + y[j]
                between = y[j] if values[i] == x[j] else between
                own[i] = np.rint(y[last] if values[i] == x[last] else between)
    return ranks


@kernel
def _coordinates(
    rows: Floats, ranks: Array, columns: Ints, centre: Floats, unit: float, stretch: Floats
) -> Floats:
    width = len(columns)
    coordinates = np.empty((len(rows), 2 * width))
    for i in range(len(rows)):
        row, own = rows[i], coordinates[i]
        for k in range(width):
            own[k], own[width + k] = ranks[k, i], row[np.uint64(columns[k])]
        plain = own[width:]
        for k in range(width):
            plain[k] = min(max((plain[k] - centre[k]) / unit, -_REACH), _REACH)
        for k in range(2 * width):
            own[k] = np.rint(own[k] * stretch[k])
    return coordinates


def _typical_length(offsets: Floats) -> float:
    sizes = np.abs(offsets).max(axis=1)
    offsets, sizes = offsets[sizes > 0], sizes[sizes > 0]
    lengths = sizes * np.linalg.norm(offsets / sizes[:, None], axis=1)  # no square overflows
    return float(np.median(lengths)) if len(lengths) else 1.0
