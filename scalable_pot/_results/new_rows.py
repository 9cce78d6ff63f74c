"""Labels, decisions or probabilities for new rows, from a model. Lazy where the rows are."""

import tempfile
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from dask.base import compute
from dask.delayed import delayed

from scalable_pot._data import tables
from scalable_pot._data.blocking import block_rows, spans_of
from scalable_pot._data.matrices import cells_per_row, open_matrix
from scalable_pot._data.tables.selection import name_key
from scalable_pot._results.model import NEW_DATA, Model
from scalable_pot._stores.arrays import StoredMatrix
from scalable_pot._types import Array, Floats

Output = Callable[[Model, Floats], Array]  # from scores, such as `Model.labels`


def apply_model(model: Model, source: Any, output: Output) -> Array | da.Array:
    empty = output(model, np.empty(0))
    if hasattr(source, "to_delayed") and tables.is_table(source):  # a Dask frame
        shared = delayed(model, traverse=False)
        lazy: da.Array = source.map_partitions(_apply_to_table, shared, output, meta=empty)
        return lazy
    if tables.is_table(source):
        return _apply_to_table(source, model, output)
    matrix = open_matrix(source, NEW_DATA)
    n, width = matrix.shape
    model.check_width(width)
    rows = block_rows(n, cells_per_row(matrix) if model.keeps_sparse(matrix) else width)
    if isinstance(matrix, StoredMatrix):
        matrix = da.from_array(matrix, (rows, width), name=False, meta=np.empty((0, 0)))
    if isinstance(matrix, da.Array):
        shared = delayed(model, traverse=False)
        return matrix.rechunk((rows, width)).map_blocks(  # type: ignore[no-any-return]
            _apply_to_block, shared, output, rows, drop_axis=1, meta=empty
        )
    parts = (model.scores(matrix[span.start : span.stop], span.start) for span in spans_of(n, rows))
    return np.concatenate([output(model, scores) for scores in parts])


def _apply_to_block(
    block: Array, model: Model, output: Output, rows: int, block_id: tuple[int, ...]
) -> Array:
    return output(model, model.scores(block, block_id[0] * rows))


def _apply_to_table(source: Any, model: Model, output: Output) -> Array:
    if getattr(source, "empty", False):
        return output(model, np.empty(0))
    with tempfile.TemporaryDirectory() as folder:
        table = tables.read_table(
            source,
            _without_ids(model),
            workdir=lambda: folder,
            compute=lambda _, tasks: list(compute(*tasks, scheduler="threads")),
            like=model.layout,
        )
        (values,) = compute(apply_model(model, table.features, output), scheduler="threads")
    return np.asarray(values)


def _without_ids(model: Model) -> tables.Columns:
    """The run's id column is no surprise in new rows, and nothing here needs its values."""
    features = set(map(name_key, model.layout.names or ()))
    # Rows that are only numbered go by "row", which may also be the name of a feature.
    if not features or model.id_name is None or name_key(model.id_name) in features:
        return tables.Columns()
    return tables.Columns(exclude=(model.id_name,))
