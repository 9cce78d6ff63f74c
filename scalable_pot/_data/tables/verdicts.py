"""Rows that people have reviewed: tables of ids and outcomes, such as filled-in exports."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_pot._data.limits import MAX_POSITIVES
from scalable_pot._data.tables.files import find_files
from scalable_pot._data.tables.ids import as_objects, ids_of, locate, refuse_rounded
from scalable_pot._data.tables.part import (
    BadCellError,
    Header,
    as_bools,
    as_text,
    tidied,
    yes_or_no,
)
from scalable_pot._data.tables.read import Table
from scalable_pot._data.tables.selection import Columns, Names, name_key
from scalable_pot._data.tables.sources import Source, is_table, read_whole
from scalable_pot._errors import InputError, log
from scalable_pot._execute.runner import Runner
from scalable_pot._types import Array

UNDECIDED = -1

_EXPORTED = frozenset({"label", "score", "probability", "match", "mass", "reasons"})
_OUTCOME_NAMES = "outcome", "verdict"
_NEARLY_ALL = 0.9  # of the cells, since a few may have been corrected


class Reviewed(NamedTuple):
    ids: Array  # As str objects, each once.
    outcomes: Array  # 1 for yes, 0 for no, or UNDECIDED for a row that is only left out.


class _Answers(NamedTuple):
    """A column that may hold the outcomes."""

    name: str
    outcomes: Array
    strays: list[str]  # Its cells that are neither yes, no nor empty.

    @property
    def is_plausible(self) -> bool:
        return bool((self.outcomes != UNDECIDED).sum() >= max(len(self.strays), 1))


def read_verdicts(reviewed: Any, table: Table, runner: Runner) -> Reviewed:
    """Read a frame, a path, a glob or a list of them. For each id the last yes or no stands."""
    id_name, columns = table.id_name, table.origin.columns if table.origin else ()
    if is_numbered := id_name == "row" and id_name not in columns:
        log.info("Verdicts go by row number, so the rows must be in the order that was exported")
    latest: dict[str, int] = {}
    for source in _sources(reviewed, id_name, runner):
        ids, outcomes, copied = _read(source, id_name, columns)
        if is_numbered and copied:
            _check_order(source, ids, copied, table, runner)
        for key, outcome in zip(map(str.strip, ids), outcomes.tolist(), strict=True):
            if key and (outcome != UNDECIDED or key not in latest):
                latest.pop(key, None)  # The order also settles between two spellings of an id.
                latest[key] = outcome
    ordered = sorted(latest, key=lambda key: latest[key] != UNDECIDED)
    return Reviewed(np.array(ordered, object), np.array([*map(latest.get, ordered)], np.int8))


def _sources(reviewed: Any, id_name: str, runner: Runner) -> Iterator[Source]:
    """Each file by itself, since every week's may have other columns."""
    options = Columns(id_column=id_name)
    for table in reviewed if isinstance(reviewed, list | tuple) else [reviewed]:
        if not is_table(table):
            raise InputError(
                "reviewed must be a table of ids and outcomes: a frame, a path or a list of them, "
                f"not {table if isinstance(table, str) else type(table).__name__!r}"
            )
        if not isinstance(table, str | os.PathLike):
            yield Source(table, options, runner)
            continue
        for file in find_files(os.fspath(table)):
            source = Source([file], options, runner)
            if source.format == "CSV" and _starts_with_a_verdict(source):
                source = Source([file], replace(options, header=0), runner)
            yield source


def _starts_with_a_verdict(source: Source) -> bool:
    """A line such as "c12,yes" looks like a header."""
    try:
        header = Source(source.files, replace(source.options, header=0), source.runner)
        names = [column.name for column in header.header.columns if not column.on_request]
    except InputError:  # There is a title above the table, or no table.
        return False
    if len(names) > 2:
        return False
    first = read_whole(header, names, "reviewed rows", MAX_POSITIVES + 1)[0].to_pylist()[0]
    key, outcome = first["1"].strip(), first.get("2", "").strip()
    if name_key(key) == name_key(source.options.id_column or ""):
        return False
    return _are_outcomes([outcome]) or (not outcome and key[-1:].isdigit())


