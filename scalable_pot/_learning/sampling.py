"""How many rows the models may train on, and the checks on those rows."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from scalable_pot._data.matrices import dense, sparse, stack
from scalable_pot._errors import InputError
from scalable_pot._types import Array

_SAMPLE_ROWS = 24_000
_SAMPLE_BYTES = 48 * 2**20
_FEWEST_ROWS = 100
_WIDEST_MADE_DENSE = 512


def sample_size(width: int, cells: int) -> int:
    """Return the most unlabeled rows to train on. Sparse rows take fewer `cells` than columns."""
    return affordable_rows(cells if width > _WIDEST_MADE_DENSE else width, _SAMPLE_ROWS)


def affordable_rows(columns: int, wanted: int) -> int:
    """Return `wanted`, or fewer where rows of this width would take too much memory."""
    return min(wanted, max(_FEWEST_ROWS, _SAMPLE_BYTES // (8 * max(columns, 1))))


def at_most(limit: int, rows: Array, rng: np.random.Generator) -> Array:
    """Return all the rows, or a random `limit` of them in their order."""
    if rows.shape[0] <= limit:
        return rows
    return rows[np.sort(rng.choice(rows.shape[0], limit, replace=False))]


def one_table(unlabeled: Any, positives: Any) -> Any:
    """Put the unlabeled rows above the positives, in float64."""
    for name, table in (("unlabeled", unlabeled), ("positives", positives)):
        if table.ndim != 2 or 0 in table.shape:
            raise InputError(f"{name} has shape {table.shape}; it needs rows and columns")
    if unlabeled.shape[1] != positives.shape[1]:
        raise InputError(
            f"unlabeled has {unlabeled.shape[1]} columns and positives has {positives.shape[1]}; "
            "learning from them needs the same columns"
        )
    # Narrow sparse rows are learned from as dense ones, whose ranks suit mixed columns better.
    form = sparse if issparse(unlabeled) and unlabeled.shape[1] > _WIDEST_MADE_DENSE else dense
    return stack([form(unlabeled), form(positives)]).astype(np.float64, copy=False)
