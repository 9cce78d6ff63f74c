"""The rows that the learners train on: how many they may be, and how they are drawn."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from scalable_pot._data.matrices import dense, sparse, stack
from scalable_pot._data.rows import Part, Rows, join_parts
from scalable_pot._errors import InputError
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._numerics.hashing import lottery
from scalable_pot._solvers.labels import Cut
from scalable_pot._types import Array, Floats, Ints

_SAMPLE_ROWS = 24_000
_SAMPLE_BYTES = 48 * 2**20
_FEWEST_ROWS = 100
_WIDEST_MADE_DENSE = 512
_LIKELY_PART = 0.25  # of the sample goes to the transport's picks, where they are rarer than that
_STREAM = 30


def sample_size(width: int, cells: int) -> int:
    """Return the most unlabeled rows to train on. Sparse rows take fewer `cells` than columns."""
    return affordable_rows(cells if width > _WIDEST_MADE_DENSE else width, _SAMPLE_ROWS)


def affordable_rows(columns: int, wanted: int) -> int:
    """Return `wanted`, or fewer where rows of this width would take too much memory."""
    return min(wanted, max(_FEWEST_ROWS, _SAMPLE_BYTES // (8 * max(columns, 1))))


def draw_sample(
    rows: Rows, scores: Blocks[Floats], cut: Cut, share: float, runner: Runner
) -> tuple[Part, Floats]:
    """Some rows, and how many each stands for.

    At a rare prior a uniform sample holds next to no rows from where the cut will fall, so those
    that the transport picked are drawn more often.
    """
    n, size = len(rows), sample_size(rows.width, rows.cells)
    if n <= size or share >= _LIKELY_PART:
        part = rows.sample(size, runner)
        return part, np.full(len(part.index), n / len(part.index))
    counts = n * np.array([1 - share, share])
    likely = min(_LIKELY_PART * size, counts[1])
    rates = np.array([size - likely, likely]) / counts
    drawn = rows.values.map(_draw, scores, Blocks.of(rows.spans), cut, rates)
    parts, labels = zip(*runner.gather("Sampling", drawn), strict=True)
    picked = np.concatenate(labels)
    weights = counts[picked] / np.bincount(picked)[picked]
    return join_parts(parts), weights * (n / weights.sum())


def _draw(values: Array, scores: Floats, span: range, cut: Cut, rates: Floats) -> tuple[Part, Ints]:
    index, labels = np.arange(span.start, span.stop), cut.labels(scores, span)
    drawn = np.flatnonzero(lottery(index, cut.seed, _STREAM) < rates[labels])
    return Part(index[drawn], values[drawn]), labels[drawn]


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
