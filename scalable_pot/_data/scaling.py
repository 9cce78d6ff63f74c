"""Column scalings, fitted from sums over blocks and from a sample."""

from typing import Any, NamedTuple, cast

import numpy as np
import scipy.sparse

from scalable_pot._types import Array, Bools, Floats, Ints

SCALES = ("auto", "minmax", "standard", "rank", "none")
LEAST_WEIGHT, MOST_WEIGHT = 0.5, 1.5  # of a column under "auto"

_RANK_KNOTS = 1024
_NORMAL_SPAN = 3.29  # standard deviations from the 5th to the 95th percentile
_KNEE = 4  # standard deviations, within which "auto" is all but linear
_BIN_EDGES = 0.05, 0.2, 0.4, 0.6, 0.8, 0.95  # as quantiles
_DROWNING = 10  # times the spread of a typical column
_MOST_DROWNING = 3  # columns; more that stand out together are the data's own shape, as in pixels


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

    def without(self, is_dropped: Bools) -> "Scaling":
        """The same, but that these features become constant, and so count for nothing."""
        if self.kind == "rank":
            return self._replace(y=np.where(is_dropped[:, None], 0.0, self.y))
        divisors = np.where(is_dropped, np.inf, self.y if self.y.size else 1.0)
        return self._replace(kind=self.kind or "none", y=divisors)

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


def column_weights(rows: Array, positives: Array, owners: Ints) -> Floats:
    """How much each feature should count in a distance.

    No unit says how many years of age a change of town is worth, so the data have to. A column
    weighs least where the known positives are spread over it like the unlabeled rows, and more with
    the chi-squared distance between the two. The range is narrow, so that no column is lost or
    rules alone. The last features are indicators or cycles of the columns `owners`.
    """
    numbers = rows.shape[1] - len(owners)
    edges = np.quantile(rows[:, :numbers], _BIN_EDGES, axis=0)
    ours, theirs = (_bin_shares(values[:, :numbers], edges) for values in (rows, positives))
    pooled = np.average([ours, theirs], axis=0, weights=[len(rows), len(positives)])
    squares, terms = _chi_squared(ours - theirs, pooled * (1 - pooled))

    extras = rows[:, numbers:], positives[:, numbers:]
    shifts, variances = (
        extras[0].mean(axis=0) - extras[1].mean(axis=0),
        np.vstack(extras).var(axis=0),
    )
    by_owner = [np.bincount(owners, each)[owners] for each in _chi_squared(shifts, variances)]
    squares, terms = np.r_[squares.sum(axis=0), by_owner[0]], np.r_[terms.sum(axis=0), by_owner[1]]

    # What two samples of one population would seldom exceed: the mean and two standard deviations.
    chance = (1 / len(rows) + 1 / len(positives)) * (terms + 2 * np.sqrt(2 * terms))
    weights: Floats = np.minimum(
        LEAST_WEIGHT * (1 + np.sqrt(np.maximum(squares - chance, 0))), MOST_WEIGHT
    )
    return weights


def drowning_column(sample: Array, owners: Ints) -> tuple[int, float] | None:
    """If a few columns all but decide the distances: the widest, and its spread over the usual.

    `owners` gives each feature's column, so that a vector counts as one.
    """
    variances = np.bincount(owners, sample.var(axis=0, dtype=np.float64))
    ordered = np.sort(variances[variances > 0])[::-1]
    for wide in range(1, min(_MOST_DROWNING + 1, len(ordered))):
        typical = np.median(ordered[wide:])
        holds_most = ordered[:wide].sum() >= ordered[wide:].sum()
        if holds_most and ordered[wide - 1] >= _DROWNING**2 * typical:
            return int(variances.argmax()), float(np.sqrt(ordered[0] / typical))
    return None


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


def _bin_shares(values: Array, edges: Floats) -> Floats:
    below = [(values <= edge).mean(axis=0) for edge in edges]
    return np.diff(below, axis=0, prepend=0, append=1)


def _chi_squared(shifts: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """The terms of the distance, and which of them can differ from zero."""
    return shifts**2 / np.where(variances > 0, variances, np.inf), (variances > 0).astype(float)
