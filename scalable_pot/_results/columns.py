"""The per-row columns of results and predictions. Stores, frames and exports all follow this list.

To add a column, declare it in `ROW_COLUMNS`, and let the run write its array.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from scalable_pot._types import Array

IDS = "ids"  # the array that names the rows. Without it, they go by their numbers.


def id_cells(ids: Array) -> pa.Array:
    if ids.dtype.kind in "iu":
        return pa.array(ids, pa.int64())
    return pa.array(ids.astype(object), pa.string())


def _matched_positive(match: Array, positive_ids: Array | None) -> pa.Array:
    numbers = pa.array(match, pa.int64(), mask=match < 0)
    return numbers if positive_ids is None else id_cells(positive_ids).take(numbers)


@dataclass(frozen=True)
class RowColumn:
    name: str  # its heading
    array: str  # its name in a store
    dtype: Any  # of that array
    who_has: str | None = None  # None where every result has it, and so every export
    is_ranked: bool = True  # whether a refined result's unrefined ranking has its own
    is_shown: bool = True  # in frames and exports
    # For an array that counts the known positives: its cells, given their ids, if they have any.
    # An export shows these in its place, and a frame beside it, as `<name>_id`.
    named: Callable[[Array, Array | None], pa.Array] | None = None


ROW_COLUMNS = (
    RowColumn("label", "labels", np.int8),
    RowColumn("score", "scores", np.float64),
    RowColumn(
        "probability",
        "probabilities",
        np.float32,
        "a run with --refine and a prior, or a prediction from one",
    ),
    RowColumn("mass", "mass", np.float64, "a result, not a prediction", is_ranked=False),
    RowColumn(
        "match",
        "match",
        np.int32,
        "a result, not a prediction, of version 0.2 or later",
        is_ranked=False,
        named=_matched_positive,
    ),
    RowColumn("row_cost", "row_costs", np.float64, "a cover", is_ranked=False, is_shown=False),
)
BY_NAME: Mapping[str, RowColumn] = {each.name: each for each in ROW_COLUMNS if each.is_shown}
DTYPES: Mapping[str, Any] = {column.array: column.dtype for column in ROW_COLUMNS}
