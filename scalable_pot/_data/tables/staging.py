"""The one pass over a table's cells, which leaves its rows as pieces of numbers.

Pieces stay in memory if the table is there, and are otherwise files in the scratch folder. A file's
name holds its checksum, so that no attempt can mistake another's rows for its own.
"""

import json
import os
import uuid
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from scalable_pot._data.limits import MAX_POSITIVES
from scalable_pot._data.matrices import BlockedArray
from scalable_pot._data.tables.dates import read_seconds
from scalable_pot._data.tables.ids import as_objects, read_ids
from scalable_pot._data.tables.levels import LevelReader, Tally
from scalable_pot._data.tables.numerals import Numerals
from scalable_pot._data.tables.part import (
    BadCellError,
    Batch,
    Header,
    TablePart,
    is_text,
    plain,
    read_marks,
    rows_per_piece,
)
from scalable_pot._data.tables.selection import Request, Roles, select
from scalable_pot._data.tables.sources import check_length
from scalable_pot._data.tables.vectors import read_vectors
from scalable_pot._errors import InputError, RunError
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.checkpoint import Checkpoint
from scalable_pot._stores.locations import is_url, resolve
from scalable_pot._types import Array

MAX_EMPTY_ROWS = 5_000_000  # The coordinator holds their places, to number the other rows.
POSITIVES = "known positives"

_PATIENCE = 500_000  # Rows that a part with a fault still reads, to find those of other columns.
_LISTED_FAULTS = 100
_TILE_BYTES = 2**17
_TEXT = pa.schema({"text": pa.string()})


class CellReader:
    """Reads the batches of one part. It notes each column's first fault, and reads on."""

    def __init__(self, header: Header, roles: Roles, request: Request) -> None:
        self.faults: dict[str, str] = {}  # by the column's name
        self.tallies: dict[int, Tally] = {}  # by the feature's place
        self._header, self._roles, self._request = header, roles, request
        self._formats = {at: request.formats[place] for at, place in roles.places.items()}
        self._levels = {
            at: LevelReader(
                form,
                is_typed=header.delimiter is None,
                is_later=request.is_later,
                is_categorical=header.columns[at].is_categorical,
            )
            for at, form in self._formats.items()
            if form.kind == "category"
        }
        decimal = request.options.decimal
        usual = "," if header.delimiter == ";" else "."
        self.numerals = Numerals(decimal, usual, grouped=decimal is not None)

    def features(self, batch: Batch) -> Array | None:
        """Categories as codes, dates as seconds and gaps as NaN. None once there is a fault."""
        columns = self._header.columns
        positions = [at for at in self._roles.features if columns[at].name not in self.faults]
        cells = {at: plain(batch.cells[at]) for at in positions}
        numbers = self._parse_together(cells)
        found = [self.read(batch, at, self._values, at, cells[at], numbers) for at in positions]
        if self.faults:
            return None
        features, order = _side_by_side(found), self._roles.order
        return features if order == sorted(order) else features.take(order, axis=1)

    def as_lists(self, cells: dict[int, pa.Array]) -> pa.Array:
        """The same for rows that were read before, as one Arrow column."""
        values = self.features(Batch(cells, lambda _: self._header.origin))
        refuse(self.faults)
        assert values is not None
        return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])

    def read(self, batch: Batch, position: int, convert: Callable[..., Array], *args: Any) -> Any:
        """`convert(*args)`, or None if it finds a fault in the column at `position`."""
        try:
            return convert(*args)
        except BadCellError as bad:
            if (name := self._header.columns[position].name) not in self.faults:
                is_listed = len(self.faults) < _LISTED_FAULTS
                place = batch.locate(bad.index) if is_listed else self._header.origin
                self.faults[name] = f"{place}, column {name!r}: {bad.problem}"
            return None

    def _parse_together(self, cells: dict[int, pa.Array]) -> dict[int, Array]:
        """All columns of numerals at once, since they share one decimal mark."""
        units = {
            at: self._formats[at].unit
            for at, column in cells.items()
            if is_text(column.type)
            and self._formats[at].kind == "number"
            and self._header.columns[at].length is None
        }
        if units:
            with suppress(BadCellError):  # Each column is then tried by itself.
                bare = self.numerals.without_unit
                text = [bare(cells[at], u) if u else cells[at] for at, u in units.items()]
                values = self.numerals.parse(pa.concat_arrays(text), len(text))
                return dict(zip(units, values.reshape(len(text), -1), strict=True))
        return {}

    def _values(self, position: int, cells: pa.Array, numbers: dict[int, Array]) -> Array:
        """One row for each cell, and one column for each feature in it."""
        values = numbers[position] if position in numbers else self._convert(position, cells)
        values = values.reshape(len(cells), -1)
        if np.isfinite(values).all():
            return values
        bad = np.isinf(values) if self._request.allow_empty else ~np.isfinite(values)
        if not bad.any():
            return values
        row, entry = divmod(int(bad.argmax()), values.shape[1])
        if np.isinf(values[row, entry]):
            raise BadCellError(row, "the value is infinite; features must be finite")
        advice = 'fill it, or pass Columns(missing="mean") or Columns(missing="indicate")'
        raise BadCellError(row, f"the cell is empty; {advice}")

    def _convert(self, position: int, cells: pa.Array) -> Array:
        form = self._formats[position]
        if length := self._header.columns[position].length:
            return read_vectors(cells, length)
        if form.kind == "number":
            return self.numerals.read(cells, form.unit)
        if form.kind != "category":
            return read_seconds(cells, form)
        codes, tally = self._levels[position].read(cells)
        place = self._roles.places[position]
        self.tallies[place] = self.tallies[place] + tally if place in self.tallies else tally
        return codes


