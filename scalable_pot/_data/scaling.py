"""Column scalings, fitted from sums over blocks and from a sample."""

from typing import NamedTuple

import numpy as np

from scalable_pot._types import Array, Floats

SCALES = ("minmax", "standard", "rank")
_RANK_KNOTS = 1024


class Moments(NamedTuple):
    rows: int
    low: Floats
    high: Floats
    mean: Floats
    squares: Floats  # about the mean, so that an offset costs no precision

    @staticmethod
    def of(values: Array) -> "Moments":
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


class Scaling(NamedTuple):
    """For "rank", the knots x and y of an interpolation. Otherwise (values - x) / y."""

    kind: str | None = None
    x: Floats = np.empty(0)
    y: Floats = np.empty(0)

    def __call__(self, values: Array) -> Floats:
        """Scaled float64 rows, in the layout that kernels take. They may be `values` itself."""
        rows: Floats = np.require(values, np.float64, ["C", "W", "E"])
        if self.kind is None:
            return rows
        if self.kind == "rank":
            return np.column_stack(list(map(np.interp, rows.T, self.x, self.y)))
        return (rows - self.x) / self.y


def linear_scaling(kind: str, moments: Moments) -> Scaling:
    if kind == "minmax":
        offset, spread = moments.low, moments.high - moments.low
    else:
        offset, spread = moments.mean, np.sqrt(moments.squares / moments.rows)
    varies = (moments.high > moments.low) & (spread > 0)
    return Scaling(kind, offset, np.where(varies, spread, 1.0))


def rank_scaling(sample: Array) -> Scaling:
    """Maps a value to its mid-rank in the sample, as a share."""
    ordered = np.sort(sample.astype(np.float64).T, axis=1)
    size = ordered.shape[1]
    knots = ordered[:, np.linspace(0, size - 1, min(size, _RANK_KNOTS)).round().astype(int)]
    ranks = [
        np.searchsorted(column, at, "left") + np.searchsorted(column, at, "right")
        for column, at in zip(ordered, knots, strict=True)
    ]
    return Scaling("rank", knots, np.array(ranks) / (2 * size))
