"""Scoring new rows by a model, for `Result.predict` and for the command alike."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import delayed

from scalable_pot._data.blocking import block_rows, spans_of, split
from scalable_pot._data.matrices import (
    Matrix,
    cells_per_row,
    dense,
    is_sparse,
    open_matrix,
    sparse,
    stack,
)
from scalable_pot._data.tables import Columns, Layout, Table, is_table, read_table
from scalable_pot._data.tables.selection import name_key
from scalable_pot._errors import InputError, causes_redacted, log
from scalable_pot._execute.blas import one_blas_thread
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._execute.threads import ThreadRunner
from scalable_pot._numerics.hashing import lottery
from scalable_pot._results.drift import drift
from scalable_pot._results.model import NEW_DATA, Model
from scalable_pot._results.profile import Profile
from scalable_pot._stores.arrays import StoredMatrix
from scalable_pot._types import Array, Floats, Ints

Output = Callable[[Model, Floats, Ints], Array]  # from scores and row numbers: `Model.labels`

_PROFILED_ROWS, _PROFILED_CELLS = 10_000, 2**21  # of the new rows, to compare with the run's


def read_new_rows(
    model: Model, source: Any, columns: Columns, runner: Runner, workdir: Callable[[], str]
) -> Table:
    """Encoded as the run's rows were. The run's id column names them, if they have it."""
    if is_table(source):
        features = set(map(name_key, model.layout.names or ()))
        # Rows that are only numbered go by "row", which may also be the name of a feature.
        had_ids = model.id_name is not None and name_key(model.id_name) not in features
        if inherits_ids := had_ids and columns.id_column is None:
            columns = replace(columns, id_column=model.id_name)
        table = read_table(
            source,
            columns,
            workdir=workdir,
            runner=runner,
            like=model.layout,
            earlier=model.origin,
            ids_optional=inherits_ids,
        )
    elif columns != Columns():
        raise InputError("column settings apply to tables, and the new rows are an array")
    else:
        table = Table(source, Layout(None))
    matrix = open_matrix(table.features, NEW_DATA)
    model.check_width(matrix.shape[1])
    return replace(table, features=matrix)


@causes_redacted()
def apply_model(model: Model, source: Any, output: Output) -> Array | da.Array:
    """One value for each row of `source`. Lazy where the rows are."""
    if hasattr(source, "to_delayed") and is_table(source):  # a Dask frame
        shared = delayed(model, traverse=False)
        scores = source.map_partitions(_scores_of_partition, shared, meta=np.empty(0))
    else:
        scores = _scores(model, source, reports_drift=True)
    if not isinstance(scores, da.Array):
        return output(model, scores, np.arange(len(scores)))
    # Counted as they come, since a frame's partitions have no known lengths.
    ends = scores.map_blocks(_length, chunks=(1,), dtype=np.int64).cumsum(axis=0)
    shared, empty = delayed(model, traverse=False), output(model, np.empty(0), np.empty(0, int))
    lazy: da.Array = da.map_blocks(
        _output, scores, ends, shared, output, chunks=scores.chunks, meta=empty
    )
    return lazy


def _length(scores: Floats) -> Ints:
    return np.array([len(scores)], np.int64)


def _output(scores: Floats, end: Ints, model: Model, output: Output) -> Array:
    return output(model, scores, np.arange(end[0] - len(scores), end[0]))


def _scores(model: Model, source: Any, *, reports_drift: bool) -> Floats | da.Array:
    with tempfile.TemporaryDirectory() as folder, closing(ThreadRunner()) as runner:
        matrix = read_new_rows(model, source, Columns(), runner, lambda: folder).features
        n, width = matrix.shape
        cells = cells_per_row(matrix) if model.keeps_sparse(matrix) else width
        size = block_rows(n, cells)
        if isinstance(matrix, StoredMatrix | da.Array):
            return _lazy_scores(model, matrix, size)
        blocks, firsts = split(matrix, spans_of(n, size), runner), Blocks.of(range(0, n, size))
        rate = min(_PROFILED_ROWS, _PROFILED_CELLS / cells) / n
        scored = blocks.map(_scores_and_sample, firsts, model, rate)
        with one_blas_thread:
            parts, samples = zip(*runner.gather("Predicting", scored), strict=True)
    scores: Floats = np.concatenate(parts)
    if reports_drift and model.profile and (sample := stack(samples)).shape[0]:
        moved = drift(model.profile, Profile.of(sample, model.layout, model.profile.places))
        warn_of_drift(moved, float(model.labels(scores, np.arange(n)).mean()), model)
    return scores


def warn_of_drift(sentences: Sequence[str], share: float, model: Model) -> None:
    """`share` is that of the new rows with label 1."""
    if sentences:
        log.warning(
            "The new rows differ from the run's, and %s of them get label 1, against %s. %s",
            f"{100 * share:.3g}%",
            f"{100 * model.share:.3g}%",
            " ".join(sentences),
        )


def _scores_and_sample(block: Any, first: int, model: Model, rate: float) -> tuple[Floats, Any]:
    drawn = np.flatnonzero(lottery(np.arange(first, first + block.shape[0]), model.seed) < rate)
    sample = sparse(block[drawn]) if is_sparse(block) else dense(block[drawn])
    return model.scores(block, first), sample


def _lazy_scores(model: Model, matrix: Matrix, size: int) -> da.Array:
    chunks = size, matrix.shape[1]
    if not isinstance(matrix, da.Array):
        matrix = da.from_array(matrix, chunks, name=False, meta=np.empty((0, 0)))
    lazy: da.Array = matrix.rechunk(chunks).map_blocks(
        _scores_of_block, delayed(model, traverse=False), size, drop_axis=1, meta=np.empty(0)
    )
    return lazy


def _scores_of_block(block: Array, model: Model, size: int, block_id: tuple[int, ...]) -> Floats:
    return model.scores(block, block_id[0] * size)


def _scores_of_partition(frame: Any, model: Model) -> Floats:
    return np.empty(0) if frame.empty else np.asarray(_scores(model, frame, reports_drift=False))
