"""The per-row columns of results and predictions. Stores, frames and exports all follow this list.

To add a column, declare it in `ROW_COLUMNS`, and let the run write its array.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

IDS = "ids"  # the array that names the rows. Without it, they go by their numbers.


@dataclass(frozen=True)
class RowColumn:
    name: str  # its heading
    array: str  # its name in a store
    dtype: Any  # of that array
    who_has: str | None = None  # None where every result has it, and so every export
    is_ranked: bool = True  # whether a refined result's unrefined ranking has its own
    is_shown: bool = True  # in frames and exports
    # Whether it holds the number of a known positive, or -1. An export shows that one's id in its
    # place, and a frame beside it, as `<name>_id`.
    counts_positives: bool = False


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
        counts_positives=True,
    ),
    RowColumn("row_cost", "row_costs", np.float64, "a cover", is_ranked=False, is_shown=False),
)
BY_NAME: Mapping[str, RowColumn] = {each.name: each for each in ROW_COLUMNS if each.is_shown}
DTYPES: Mapping[str, Any] = {column.array: column.dtype for column in ROW_COLUMNS}
