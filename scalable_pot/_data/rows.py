"""An input prepared once, by the pass that checks, fingerprints and samples it.

Later passes read the input again. Each block must then have the checksum that it had in that first
pass, so that an input which is rewritten meanwhile gives an error, and never a mixed answer.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import google_crc32c
import numpy as np
import scipy.sparse

from scalable_pot._data.blocking import block_rows, spans_of, split
from scalable_pot._data.matrices import Matrix, cells_per_row, dense, is_sparse, sparse, stack
from scalable_pot._data.scaling import Moments
from scalable_pot._errors import InputError
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.checkpoint import digest
from scalable_pot._execute.runner import Runner
from scalable_pot._numerics.hashing import fingerprint, lottery
from scalable_pot._types import Array, Ints

T = TypeVar("T")

_RESERVE_CELLS = 2**25
_LARGE_RESERVE = 0.25  # of the rows
_NEARBY_CELLS = 2**21
_NEARBY_ROWS = 34_000  # enough to draw the sample for rank scaling
_LARGEST_VALUE = 1e100  # sums of squares stay finite
_SAMPLE_STREAM = 1
_DIGEST_FAN_IN = 8


class Part(NamedTuple):
    """Some rows of the input."""

    index: Ints  # type: ignore[assignment]  # their row numbers
    values: Array


@dataclass(frozen=True)
class Rows:
    """A surveyed input. Its random subsets nest: a smaller one lies within every larger one."""

    values: Blocks[Array]  # read anew by each pass; dense, or CSR if `is_sparse`
    spans: Sequence[range]
    checksums: Sequence[int]  # of each block
    width: int
    is_sparse: bool
    cells: int  # what an average row takes in memory: its width, unless it is sparse
    ids: Blocks[Array] | None
    fingerprint: str | None  # where it was asked for
    ids_fingerprint: str | None
    moments: Moments | None
    seed: int
    reserve: Blocks[Part]  # a bounded sample in the workers' memory, which saves reading again
    reserve_rate: float
    nearby: Part  # a smaller one on the coordinator, which saves a round
    nearby_rate: float

    def __len__(self) -> int:
        return self.spans[-1].stop

    def subset(self, rate: float) -> Blocks[Part]:
        """About this share of the rows, at random."""
        if rate > self.reserve_rate:
            return self.values.map(_draw, Blocks.of(self.spans), rate, self.seed)
        return self.reserve.map(_thin, rate, self.seed)

    def gathered(self, rate: float, runner: Runner) -> Part:
        """`subset(rate)`, on the coordinator."""
        if rate <= self.nearby_rate:
            return _thin(self.nearby, rate, self.seed)
        return join_parts(runner.gather("Sampling", self.subset(rate)))

    def sample(self, size: int, runner: Runner) -> Part:
        """A random `size` rows (or all), in input order, on the coordinator."""
        part = self.gathered(min((size + 5 * math.sqrt(size) + 10) / len(self), 1.0), runner)
        kept = np.sort(np.argsort(lottery(part.index, self.seed, _SAMPLE_STREAM))[:size])
        return Part(part.index[kept], part.values[kept])


def survey(
    matrix: Matrix,
    name: str,
    runner: Runner,
    *,
    seed: int,
    ids: Any = None,
    fingerprints: bool = True,
    moments: bool = False,
    large_reserve: bool = False,
    keep_sparse: bool = False,
    allow_inf: bool = False,
) -> Rows:
    """One pass. With `keep_sparse`, a sparse matrix gives sparse blocks."""
    (n, width), stays_sparse = matrix.shape, keep_sparse and is_sparse(matrix)
    cells = cells_per_row(matrix) if stays_sparse else width
    spans = spans_of(n, block_rows(n, cells))
    values = _read(matrix, spans, stays_sparse, runner)
    id_blocks = None if ids is None else split(ids, spans, runner)

    wanted = max(_NEARBY_ROWS / n, _LARGE_RESERVE if large_reserve else 0)
    rate = min(_RESERVE_CELLS / (n * cells), wanted, 1.0)
    nearby_rate = min(_NEARBY_CELLS / (n * cells), _NEARBY_ROWS / n, 1.0)
    checked = values.map(_checked, Blocks.of(spans), width, name, allow_inf)
    reserve = checked.map(_draw_with_checksum, Blocks.of(spans), rate, seed).held()
    findings = checked.map(
        _Findings.of,
        reserve.map(itemgetter(1)),
        id_blocks if fingerprints else None,
        reserve.map(itemgetter(0)).map(_thin, nearby_rate, seed),
        fingerprints,
        moments,
    )
    found = runner.fold("Reading", findings, _Findings.merge)
    expected = Blocks.of(found.checksums), Blocks.of(spans), name
    return Rows(
        values=values.map(_with_checksum).map(_unchanged, *expected),
        spans=spans,
        checksums=found.checksums,
        width=width,
        is_sparse=stays_sparse,
        cells=cells,
        ids=id_blocks,
        fingerprint=_combined(found.digests),
        ids_fingerprint=_combined(found.id_digests),
        moments=found.moments,
        seed=seed,
        reserve=reserve.map(_unchanged, *expected),  # a lost worker's share is drawn again
        reserve_rate=rate,
        nearby=found.nearby,
        nearby_rate=nearby_rate,
    )


def read_again(
    matrix: Matrix,
    name: str,
    spans: Sequence[range],
    checksums: Sequence[int],
    runner: Runner,
    *,
    as_sparse: bool,
) -> Blocks[Array]:
    """The `values` of an earlier survey. Reading a block that has changed since raises."""
    values = _read(matrix, spans, as_sparse, runner).map(_with_checksum)
    return values.map(_unchanged, Blocks.of(checksums), Blocks.of(spans), name)


def join_parts(parts: Sequence[Part]) -> Part:
    index, values = zip(*parts, strict=True)
    return Part(np.concatenate(index), stack(values))


def check_values(values: Array, name: str, first_row: int = 0, allow_inf: bool = False) -> Array:
    """`allow_inf` lets positive infinity through, which as a cost forbids its pair."""
    given: Any = values
    cells = given.data if scipy.sparse.issparse(given) else given
    if cells.dtype.kind != "f" or not cells.size:
        return values
    if max(float(cells.max()), -float(cells.min())) <= _LARGEST_VALUE:
        return values
    is_fine = np.abs(cells.astype(np.float64)) <= _LARGEST_VALUE
    bad = np.nonzero(~(is_fine | (allow_inf & (cells == np.inf))))
    if not len(bad[0]):
        return values
    if scipy.sparse.issparse(given):
        bad = tuple(axis[bad] for axis in given.tocoo().coords)
    row, column = (int(axis[0]) for axis in bad)
    raise InputError(
        f"{name} has {values[row, column]} at row {first_row + row}, column {column} "
        f"(counted from 0); values must be finite and within {_LARGEST_VALUE:g}"
    )


def identify(values: Any) -> str:
    """Finished stores record this, so for a given input it may never change."""
    if scipy.sparse.issparse(values):
        places = (each.astype(np.int64) for each in (values.indptr, values.indices))
        return digest(values.shape, *(identify(each[:, None]) for each in (*places, values.data)))
    return digest(np.uint64(fingerprint(values)), values.shape, values.dtype.str)


class _Findings(NamedTuple):
    checksums: list[int]  # one per block
    digests: list[str]
    id_digests: list[str]
    moments: Moments | None
    nearby: Part

    @staticmethod
    def of(
        values: Array,
        checksum: int,
        ids: Array | None,
        nearby: Part,
        fingerprints: bool,
        moments: bool,
    ) -> "_Findings":
        return _Findings(
            [checksum],
            [identify(values)] if fingerprints else [],
            [] if ids is None else [_identify_ids(ids)],
            Moments.of(values) if moments else None,
            nearby,
        )

    def merge(self, other: "_Findings") -> "_Findings":
        return _Findings(
            self.checksums + other.checksums,
            self.digests + other.digests,
            self.id_digests + other.id_digests,
            self.moments and other.moments and self.moments.merge(other.moments),
            join_parts([self.nearby, other.nearby]),
        )


def _identify_ids(ids: Array) -> str:
    return digest(ids if ids.dtype.kind in "iu" else repr(ids.tolist()).encode())


def _combined(digests: list[str]) -> str | None:
    """In the tree by which finished stores are recognised."""
    while len(digests) > 1:
        groups = spans_of(len(digests), _DIGEST_FAN_IN)
        digests = [reduce(digest, digests[group.start : group.stop]) for group in groups]
    return digests[0] if digests else None


def _read(matrix: Matrix, spans: Sequence[range], as_sparse: bool, runner: Runner) -> Blocks[Array]:
    return split(matrix, spans, runner).map(sparse if as_sparse else _row_major)


def _with_checksum(values: Any) -> tuple[Array, int]:
    """CRC-32C, which the processor computes faster than memory can be copied."""
    arrays, checksum = [values], 0
    if scipy.sparse.issparse(values):  # SciPy's choice of index type is no part of the values
        places = values.indptr, values.indices
        arrays = [values.data, *(each.astype(np.int32, copy=False) for each in places)]
    for array in arrays:
        checksum = google_crc32c.extend(checksum, array.ravel().view(np.uint8))
    return values, checksum


def _unchanged(found: tuple[T, int], expected: int, span: range, name: str) -> T:
    value, checksum = found
    if checksum != expected:
        raise InputError(
            f"{name} has changed since it was first read, in rows {span.start:,} to "
            f"{span.stop - 1:,}; run again on a copy that stays as it is"
        )
    return value


def _row_major(block: Any) -> Array:
    """NumPy's sums round by the layout, which chunks and the trip to a worker can change."""
    if isinstance(block, np.memmap):  # its file could change after the block has been checked
        block = np.array(block)
    return np.ascontiguousarray(dense(block))


def _checked(values: Array, span: range, width: int, name: str, allow_inf: bool) -> Array:
    if values.shape != (len(span), width):  # kernels check no index
        raise InputError(
            f"{name} declares the shape {len(span), width} for the rows from {span.start}, which "
            f"have {values.shape}; give a Dask array's true chunks, as in map_blocks(chunks=...)"
        )
    return check_values(values, name, span.start, allow_inf)


def _draw(values: Array, span: range, rate: float, seed: int) -> Part:
    return _thin(Part(np.arange(span.start, span.stop), values), rate, seed)


def _draw_with_checksum(values: Array, span: range, rate: float, seed: int) -> tuple[Part, int]:
    return _draw(values, span, rate, seed), _with_checksum(values)[1]


def _thin(part: Part, rate: float, seed: int) -> Part:
    if rate >= 1:
        return part
    kept = np.flatnonzero(lottery(part.index, seed, _SAMPLE_STREAM) < rate)
    return Part(part.index[kept], part.values[kept])
