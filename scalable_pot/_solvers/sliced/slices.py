"""Projections of rows onto many directions, counted or looked up by bin."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scalable_pot._numerics.jit import kernel
from scalable_pot._types import Floats, Ints

_TILE = 256  # rows, so that their projections stay in the cache
_NUDGE = 1e-9  # of a projection's size: far above its round-off


class Slices(NamedTuple):
    centre: Floats  # d
    directions: Floats  # k x d
    edges: Floats  # k x (bins - 1); a bin holds its upper edge

    @property
    def bins(self) -> int:
        return int(self.edges.shape[1]) + 1

    def histogram(self, rows: Floats) -> Ints:
        """How many rows fall in each bin of each direction."""
        counts = np.zeros((len(self.directions), self.bins), np.int64)
        for _, projected in self._tiles(rows):
            _count(projected, self.edges, counts)
        return counts

    def look_up(self, rows: Floats, table: Floats) -> Floats:
        """For each row, the sum over the directions of its bin's entry in `table`."""
        totals = np.zeros(len(rows))
        for tile, projected in self._tiles(rows):
            _add_entries(projected, self.edges, table, totals[tile])
        return totals

    def _tiles(self, rows: Floats) -> Iterator[tuple[slice, Floats]]:
        for first in range(0, len(rows), _TILE):
            tile = slice(first, first + _TILE)
            yield tile, self.directions @ (rows[tile] - self.centre).T


def quantile_slices(sample: Floats, directions: Floats, bins: int) -> tuple[Slices, Floats]:
    """Bins that hold equal shares of the sample, and a position in the middle of each."""
    centre = np.median(sample, axis=0)
    centred = sample - centre
    ranks = np.arange(1, 2 * bins) * len(sample) // (2 * bins)
    quantiles = np.array([np.sort(centred @ direction)[ranks] for direction in directions])
    positions, edges = quantiles[:, ::2], quantiles[:, 1::2]
    # No edge lies on a sampled value, where round-off could part copies of one row. A value that
    # fills a whole bin gets that bin to itself.
    nudge = _NUDGE * (np.abs(edges) + np.median(np.abs(centred).sum(axis=1))) + 1e-300
    is_heavy = np.diff(edges, append=np.inf) <= nudge
    is_first = np.diff(edges, prepend=-np.inf) > nudge
    edges = np.maximum.accumulate(edges + np.where(is_heavy & is_first, -nudge, nudge), axis=1)
    return Slices(centre, directions, edges), np.ascontiguousarray(positions)


@kernel
def _find_bins(values: Floats, edges: Floats, found: Ints) -> None:
    """Binary searches in step with each other, which leaves the processor no branch to guess."""
    found[:] = 0
    size = len(edges) + 1  # each value's bin is among the `size` from `found` on
    while size > 1:
        half = np.uint32(size // 2)
        pivots = edges[half - 1 :]
        for i in range(len(values)):
            found[i] += half * np.uint32(pivots[found[i]] < values[i])
        size -= size // 2


@kernel
def _count(projected: Floats, edges: Floats, counts: Ints) -> None:
    found = np.empty(projected.shape[1], np.uint32)
    for k in range(len(projected)):
        _find_bins(projected[k], edges[k], found)
        for b in found:
            counts[k, b] += 1


@kernel
def _add_entries(projected: Floats, edges: Floats, table: Floats, totals: Floats) -> None:
    found = np.empty(projected.shape[1], np.uint32)
    for k in range(len(projected)):
        _find_bins(projected[k], edges[k], found)
        for i in range(len(found)):
            totals[i] += table[k, found[i]]
