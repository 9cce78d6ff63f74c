"""An input as row blocks, and the one pass that checks, fingerprints and samples it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask.array as da
import dask.config
import numpy as np

from scalable_pot._data.matrices import Matrix, dense
from scalable_pot._data.scaling import Moments
from scalable_pot._errors import InputError
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.checkpoint import digest
from scalable_pot._execute.runner import Runner
from scalable_pot._numerics.hashing import fingerprint, lottery
from scalable_pot._stores.arrays import StoredMatrix
from scalable_pot._types import Array, Ints

BLOCK_CELLS = 2**22
_RESERVE_CELLS = 2**25
_RESERVE_ROWS = 34_000  # enough to draw the sample for rank scaling
_LARGE_RESERVE = 0.25  # of the rows
_SMALL_ROWS = 2**15
_LARGEST_VALUE = 1e100  # sums of squares stay finite
_SAMPLE_STREAM = 1


class Part(NamedTuple):
    """Some rows of the input."""

    index: Ints  # type: ignore[assignment]  # their row numbers
    values: Array


def block_rows(n: int, width: int) -> int:
    """Depends on the shape alone, so that answers do not depend on workers or input chunks."""
    if chosen := dask.config.get("scalable-pot.block-rows", None):
        return int(chosen)
    rows = min(BLOCK_CELLS // width, max(n // 8, _SMALL_ROWS), 2**18)
    return 1 << max(rows, 1).bit_length() - 1  # a power of two, as chunks often are


def spans_of(n: int, size: int) -> list[range]:
    return [range(first, min(first + size, n)) for first in range(0, n, size)]


def split(array: Any, spans: Sequence[range], runner: Runner) -> Blocks[Array]:
    """Any array, along its rows. Workers read it themselves unless it is in this process."""
    slices = [slice(span.start, span.stop) for span in spans]
    if isinstance(array, StoredMatrix):
        return Blocks.of(slices).map(array.__getitem__)
    if isinstance(array, da.Array):
        return Blocks.of_chunks(array.rechunk((tuple(map(len, spans)), *array.shape[1:])))
    return Blocks(tuple(runner.share(array[rows]).node for rows in slices))


def check_values(values: Array, name: str, first_row: int = 0) -> Array:
    if (
        values.dtype.kind == "f"
        and not max(float(values.max()), -float(values.min())) <= _LARGEST_VALUE
    ):
        row, column = np.argwhere(~(np.abs(values.astype(np.float64)) <= _LARGEST_VALUE))[0]
        raise InputError(
            f"{name} has {values[row, column]} at row {first_row + row}, column {column} "
            f"(counted from 0); values must be finite and within {_LARGEST_VALUE:g}"
        )
    return values


@dataclass(frozen=True)
class Rows:
    """A surveyed input."""

    values: Blocks[Array]  # read anew by each pass
    spans: Sequence[range]
    width: int
    fingerprint: str
    moments: Moments | None
    seed: int
    reserve: Blocks[Part]  # a bounded sample in the workers' memory, which saves reading again
    reserve_rate: float

    def __len__(self) -> int:
        return self.spans[-1].stop

    def subset(self, rate: float) -> Blocks[Part]:
        """About this share of the rows, at random. Smaller subsets lie within larger ones."""
        if rate > self.reserve_rate:
            return self.values.map(_draw, Blocks.of(self.spans), rate, self.seed)
        return self.reserve.map(_thin, rate, self.seed)

    def sample(self, size: int, runner: Runner) -> Part:
        """A random `size` rows (or all), in input order, on the coordinator."""
        rate = (size + 5 * math.sqrt(size) + 10) / len(self)
        part = join_parts(runner.gather("Sampling", self.subset(min(rate, 1.0))))
        kept = np.sort(np.argsort(lottery(part.index, self.seed, _SAMPLE_STREAM))[:size])
        return Part(part.index[kept], part.values[kept])


def survey(
    matrix: Matrix,
    name: str,
    runner: Runner,
    *,
    seed: int,
    moments: bool = False,
    large_reserve: bool = False,
) -> Rows:
    n, width = matrix.shape
    spans = spans_of(n, block_rows(n, width))
    values = split(matrix, spans, runner).map(dense)
    wanted = max(_RESERVE_ROWS / n, _LARGE_RESERVE if large_reserve else 0)
    rate = min(_RESERVE_CELLS / (n * width), wanted, 1.0)
    surveyed = values.map(_survey_block, Blocks.of(spans), name, rate, seed, moments)
    surveyed = runner.persist("Reading", surveyed)
    summaries = surveyed.map(lambda pair: pair[0])
    summary = runner.fold("Summarising", summaries, _Summary.merge, one_per_task=True)
    reserve = surveyed.map(lambda pair: pair[1])
    return Rows(values, spans, width, summary.fingerprint, summary.moments, seed, reserve, rate)


def join_parts(parts: Sequence[Part]) -> Part:
    return Part(*map(np.concatenate, zip(*parts, strict=True)))


class _Summary(NamedTuple):
    fingerprint: str
    moments: Moments | None

    def merge(self, other: "_Summary") -> "_Summary":
        moments = self.moments and other.moments and self.moments.merge(other.moments)
        return _Summary(digest(self.fingerprint, other.fingerprint), moments)


def _survey_block(
    values: Array, span: range, name: str, rate: float, seed: int, moments: bool
) -> tuple[_Summary, Part]:
    check_values(values, name, span.start)
    summary = _Summary(identify(values), Moments.of(values) if moments else None)
    return summary, _draw(values, span, rate, seed)


def identify(values: Array) -> str:
    return digest(np.uint64(fingerprint(values)), values.shape, values.dtype.str)


def _draw(values: Array, span: range, rate: float, seed: int) -> Part:
    return _thin(Part(np.arange(span.start, span.stop), values), rate, seed)


def _thin(part: Part, rate: float, seed: int) -> Part:
    if rate >= 1:
        return part
    kept = np.flatnonzero(lottery(part.index, seed, _SAMPLE_STREAM) < rate)
    return Part(part.index[kept], part.values[kept])
