"""The one pass over a table: each part becomes pieces of numbers, and a summary of what it held."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from dask.base import tokenize

from scalable_pot._data.tables.cells import CellReader
from scalable_pot._data.tables.delimited import DelimitedPart
from scalable_pot._data.tables.ids import are_among, read_ids
from scalable_pot._data.tables.levels import Tally
from scalable_pot._data.tables.part import Header, Part, read_marks, rows_per_piece
from scalable_pot._data.tables.pieces import Stored, save
from scalable_pot._data.tables.selection import Request, Roles, select
from scalable_pot._errors import InputError
from scalable_pot._stores.locations import resolve
from scalable_pot._types import Array

_ROLES = "features", "ids", "positives", "positive_ids"
_PATIENCE = 500_000  # Rows that a part with a fault still reads, to find those of other columns.


@dataclass
class Staged:
    """What a part held. The marked rows are `positives`, and are left out of `features`."""

    pieces: dict[str, list[Any]] = field(default_factory=lambda: {role: [] for role in _ROLES})
    rows: int = 0
    known: int = 0  # Rows with the id of a known positive.
    tallies: dict[int, Tally] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    assumed_encoding: str | None = None


@dataclass(frozen=True)
class Stager:
    first: Roles  # In the first part's header.
    request: Request
    doubted: frozenset[int]  # The places of the categories that may turn out to be ids.
    known_ids: pa.Array | None
    marks_known: bool  # Whether rows with those ids are marked, or only counted.
    prefix: str | None  # Of the files to write. Without it, pieces stay in memory.

    def __call__(self, part: Part, number: int) -> Staged:
        if self.prefix is None:
            return self._read(part, lambda _, values: values)
        write = partial(_write, f"{self.prefix}-{number}")
        if not isinstance(part, DelimitedPart):  # Reading it again costs no more than comparing it.
            return self._read(part, write)
        listing = f"{self.prefix}-{tokenize(part.file, part.file.checksum())}.json"
        if (staged := _find(listing)) is None:
            staged = self._read(part, write)
            if not staged.faults:
                save(listing, json.dumps(asdict(staged)).encode())
        return staged

    def _read(self, part: Part, keep: Callable[[str, Array], Any]) -> Staged:
        if (header := part.header()) is None:
            return Staged()
        selection = self._select(header)
        reader = CellReader(header, selection, self.request)
        staged = Staged(tallies=reader.tallies, faults=reader.faults)
        staged.assumed_encoding = header.assumed_encoding
        for batch in part.batches(selection.positions, rows_per_piece(len(selection.order))):
            features, rows = reader.features(batch), len(batch.cells[selection.features[0]])
            ids, marked = (
                None if at is None else reader.read(batch, at, read, batch.cells[at])
                for at, read in ((selection.id, read_ids), (selection.label, read_marks))
            )
            if features is not None and not reader.faults:
                for role, values in self._split(features, ids, marked, staged).items():
                    if values is not None and len(values):
                        staged.pieces[role].append(keep(f"{role}-{staged.rows}", values))
            staged.rows += rows
            if staged.rows > _PATIENCE:
                staged.faults |= objections(reader.tallies, self.doubted, header, selection)
                if staged.faults:
                    break
        return staged

    def _select(self, header: Header) -> Roles:
        selection = select(header, self.request)
        if _outline(selection) != _outline(self.first):
            raise InputError(
                f"{header.origin} does not have the same columns as the start of the table; "
                "choose those that all parts share with Columns(columns=...)"
            )
        return selection

    def _split(
        self, features: Array, ids: Array | None, marked: Array | None, staged: Staged
    ) -> dict[str, Array | None]:
        if self.known_ids is not None and ids is not None:
            known = are_among(ids, self.known_ids)
            staged.known += int(known.sum())
            marked = known if self.marks_known else marked
        if marked is None:
            return {"features": features, "ids": ids}
        ids = staged.rows + np.arange(len(marked), dtype=np.int64) if ids is None else ids
        split = features[~marked], ids[~marked], features[marked], ids[marked]
        return dict(zip(_ROLES, split, strict=True))


def objections(
    tallies: dict[int, Tally], doubted: frozenset[int], header: Header, selection: Roles
) -> dict[str, str]:
    """The faults of the columns that hold ids or free text, by name."""
    names = {place: header.columns[at].name for at, place in selection.places.items()}
    return {
        names[place]: f"{header.origin}, column {names[place]!r}: {problem}"
        for place, tally in tallies.items()
        if place in doubted and (problem := tally.objection())
    }


def _outline(selection: Roles) -> tuple[int, int, bool]:
    return len(selection.order), len(selection.ignored), selection.id is None


def _write(prefix: str, name: str, values: Array) -> Stored:
    return Stored.write(f"{prefix}-{name}", values)


def _find(listing: str) -> Staged | None:
    """The part as an earlier attempt staged it, if all of it is still there."""
    system, path = resolve(listing)
    with suppress(FileNotFoundError, ValueError):
        staged = Staged(**json.loads(system.cat_file(path)))
        staged.pieces = {role: [Stored(**one) for one in staged.pieces[role]] for role in _ROLES}
        tallies: dict[Any, Any] = staged.tallies
        staged.tallies = {int(place): Tally(**tally) for place, tally in tallies.items()}
        if all(piece.is_intact() for pieces in staged.pieces.values() for piece in pieces):
            return staged
    return None