def _are_outcomes(cells: list[str]) -> bool:
    return not yes_or_no(pa.array(cells, pa.string()))[0].null_count


def _read(source: Source, id_name: str, columns: Sequence[str]) -> tuple[Array, Array, list[int]]:
    """Each row's id and outcome, and the positions of the columns that are the input's."""
    if (header := source.first_header) is None:
        return np.empty(0), np.empty(0), []
    name = source.name if source.files else "reviewed"
    id_at = _id_column(header, name, id_name, columns)
    added = _added_columns(header, id_at, columns)
    batches = read_whole(source, [id_at, *added], "reviewed rows", MAX_POSITIVES)
    ids = as_objects(ids_of((batch[0] for batch in batches), name))
    refuse_rounded(ids, name)
    if not added and len(ids) > 2 and _are_outcomes(ids.tolist()):
        raise InputError(f"{name} has outcomes but no ids; give it a column {id_name!r} too")

    answers = [
        _answers(header.columns[at].name, [batch[place] for batch in batches])
        for place, at in enumerate(added, 1)
    ]
    if chosen := _choose([*filter(None, answers)], name):
        outcomes = chosen.outcomes
        counts = f"{np.sum(outcomes == 1):,} yes and {np.sum(outcomes == 0):,} no"
        log.info("Taking the outcomes from column %r of %s: %s", chosen.name, name, counts)
    else:
        outcomes = np.full(len(ids), UNDECIDED)
        _warn_of_no_outcomes(header, name, columns)
    has_id = np.array([bool(key.strip()) for key in ids], bool)
    if nameless := int((outcomes[~has_id] != UNDECIDED).sum()):
        raise InputError(f"{name} has {nameless:,} outcome(s) in rows without an id")
    theirs = {*map(name_key, columns)} - _EXPORTED
    named = [at for at, column in enumerate(header.columns) if name_key(column.name) in theirs]
    return ids, outcomes, [at for at in named if header.named and at not in (id_at, *added)]


def _check_order(
    source: Source, ids: Array, copied: list[int], table: Table, runner: Runner
) -> None:
    """Refuse row numbers that now lead to other rows, as the exported columns show.

    Values may be updated in place, so one column that still tells the rows apart is enough.
    """
    assert table.origin is not None
    rows, which, _ = locate(table.ids, ids, runner, rows=table.features.shape[0])
    names = [source.header.columns[at].name for at in copied]
    now = table.origin.take(rows, names, runner).columns
    then = pa.concat_tables(read_whole(source, copied, "reviewed rows", MAX_POSITIVES)).take(which)
    changed = []
    for name, old, new in zip(names, then.columns, now.columns, strict=True):
        agreement, by_chance = _agreement(old, new)
        if agreement < _NEARLY_ALL:
            changed.append(name)
        elif by_chance < _NEARLY_ALL * agreement:
            return
    if changed:
        raise InputError(
            f"the verdicts in {source.name if source.files else 'reviewed'} go by row number, but "
            f"{table.origin.name} has other values of {changed[0]!r} in those rows; put its rows "
            "back in the order that was exported or, if only values have changed, delete that "
            "column from the verdicts"
        )


def _agreement(old: pa.ChunkedArray, new: pa.ChunkedArray) -> tuple[float, float]:
    """The share of cells that agree, row by row and with the row before. 1 if nothing can tell.

    Only cells of one shape count, since a spreadsheet saves dates and numbers in its own way.
    """
    with suppress(BadCellError):
        (ours, our_shapes), (theirs, their_shapes) = map(_text_and_shapes, (old, new))
        if (alike := as_bools(pc.equal(our_shapes, their_shapes))).any():
            ours, theirs = ours[alike], theirs[alike]
            return np.mean(ours == theirs), np.mean(ours == np.roll(theirs, 1))
    return 1, 1


