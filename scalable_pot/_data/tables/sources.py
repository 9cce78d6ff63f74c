"""A table as a list of parts, each with the reader for its format, and passes over them."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import pyarrow as pa
from dask.optimization import cull
from dask.task_spec import Task, TaskRef

from scalable_pot._data.blocking import spans_of
from scalable_pot._data.tables.files import File, find_files, holds_table
from scalable_pot._data.tables.part import Batch, Column, Header, TablePart
from scalable_pot._data.tables.selection import Columns, Names, name_key
from scalable_pot._data.tables.text import DelimitedPart
from scalable_pot._data.tables.typed import ArrowPart, FramePart, JsonPart, parquet_parts
from scalable_pot._errors import InputError, log
from scalable_pot._execute.blocks import Blocks, new_keys
from scalable_pot._execute.runner import Runner
from scalable_pot._execute.threads import in_this_process

T = TypeVar("T")
Work = Callable[[TablePart, int], T]  # is given a part and its number

TEXT_READERS: dict[str, type[DelimitedPart | JsonPart]] = {
    "CSV": DelimitedPart,
    "JSON Lines": JsonPart,
}


def is_table(source: object) -> bool:
    """Whether `source` is a frame, an Arrow table, or a location that holds no array."""
    if isinstance(source, str | os.PathLike):
        return holds_table(os.fspath(source))
    return _is_in_memory(source) or is_frame(source, "dask.dataframe")


def is_frame(source: object, library: str) -> bool:
    # Whoever holds a frame has imported its library, so we need not pay for that import.
    return isinstance(source, getattr(sys.modules.get(library), "DataFrame", ()))


def _is_in_memory(source: object) -> bool:
    """A pandas frame, or named columns that Arrow can take: its own tables, or Polars'."""
    return hasattr(type(source), "__arrow_c_stream__") and hasattr(type(source), "columns")


class Source:
    """A table in memory is read in this process, and any other by the workers."""

    def __init__(self, table: Any, options: Columns, runner: Runner) -> None:
        """`table` is a frame, a location, or the files that were found at one."""
        self.table, self.options = table, options
        self.is_in_memory = _is_in_memory(table)
        self.runner = in_this_process(runner) if self.is_in_memory else runner
        self.name, self.format, self.files, self._parts = "the table", "", [], list[TablePart]()
        if isinstance(table, str | os.PathLike):
            self.name, self.files = str(table), find_files(os.fspath(table))
        elif isinstance(table, list):
            self.name, self.files = table[0].url, table
        if self.files:
            self.format, self._parts = _file_parts(self.files, options)
        elif is_frame(table, "pandas"):
            self._parts = [FramePart(table, "the frame", options.decimal)]
        elif self.is_in_memory:
            self._parts = [ArrowPart(self.name, pa.table(table))]
        else:
            self._frame = table.optimize()  # of Dask

    def __len__(self) -> int:
        return len(self._parts) or int(self._frame.npartitions)

    @property
    def header(self) -> Header:
        if self.first_header is None:
            raise InputError(f"{self.name} has no rows of data")
        return self.first_header

    @cached_property
    def first_header(self) -> Header | None:
        """That of the first part that has rows, with any columns that only other files have."""
        if len(self.files) > 1 and self.format != "CSV":
            return self._join_headers(self._map("Reading the header", _header))
        for number in range(len(self)):
            ((header, opened),) = self._map("Reading the header", _header_and_part, [number])
            if opened is not None:
                self._parts[number] = opened
            if header is not None:
                return header
        return None

    def map(self, stage: str, work: Work[T], numbers: Sequence[int] | None = None) -> list[T]:
        """One pass over these parts, or over all. Its results come here, so they must be small."""
        _ = self.first_header  # settles the columns of every part
        return self._map(stage, work, numbers)

    def waves(self, first_length: int = 1) -> Iterator[range]:
        """The parts' numbers in growing runs, for a reader that may not need them all."""
        first = 0
        while first < len(self):
            yield range(first, first := min(4 * first + first_length, len(self)))

    def _map(self, stage: str, work: Work[T], numbers: Sequence[int] | None = None) -> list[T]:
        """Bad input is raised once every task has ended.

        So the first fault in row order is the one reported, and no task is left to write into a
        scratch folder that is being deleted.
        """
        numbers = range(len(self)) if numbers is None else numbers
        if self._parts:
            parts = Blocks.of(self._parts[number] for number in numbers)
            attempts = parts.map(_attempt, Blocks.of(numbers), self.runner.share(work))
        else:
            attempts = self._on_partitions(stage, work, numbers)
        results: list[Any] = self.runner.gather(stage, attempts)
        if error := next((one for one in results if isinstance(one, InputError)), None):
            raise error
        return results

    def _on_partitions(self, stage: str, work: Work[T], numbers: Sequence[int]) -> Blocks[Any]:
        """A Dask frame keeps its own tasks, since a shuffle among them needs the scheduler."""
        graph, partitions = dict(self._frame.__dask_graph__()), self._frame.__dask_keys__()
        keys = new_keys(stage, len(numbers))
        for key, number in zip(keys, numbers, strict=True):
            attempt = partial(_attempt_partition, number, work, self.options.decimal)
            graph[key] = Task(key, attempt, TaskRef(partitions[number]))
        return self.runner.hold(stage, cull(graph, keys)[0], keys, spans_of(len(keys), 1))

    def _join_headers(self, headers: list[Header | None]) -> Header | None:
        """Tables gain and lose columns over time, so a part has gaps in those that it lacks."""
        present = [header for header in headers if header is not None]
        if not present:
            return None
        first, own = present[0], [*map(_own_columns, present)]
        everywhere = set(own[0]).intersection(*own)
        added: dict[str, Column] = {}
        for key, column in (pair for columns in own for pair in columns.items()):
            if key not in everywhere and (key not in added or column.length):
                added[key] = column  # An empty column of vectors shows no length.
        # Files that share little are different tables, which staging refuses.
        if not added or 2 * len(everywhere) <= min(map(len, own)):
            return first
        log.warning(
            "Only some files of %s have the column(s) %s, which count as empty in the others",
            self.name,
            ", ".join(repr(column.name) for column in [*added.values()][:8]),
        )
        gaps = dict.fromkeys(added.values())
        self._parts = [_Extended(part, gaps) for part in self._parts]
        return _extended(first, gaps)


