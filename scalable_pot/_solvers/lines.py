"""Transport along lines: which to project onto, their bins, and the exact solve on one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scalable_pot._numerics.jit import kernel
from scalable_pot._types import Floats, Ints

_UNIFORM_SHARE = 0.25  # of the directions, which are drawn without a look at the data
_NEAR_ROWS, _NEAR_POSITIVES = 10, 5
_ANCHORS_AT_ONCE = 32
_TILE = 256  # rows that are projected at once, so that their projections stay in the cache
_NUDGE = 1e-9  # how far a bin's edge is moved, relative to a projection: far above round-off


def choose_directions(
    sample: Floats, positives: Floats, count: int, rng: np.random.Generator
) -> Floats:
    """Unit vectors. Most point from the positives near a random row to the rows near it.

    In many dimensions a uniform direction is nearly blind to how the two sets differ, whereas
    these follow the way that mass would move. Means of neighbours cancel each point's own noise.
    """
    centre = np.median(sample, axis=0)
    sample, positives = sample - centre, positives - centre
    anchors = rng.choice(sample, int(count * (1 - _UNIFORM_SHARE)))
    moves = _mean_near(anchors, sample, _NEAR_ROWS) - _mean_near(
        anchors, positives, _NEAR_POSITIVES
    )
    directions = rng.standard_normal((count, sample.shape[1]))
    usable = np.flatnonzero(moves.any(axis=1))
    directions[usable] = moves[usable]
    directions /= np.abs(directions).max(axis=1, keepdims=True)  # so that no square underflows
    return np.asarray(directions / np.linalg.norm(directions, axis=1, keepdims=True))


def _mean_near(anchors: Floats, points: Floats, count: int) -> Floats:
    """The mean of the `count` points nearest each anchor."""
    count, half_norms = min(count, len(points)), np.einsum("ij,ij->i", points, points) / 2
    means = np.empty_like(anchors)
    for first in range(0, len(anchors), _ANCHORS_AT_ONCE):
        some = slice(first, first + _ANCHORS_AT_ONCE)
        nearest = np.argpartition(half_norms - anchors[some] @ points.T, count - 1)[:, :count]
        means[some] = points[nearest].mean(axis=1)
    return means


class Slices(NamedTuple):
    """k lines through a centre in d dimensions, each cut into bins."""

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
    """Each value's bin. All binary searches halve together, so no branch is mispredicted."""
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


@kernel
def solve_line(
    positions: Floats, supply: Floats, demand: Floats, mass: float
) -> tuple[Floats, Floats]:
    """What each point sends and receives when `mass` moves as cheaply as it can.

    `positions` are sorted and may repeat. A point may have a supply, a demand, both or neither.

    At the cost |x - y| this is a minimum-cost flow on a path. Successive shortest paths keep the
    flow optimal for the mass moved so far, and one sweep in each direction finds the shortest.
    """
    local = np.minimum(supply, demand)
    if local.sum() >= mass:  # all of it can stay in place, so no point is preferred
        local *= mass / local.sum()
        return local, local.copy()

    spare, wanted, left = supply - local, demand - local, mass - local.sum()
    across = np.zeros(len(positions) - 1)  # the net flow from each point to the next
    while left > 0:
        source, sink = _shortest_path(positions, spare, wanted, across)
        if source < 0:  # only round-off is left
            break
        way = 1 if sink > source else -1
        gaps = across[min(source, sink) : max(source, sink)]
        amount = min(left, spare[source], wanted[sink])
        for flow in gaps:
            if flow * way < 0:  # the path is this cheap only while it undoes that flow
                amount = min(amount, abs(flow))
        gaps += way * amount
        spare[source] -= amount
        wanted[sink] -= amount
        left -= amount
    return supply - spare, demand - wanted


@kernel
def _shortest_path(
    positions: Floats, spare: Floats, wanted: Floats, across: Floats
) -> tuple[int, int]:
    """The cheapest pair of a point with mass to spare and one that wants some, or (-1, -1)."""
    size = len(positions)
    shortest, pair = np.inf, (-1, -1)
    for way in (1, -1):
        distance, source = np.inf, -1
        for step in range(size):
            k = step if way == 1 else size - 1 - step
            if step:
                gap = min(k, k - way)
                length = positions[gap + 1] - positions[gap]
                distance += -length if across[gap] * way < 0 else length
            if spare[k] > 0 and distance >= 0:
                distance, source = 0.0, k
            if wanted[k] > 0 and distance < shortest:
                shortest, pair = distance, (source, k)
    return pair