def _text_and_shapes(cells: pa.ChunkedArray) -> tuple[Array, pa.Array]:
    """The shape of "May 12" is "a 00". Decimal commas and far decimals do not count."""
    text = pc.replace_substring(tidied(as_text(cells.combine_chunks())), ",", ".")
    text = pc.replace_substring_regex(text, r"(\.\d{5})\d+$|\.0$", r"\1")
    text = pc.coalesce(yes_or_no(text)[0].cast(pa.int8()).cast(pa.string()), text)
    digits = pc.replace_substring_regex(text, r"\d", "0")
    return np.asarray(text), pc.replace_substring_regex(digits, r"\pL+", "a")


def _warn_of_no_outcomes(header: Header, origin: str, columns: Sequence[str]) -> None:
    """A bare list of ids needs no warning."""
    others = [column.name for column in header.columns if not column.on_request][1:]
    if others:
        is_inputs = name_key(others[-1]) in map(name_key, columns)
        log.warning(
            "%s has no outcomes, so its rows are only left out; yes and no belong in an added "
            "column such as 'outcome'%s",
            origin,
            f", whereas {others[-1]!r} counts as the input's own" * is_inputs,
        )


def _id_column(header: Header, origin: str, id_name: str, columns: Sequence[str]) -> int:
    """The one named like the input's, or else the first of two, unless that means other things."""
    names = Names.of(header)
    # An export adds a suffix to an id column that is named like one of its own.
    for name in [f"{id_name}_id"] * (id_name in _EXPORTED) + [id_name]:
        if found := names.all(name):
            return found[0]
    own = [at for at, column in enumerate(header.columns) if not column.on_request]
    taken = {"row", *_EXPORTED, *map(name_key, columns)}
    if len(own) in (1, 2) and not (header.named and name_key(header.columns[own[0]].name) in taken):
        return own[0]
    advice = "; if another column names the rows, pass it to Columns(id_column=...)"
    listed = ", ".join(repr(header.columns[at].name) for at in own[:8])
    raise InputError(f"{origin} has no column {id_name!r} to find rows by, only {listed}{advice}")


def _added_columns(header: Header, id_at: int, columns: Sequence[str]) -> list[int]:
    """Those that are neither an export's nor the input's. A column without a name counts."""
    keys = [name_key(column.name) for column in header.columns]
    others = [
        at
        for at, column in enumerate(header.columns)
        if at != id_at and not column.length and not (column.on_request and column.name)
    ]
    is_export = "score" in keys
    # An export adds a suffix to a column of the input that is named like one of its own.
    ours = {"row", *_EXPORTED, *(name_key(f"{name}_input") for name in columns)}
    taken = {*map(name_key, columns), *(ours if is_export else ())} - {""}
    added = [at for at in others if keys[at] not in taken or keys[at] in keys[:at]]
    return others if not (added or is_export) else added


def _answers(name: str, runs: list[pa.ChunkedArray]) -> _Answers | None:
    try:
        text = pa.concat_arrays([as_text(cells.combine_chunks()) for cells in runs])
    except BadCellError:
        return None
    answers, strays = yes_or_no(text)
    outcomes = answers.cast(pa.int8()).fill_null(UNDECIDED).to_numpy()
    return _Answers(name, outcomes, text.filter(strays).to_pylist())


def _choose(columns: list[_Answers], origin: str) -> _Answers | None:
    """The column of outcomes, among some that may hold notes or dates. None if all are empty."""
    named = [column for column in columns if name_key(column.name) in _OUTCOME_NAMES]
    plausible = [column for column in columns if column.is_plausible]
    if len(named) == 1:
        plausible = named
    if len(plausible) > 1:
        names = " and ".join(repr(column.name) for column in plausible)
        raise InputError(
            f"{origin}: {names} could each hold the outcomes; name the right one 'outcome'"
        )
    for column in plausible or columns:
        if column.strays:
            raise InputError(
                f"{origin}, column {column.name!r}: {column.strays[0][:40]!r} is not an outcome; "
                "write yes or no, or leave the cell empty to only keep the row from coming back"
            )
    return plausible[0] if plausible else None
