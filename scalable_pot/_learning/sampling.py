"""How many rows the models may train on, and the checks on those rows."""

import numpy as np

from scalable_pot._errors import InputError
from scalable_pot._types import Array, Floats

_SAMPLE_BYTES = 48 * 2**20
_FEWEST_ROWS = 100


def affordable_rows(columns: int, wanted: int) -> int:
    """Return `wanted`, or fewer where rows of this width would take too much memory."""
    return min(wanted, max(_FEWEST_ROWS, _SAMPLE_BYTES // (8 * max(columns, 1))))


def at_most(limit: int, rows: Array, rng: np.random.Generator) -> Array:
    """Return all the rows, or a random `limit` of them in their order."""
    if len(rows) <= limit:
        return rows
    return rows[np.sort(rng.choice(len(rows), limit, replace=False))]


def stack(unlabeled: Floats, positives: Floats) -> Floats:
    """Check both tables, and put the unlabeled rows above the positives."""
    for name, table in (("unlabeled", unlabeled), ("positives", positives)):
        if table.ndim != 2 or table.size == 0:
            raise InputError(f"{name} has shape {table.shape}; it needs rows and columns")
        if not np.isfinite(table).all():
            raise InputError(f"{name} holds NaN or infinity; every value must be finite")
    if unlabeled.shape[1] != positives.shape[1]:
        raise InputError(
            f"unlabeled has {unlabeled.shape[1]} columns and positives has {positives.shape[1]}; "
            "learning from them needs the same columns"
        )
    return np.vstack([unlabeled, positives], dtype=np.float64)
