"""Per-row arrays as one frame: pandas for arrays in memory, and Dask for lazy ones."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import delayed

from scalable_pot._types import Array

PerRow = Array | da.Array | None


def frame_of(
    id_name: str, ids: PerRow, columns: Mapping[str, PerRow], positive_ids: Array | None
) -> Any:
    """The index counts the rows from 0, and so does the first column where there are no ids."""
    if id_name in (*columns, "match_id"):
        id_name += "_id" if id_name != "match" else "_row_id"
    every = {id_name: ids, **columns}
    arrays = {name: values for name, values in every.items() if values is not None}
    labels = arrays["label"]
    if not isinstance(labels, da.Array):
        return _frame(arrays, 0, id_name, positive_ids)

    import dask.dataframe as dd

    shared = delayed(positive_ids, traverse=False)
    *starts, rows = accumulate(labels.chunks[0], initial=0)
    blocks = zip(*(values.to_delayed() for values in arrays.values()), strict=True)  # type: ignore[union-attr]
    parts = [
        delayed(_frame)(dict(zip(arrays, block, strict=True)), start, id_name, shared)
        for start, block in zip(starts, blocks, strict=True)
    ]
    empty = {name: np.empty(0, values.dtype) for name, values in arrays.items()}
    meta = _frame(empty, 0, id_name, positive_ids)
    return dd.from_delayed(parts, meta, divisions=(*starts, rows - 1))


def _frame(arrays: Mapping[str, Any], start: int, id_name: str, positive_ids: Array | None) -> Any:
    import pandas as pd

    index = pd.RangeIndex(start, start + len(arrays["label"]))
    frame = pd.DataFrame({id_name: index, **arrays}, index)
    if arrays.get(id_name, index).dtype.kind == "O":
        frame[id_name] = frame[id_name].astype("string")
    if positive_ids is not None and "match" in arrays:
        dtype = "Int64" if positive_ids.dtype.kind in "iu" else "string"
        known = pd.array(positive_ids.tolist(), dtype)
        frame["match_id"] = known.take(arrays["match"], allow_fill=True)
    return frame
