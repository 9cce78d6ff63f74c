"""Column scalings, fitted from sums over blocks and from a sample."""

from typing import Any, NamedTuple, cast

import numpy as np
import scipy.sparse

from scalable_pot._types import Array, Bools, Floats

SCALES = ("auto", "minmax", "standard", "rank")
_RANK_KNOTS = 1024
_NORMAL_SPAN = 3.29  # standard deviations from the 5th to the 95th percentile
_KNEE = 4  # standard deviations, within which "auto" is all but linear


class Moments(NamedTuple):
    rows: int
    low: Floats
    high: Floats
    mean: Floats
    squares: Floats  # about the mean, so that an offset costs no precision

    @staticmethod
    def of(values: Array) -> "Moments":
        if scipy.sparse.issparse(values):
            return _sparse_moments(values)
        values = values.astype(np.float64)
        mean = values.mean(axis=0)
        squares = ((values - mean) ** 2).sum(axis=0)
        return Moments(len(values), values.min(axis=0), values.max(axis=0), mean, squares)

    def merge(self, other: "Moments") -> "Moments":
        rows, shift = self.rows + other.rows, other.mean - self.mean
        return Moments(
            rows,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.mean + shift * (other.rows / rows),
            self.squares + other.squares + shift**2 * (self.rows * other.rows / rows),
        )

    @property
    def deviation(self) -> Floats:
        return np.sqrt(self.squares / self.rows)


class Scaling(NamedTuple):
    """(values - x) / y, with no x where zeros have to stay zeros.

    With a knee, arcsinh((values - x) / knee) / y in the leading columns. For "rank", x and y are
    the knots of an interpolation.
    """

    kind: str | None = None
    x: Floats = np.empty(0)
    y: Floats = np.empty(0)
    knee: Floats = np.empty(0)

    def __call__(self, values: Any) -> Floats:
        """Scaled float64 rows, in the layout that kernels take. They may be `values` itself.

        Sparse rows come back as CSR, unless the scaling shifts them.
        """
        if scipy.sparse.issparse(values):
            if not self.x.size:
                return self._divide_sparse(values)
            values = values.toarray()
        rows: Floats = np.require(values, np.float64, ["C", "W", "E"])
        if not self.y.size:
            return rows
        if self.kind == "rank":
            return np.column_stack(list(map(np.interp, rows.T, self.x, self.y)))
        if not (bent := self.knee.size):
            return (rows - self.x if self.x.size else rows) / self.y
        scaled: Floats = rows / self.y
        scaled[:, :bent] = np.arcsinh((rows[:, :bent] - self.x) / self.knee) / self.y[:bent]
        return scaled

    def _divide_sparse(self, values: Any) -> Floats:
        rows = scipy.sparse.csr_array(values, dtype=np.float64)
        if self.y.size:
            entries = rows.data / self.y[rows.indices], rows.indices, rows.indptr
            rows = scipy.sparse.csr_array(entries, rows.shape)
        return cast(Floats, rows)


def linear_scaling(kind: str, moments: Moments, *, shifts: bool = True) -> Scaling:
    if kind == "minmax":
        offset, spread = moments.low, moments.high - moments.low
    else:
        offset, spread = moments.mean, moments.deviation
    spread = np.where(varies(moments.low, moments.high) & (spread > 0), spread, 1.0)
    return Scaling(kind, offset if shifts else np.empty(0), spread)


def rank_scaling(sample: Array) -> Scaling:
    """Maps a value to its mid-rank in the sample, as a share."""
    ordered = np.sort(sample.astype(np.float64).T, axis=1)
    size = ordered.shape[1]
    knots = ordered[:, np.linspace(0, size - 1, min(size, _RANK_KNOTS)).round().astype(int)]
    ranks = [
        np.searchsorted(column, at, "left") + np.searchsorted(column, at, "right")
        for column, at in zip(ordered, knots, strict=True)
    ]
    is_varied = varies(ordered[:, :1], ordered[:, -1:])
    return Scaling("rank", knots, np.where(is_varied, np.array(ranks) / (2 * size), 0.5))


def auto_scaling(sample: Array, moments: Moments, columns: int) -> Scaling:
    """Standardises the leading `columns`, and leaves the others as they are.

    Their far tails are first bent to a logarithm. So a few huge values do not squeeze the others
    together, yet stay apart from them, which matters because positives often are the tail.
    """
    values = sample[:, :columns].astype(np.float64)
    low, centre, high = np.quantile(values, [0.05, 0.5, 0.95], axis=0)
    in_sample = varies(values.min(axis=0), values.max(axis=0))
    anywhere = varies(moments.low, moments.high)[:columns] & (moments.squares[:columns] > 0)
    spread = np.select(
        [varies(low, high), in_sample, anywhere],
        [(high - low) / _NORMAL_SPAN, np.abs(values - centre).mean(0), moments.deviation[:columns]],
        1.0,
    )
    knee = _KNEE * spread
    deviation = np.arcsinh((values - centre) / knee).std(axis=0)
    return Scaling(
        "auto",
        centre,
        np.r_[np.where(in_sample, deviation, 1 / _KNEE), np.ones(sample.shape[1] - columns)],
        knee,
    )


def varies(low: Floats, high: Floats) -> Bools:
    """Whether columns with these extremes differ by more than round-off."""
    span, size = high - low, np.maximum(np.abs(low), np.abs(high))
    with np.errstate(over="ignore"):
        was_single = (low.astype(np.float32) == low) & (high.astype(np.float32) == high)
    # Whole numbers are exact at any size, so a span of 1 or more is always real.
    noise = np.where(was_single, 8 * 2.0**-23, 64 * 2.0**-52) * size
    is_noise = (span <= noise) & (span < 1)
    # Where numbers near 1 cancel, a few of their last bits are left. Small units fill all bits.
    is_residue = (size <= 2.0**-46) & (low % 2.0**-56 == 0) & (high % 2.0**-56 == 0)
    return cast(Bools, ~(is_noise | is_residue))


def _sparse_moments(matrix: Any) -> Moments:
    (rows, width), columns, entries = matrix.shape, matrix.indices, matrix.data
    mean = np.bincount(columns, entries, width) / rows
    zeros = rows - np.bincount(columns, minlength=width)
    squares = np.bincount(columns, (entries - mean[columns]) ** 2, width) + zeros * mean**2
    low, high = np.where(zeros, 0, np.inf), np.where(zeros, 0, -np.inf)
    np.minimum.at(low, columns, entries)
    np.maximum.at(high, columns, entries)
    return Moments(rows, low, high, mean, squares)
