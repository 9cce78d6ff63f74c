"""The coordinates that the models see, free of the data's offset and unit."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from scalable_pot._types import Floats, Ints

# Coordinates are whole numbers of at most this size, so float32 holds them, and float64 sums
# their products without rounding. A row's distances are then the same in any block.
_REACH = 2.0**18
_RANK_STEPS = 2.0**14
_KNOTS = 129


@dataclass(frozen=True)
class Embedding:
    """Each varying column twice: as a rank, and as it is, with one unit for all columns.

    Ranks open up skewed columns, in which a few large values hide all other differences. The
    plain values keep the gaps between clusters, and the weights the user gave the columns.
    """

    columns: Ints
    knots: list[tuple[Floats, Floats]]  # per column: values, and their ranks about the median
    centre: Floats
    unit: float

    @classmethod
    def fit(cls, features: Floats) -> Self:
        columns = np.flatnonzero(features.max(axis=0) > features.min(axis=0))
        if len(columns) == 0:
            columns = np.arange(1)
        varying = features[:, columns]
        centre = np.median(varying, axis=0)
        # The typical row lies as far out in its plain values as in uniformly spread ranks.
        unit = _typical_length(varying - centre) / (_RANK_STEPS * np.sqrt(len(columns) / 12))
        return cls(columns, [_knots(column) for column in varying.T], centre, unit)

    def __call__(self, features: Floats) -> Floats:
        width = len(self.columns)
        points = np.empty((len(features), 2 * width))
        for index, (column, knots) in enumerate(zip(self.columns, self.knots, strict=True)):
            points[:, index] = np.interp(features[:, column], *knots)
        with np.errstate(over="ignore"):
            points[:, width:] = (features[:, self.columns] - self.centre) / self.unit
        np.clip(points, -_REACH, _REACH, out=points)
        return np.rint(points, out=points)


def ranks_of(points: Floats) -> Floats:
    """Return the rank half of embedded rows."""
    return points[:, : points.shape[1] // 2]


def _knots(column: Floats) -> tuple[Floats, Floats]:
    ordered = np.sort(column)
    values = np.unique(ordered[np.linspace(0, len(ordered) - 1, _KNOTS).astype(int)])
    below, up_to = ordered.searchsorted(values, "left"), ordered.searchsorted(values, "right")
    return values, _RANK_STEPS * ((below + up_to) / (2 * len(ordered)) - 0.5)


def _typical_length(offsets: Floats) -> float:
    lengths = np.hypot.reduce(np.abs(offsets), axis=1)  # squares could overflow or vanish
    return float(np.median(lengths[lengths > 0])) if lengths.any() else 1.0