def refuse(faults: Mapping[str, str]) -> None:
    """Raise one error for all faults, with each piece of advice once."""
    by_advice = defaultdict(list)
    for fault in list(faults.values())[:_LISTED_FAULTS]:
        problem, _, advice = fault.rpartition("; ")
        by_advice[f"; {advice}" if problem else ""].append(problem or advice)
    lines = [";\n".join(problems) + advice for advice, problems in by_advice.items()]
    if len(faults) > 1:
        raise InputError(
            f"{len(faults):,} columns cannot be read as they are:\n" + ".\n".join(lines)
        )
    if faults:
        raise InputError(lines[0])


def _side_by_side(columns: list[Array]) -> Array:
    """`np.hstack`, but a few rows at a time, which keeps the transposition in the cache."""
    if len(columns) == 1:
        return columns[0]
    stacked = np.vstack([column.T for column in columns])
    rows = np.empty(stacked.shape[::-1], stacked.dtype)
    step = max(_TILE_BYTES // rows[0].nbytes, 16)
    for start in range(0, len(rows), step):
        rows[start : start + step] = stacked[:, start : start + step].T
    return rows


@dataclass(frozen=True)
class Piece:
    """An array in the scratch folder: numbers as bare bytes, and text as Arrow lays it out."""

    url: str
    shape: Sequence[int]
    dtype: str
    checksum: int

    @staticmethod
    def of(prefix: str, values: Array) -> tuple["Piece", memoryview]:
        """A piece for these values, and what its file is to hold."""
        if values.dtype.kind == "O":
            data = memoryview(pa.record_batch([values], schema=_TEXT).serialize())
        else:
            data = np.ascontiguousarray(values).data.cast("B")
        checksum = zlib.crc32(data)
        return Piece(f"{prefix}-{checksum:08x}", values.shape, values.dtype.name, checksum), data

    def read(self) -> Array:
        data = read_scratch(self.url)
        try:
            if self.dtype != "object":
                return data.view(self.dtype).reshape(self.shape)
            return np.asarray(pa.ipc.read_record_batch(pa.py_buffer(data), _TEXT).column(0))
        except (ValueError, OSError, EOFError) as error:
            raise _lost(self.url) from error

    def is_intact(self) -> bool:
        try:
            return zlib.crc32(read_scratch(self.url).data) == self.checksum
        except RunError:
            return False


@dataclass
class Staged:
    """What a part held, or several in a row. Rows count from the first of them."""

    values: list[Any] = field(default_factory=list)  # Pieces or arrays, as `CellReader` gives them.
    ids: list[Any] = field(default_factory=list)  # One for each of those, or none at all.
    rows: int = 0
    marked: list[int] = field(default_factory=list)  # The rows that the label column marks.
    skipped: list[int] = field(default_factory=list)  # For each row without data, the rows above.
    tallies: dict[int, Tally] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    decimal: str | None = None
    assumed_encoding: str | None = None

    def checksum(self) -> int:
        return zlib.crc32(repr([piece.checksum for piece in self.values + self.ids]).encode())

    def extend(self, later: "Staged") -> None:
        self.values += later.values
        self.ids += later.ids
        self.marked += [self.rows + row for row in later.marked]
        self.skipped += [self.rows + row for row in later.skipped]
        self.rows += later.rows
        for place, tally in later.tallies.items():
            self.tallies[place] = self.tallies[place] + tally if place in self.tallies else tally
        for name, fault in later.faults.items():
            self.faults.setdefault(name, fault)
        self.assumed_encoding = self.assumed_encoding or later.assumed_encoding


@dataclass(frozen=True)
class Stager:
    """Stages one part, on a worker."""

    first: Roles  # In the first part's header.
    request: Request
    doubted: frozenset[int]  # The places of the categories that may turn out to be ids.
    holds_positives: bool  # Whether all rows count towards their limit, or only the marked ones.
    folder: str | None = None  # Without it, pieces stay in memory.
    name: str = ""  # Of the files. It differs for another table or request.
    checksums: Sequence[int] = ()  # Of each part, if it is a text file that a rerun need not read.

    def __call__(self, part: TablePart, number: int) -> Staged:
        if self.folder is None:
            return self._read(part, lambda _, values: values)
        write = partial(_write, f"{self.folder}/{self.name}-{number}")
        if not self.checksums:
            return self._read(part, write)
        name = f"{self.name}-{self.checksums[number]:08x}"
        # The run's own checkpoint cannot serve: it is named after the rows that are staged here.
        saved = Checkpoint(self.folder).blocks(name, _SavedPart)
        with suppress(RunError):
            if saved.has(number) and (staged := saved.load(number).restore()):
                return staged  # type: ignore[no-any-return]
        staged = self._read(part, write)
        if not staged.faults:
            saved.save(_SavedPart(json.dumps(asdict(staged)).encode()), number)
        return staged

    def checksum(self, part: TablePart, _: int) -> int:
        """That of the part if it were staged now."""
        return self._read(part, lambda _, values: Piece.of("", values)[0]).checksum()

    def check_counts(self, staged: Staged, origin: str) -> None:
        count = staged.rows if self.holds_positives else len(staged.marked)
        check_length(count, origin, POSITIVES, MAX_POSITIVES)
        check_length(len(staged.skipped), origin, "empty rows", MAX_EMPTY_ROWS, "delete them")

    def objections(self, tallies: dict[int, Tally], header: Header, roles: Roles) -> dict[str, str]:
        """The faults of the columns that hold ids or free text, by name."""
        names = {place: header.columns[at].name for at, place in roles.places.items()}
        return {
            names[place]: f"{header.origin}, column {names[place]!r}: {problem}"
            for place, tally in tallies.items()
            if place in self.doubted and (problem := tally.objection())
        }

    def _read(self, part: TablePart, keep: Callable[[str, Array], Any]) -> Staged:
        """`keep` takes a name and an array, and returns what is to stand for the array."""
        if (header := part.header()) is None:
            return Staged()
        roles = select(header, self.request)
        if _outline(roles) != _outline(self.first):
            raise InputError(
                f"{header.origin} does not have the same columns as the start of the table; "
                "choose those that all parts share with Columns(columns=...)"
            )
        reader = CellReader(header, roles, self.request)
        staged = Staged(tallies=reader.tallies, faults=reader.faults)
        for batch in part.batches(roles.positions, rows_per_piece(len(roles.order))):
            staged.skipped += [staged.rows + int(row) for row in batch.skipped]
            self.check_counts(staged, header.origin)
            if not batch.rows:
                continue
            values = reader.features(batch)
            ids, marks = (
                None if at is None else reader.read(batch, at, read, batch.cells[at])
                for at, read in ((roles.id, read_ids), (roles.label, read_marks))
            )
            if values is not None and not reader.faults:
                staged.values.append(keep(f"features-{staged.rows}", values))
                if ids is not None:
                    staged.ids.append(keep(f"ids-{staged.rows}", ids))
                if marks is not None:
                    staged.marked += (staged.rows + np.flatnonzero(marks)).tolist()
            staged.rows += batch.rows
            if staged.rows > _PATIENCE:
                staged.faults |= self.objections(reader.tallies, header, roles)
                if staged.faults:
                    break
        return replace(
            staged, decimal=reader.numerals.decimal, assumed_encoding=header.assumed_encoding
        )


class _SavedPart(NamedTuple):
    """A staged part as JSON."""

    text: bytes

    def restore(self) -> Staged | None:
        """The part as an earlier attempt staged it, if all of it is still there."""
        fields = json.loads(self.text)
        pieces = {role: [Piece(**piece) for piece in fields[role]] for role in ("values", "ids")}
        tallies = {int(place): Tally(**tally) for place, tally in fields["tallies"].items()}
        staged = Staged(**{**fields, **pieces, "tallies": tallies})
        return staged if all(piece.is_intact() for piece in staged.values + staged.ids) else None


def joined(pieces: Sequence[Any]) -> BlockedArray:
    """Pieces or arrays one after another, in a type that holds them all."""
    ends = list(accumulate((piece.shape[0] for piece in pieces), initial=0))
    dtype = np.result_type(*{piece.dtype for piece in pieces})
    stripes = [range(*pair) for pair in pairwise(ends)]
    shape = ends[-1], *pieces[0].shape[1:]
    return BlockedArray(shape, dtype, stripes, Blocks.of(pieces).map(_load, dtype))


def write_scratch(url: str, data: bytes | memoryview) -> None:
    """Write a file whole or not at all. A folder that has been deleted is not made again."""
    if is_url(url):
        system, path = resolve(url)
        system.pipe_file(path, bytes(data))
        return
    with open(draft := f"{url}.{uuid.uuid4().hex}", "wb") as file:
        file.write(data)
    os.replace(draft, url)


def read_scratch(url: str) -> Array:
    try:
        if not is_url(url):
            return np.fromfile(url, np.uint8)
        system, path = resolve(url)
        return np.frombuffer(system.cat_file(path), np.uint8).copy()  # kernels want it writable
    except FileNotFoundError as error:
        raise _lost(url) from error


def _lost(url: str) -> RunError:
    return RunError(
        f"the staged rows at {url} are missing or damaged; every worker must see "
        "the scratch folder. Run again to stage them anew"
    )


def _load(piece: Piece | Array, dtype: np.dtype[Any]) -> Array:
    """Where some pieces have text for ids, the integers become text too."""
    values = piece.read() if isinstance(piece, Piece) else piece
    return as_objects(values) if dtype.kind == "O" else values.astype(dtype, copy=False)


def _write(prefix: str, name: str, values: Array) -> Piece:
    piece, data = Piece.of(f"{prefix}-{name}", values)
    write_scratch(piece.url, data)
    return piece


def _outline(roles: Roles) -> tuple[int, int, bool]:
    return len(roles.order), len(roles.ignored), roles.id is None
