"""Labels for new rows, from a model."""

import tempfile
from typing import Any

import dask.array as da
import numpy as np
from dask.base import compute
from dask.delayed import delayed

from scalable_pot._api.model import NEW_DATA, Model
from scalable_pot._data import tables
from scalable_pot._data.matrices import open_matrix
from scalable_pot._data.rows import block_rows, spans_of
from scalable_pot._stores.arrays import StoredMatrix
from scalable_pot._types import Array, Floats


def predict_labels(model: Model, source: Any) -> Array | da.Array:
    if hasattr(source, "to_delayed") and tables.is_table(source):  # a Dask frame
        lazy: da.Array = source.map_partitions(_label_table, model, meta=np.empty(0, np.int8))
        return lazy
    if tables.is_table(source):
        return _label_table(source, model)
    matrix = open_matrix(source, NEW_DATA)
    n, width = matrix.shape
    model.check_width(width)
    rows = block_rows(n, width)
    if isinstance(matrix, StoredMatrix):
        matrix = da.from_array(matrix, (rows, width), name=False, meta=np.empty((0, 0)))
    if isinstance(matrix, da.Array):
        shared = delayed(model, traverse=False)
        blocks = matrix.rechunk((rows, width))
        return blocks.map_blocks(  # type: ignore[no-any-return]
            _label_block, shared, rows, drop_axis=1, meta=np.empty(0, np.int8)
        )
    return model.labels(score_rows(model, matrix))


def score_rows(model: Model, matrix: Any) -> Floats:
    """Scores for a dense or sparse matrix in this process, one block at a time."""
    spans = spans_of(matrix.shape[0], block_rows(*matrix.shape))
    return np.concatenate(
        [model.scores(matrix[span.start : span.stop], span.start) for span in spans]
    )


def _label_block(block: Array, model: Model, rows: int, block_id: tuple[int, ...]) -> Array:
    return model.labels(model.scores(block, block_id[0] * rows))


def _label_table(source: Any, model: Model) -> Array:
    if getattr(source, "empty", False):
        return np.empty(0, np.int8)
    with tempfile.TemporaryDirectory() as folder:
        table = tables.read_table(
            source,
            tables.Columns(),
            workdir=lambda: folder,
            compute=lambda _, tasks: list(compute(*tasks, scheduler="threads")),
            like=model.layout,
        )
        (labels,) = compute(predict_labels(model, table.features), scheduler="threads")
    return np.asarray(labels)