@dataclass(frozen=True)
class _Extended:
    """A part, with one value in all rows of those of these columns that it lacks."""

    part: TablePart
    constants: Mapping[Column, str | None]  # a folder's key, or a gap

    def header(self) -> Header | None:
        header = self.part.header()
        return header and _extended(header, self.constants)

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        if (header := self.part.header()) is None:
            return
        columns = _extended(header, self.constants).columns
        added = {at: self.constants[columns[at]] for at in positions if at >= len(header.columns)}
        for batch in self.part.batches([at for at in positions if at not in added] or [0], rows):
            cells = batch.cells | {at: pa.repeat(added[at], batch.rows) for at in added}
            yield replace(batch, cells={at: cells[at] for at in positions})


def read_whole(source: Source, names: Sequence[str | int], what: str, limit: int) -> list[pa.Table]:
    """Some columns, by name or position, of a table that must be short. Batch by batch."""
    tables: list[pa.Table] = []
    work = partial(_read_whole, names=names, what=what, limit=limit)
    for numbers in source.waves():
        tables += [one for part in source.map(f"Reading {what}", work, numbers) for one in part]
        check_length(sum(map(len, tables)), source.name, what, limit)
    return tables


def check_length(
    rows: int, origin: str, what: str, limit: int, advice: str = "use a random sample of them"
) -> None:
    """For a count that is still growing, so that the rest need not be read."""
    if rows > limit:
        raise InputError(
            f"{origin} has at least {rows:,} {what} and the limit is {limit:,}; {advice}"
        )


def _read_whole(
    part: TablePart, _: int, names: Sequence[str | int], what: str, limit: int
) -> list[pa.Table]:
    tables: list[pa.Table] = []
    if (header := part.header()) is not None:
        positions = [Names.of(header).one(at) if isinstance(at, str) else at for at in names]
        for batch in part.batches(positions, limit + 1):
            tables.append(pa.table([batch.cells[at] for at in positions], [*map(str, names)]))
            check_length(sum(map(len, tables)), header.origin, what, limit)
    return tables


def _file_parts(files: list[File], options: Columns) -> tuple[str, list[TablePart]]:
    """The one format of these files, and their parts. Each text file is one part."""
    formats = {file: kind for file in files if (kind := file.format())} or {files[0]: "CSV"}
    first, kind = next(iter(formats.items()))
    if other := next((file for file in formats if formats[file] != kind), None):
        raise InputError(
            f"{first.url} is {kind} and {other.url} is {formats[other]}; "
            "choose one kind with a pattern such as '*.parquet'"
        )
    parts: list[TablePart] = []
    for file in files if kind in TEXT_READERS else formats:
        own: Sequence[TablePart]
        if kind in TEXT_READERS:
            own = [TEXT_READERS[kind](file, options)]
        else:
            own = parquet_parts(file) if kind == "Parquet" else [ArrowPart(file.url, file)]
        keys = {Column(key, on_request=True): value for key, value in file.folder_keys()}
        parts += [_Extended(part, keys) if keys else part for part in own]
    return kind, parts


def _attempt(part: TablePart, number: int, work: Work[T]) -> T | InputError:
    try:
        return work(part, number)
    except InputError as error:
        return error


def _attempt_partition(number: int, work: Work[T], decimal: str | None, frame: Any) -> list[Any]:
    return [_attempt(FramePart(frame, f"partition {number} of the frame", decimal), number, work)]


def _header(part: TablePart, _: int) -> Header | None:
    return part.header()


def _header_and_part(part: TablePart, _: int) -> tuple[Header | None, TablePart | None]:
    """The part comes back too, so that a text file's dialect need not be found again."""
    return part.header(), None if isinstance(part, FramePart) else part


def _own_columns(header: Header) -> dict[str, Column]:
    return {name_key(column.name): column for column in header.columns if not column.on_request}


def _extended(header: Header, columns: Iterable[Column]) -> Header:
    present = {name_key(column.name) for column in header.columns}
    absent = [column for column in columns if name_key(column.name) not in present]
    return replace(header, columns=[*header.columns, *absent])
