"""Filling empty cells with their column's mean."""

from collections.abc import Sequence

import dask.array as da
import numpy as np
from dask.delayed import delayed

from scalable_pot._data.tables.part import rows_per_piece
from scalable_pot._data.tables.table import Compute
from scalable_pot._errors import InputError
from scalable_pot._types import Array

_TASKS_AT_ONCE = 512


def column_means(
    features: Array | da.Array, names: Sequence[str] | None, compute: Compute
) -> Array:
    """Means over the filled cells. Blocks follow the shape alone, so round-off does too."""
    length, width = features.shape
    rows = rows_per_piece(int(width))
    totals = np.zeros((2, int(width)))
    if isinstance(features, da.Array):
        blocks = features.rechunk((rows, -1)).to_delayed().ravel()
        for start in range(0, len(blocks), _TASKS_AT_ONCE):
            tasks = [delayed(_totals)(block) for block in blocks[start : start + _TASKS_AT_ONCE]]
            totals = sum(compute("Averaging columns", tasks), totals)
    else:
        totals = sum((_totals(features[at : at + rows]) for at in range(0, length, rows)), totals)
    sums, counts = totals
    if not counts.all():
        at = int(counts.argmin())
        raise InputError(
            f"column {names[at] if names else at + 1!r} is empty in every unlabeled row, "
            "so it has no mean; name it with --exclude"
        )
    means: Array = sums / counts
    return means


def fill_block(block: Array, means: Array) -> Array:
    return np.where(np.isnan(block), means.astype(block.dtype), block)


def fill_features(features: Array | da.Array, means: Array) -> Array | da.Array:
    if isinstance(features, da.Array):
        filled: da.Array = features.map_blocks(fill_block, means=means, dtype=features.dtype)
        return filled
    return fill_block(features, means)


def _totals(block: Array) -> Array:
    values = np.ascontiguousarray(block, dtype=np.float64)
    return np.stack([np.nansum(values, axis=0), np.sum(~np.isnan(values), axis=0)])
