"""A table as a row of parts, and the passes over them."""

import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, TypeVar

import pyarrow as pa
from dask.optimization import cull
from dask.task_spec import Task, TaskRef

from scalable_pot._data.blocking import spans_of
from scalable_pot._data.tables.delimited import DelimitedPart
from scalable_pot._data.tables.files import File, find_files
from scalable_pot._data.tables.options import Columns
from scalable_pot._data.tables.part import Batch, Column, Header, Part
from scalable_pot._data.tables.readers import file_parts, is_frame, is_in_memory
from scalable_pot._data.tables.selection import Names, name_key
from scalable_pot._data.tables.text import TextPart
from scalable_pot._data.tables.typed import ArrowPart, FramePart
from scalable_pot._errors import InputError, log
from scalable_pot._execute.blocks import Blocks, new_keys
from scalable_pot._execute.runner import Runner
from scalable_pot._execute.threads import in_this_process
from scalable_pot._stores.locations import is_web, resolve

T = TypeVar("T")
Work = Callable[[Part, int], T]  # is given a part and its number

_CHECKED_BYTES = 2**27  # by one task
_READ_BYTES = 2**22
_CONTENT_TAGS = "crc32c", "ETag"  # which object stores keep for each file


class Source:
    """A table in memory is read in this process, and any other by the workers."""

    def __init__(self, table: Any, options: Columns, runner: Runner) -> None:
        """`table` is a frame, a location, or the files that were found at one."""
        self.table, self.options = table, options
        self.is_in_memory = is_in_memory(table)
        self.runner = in_this_process(runner) if self.is_in_memory else runner
        self.name, self.files, self._parts = "the table", list[File](), list[Part]()
        if isinstance(table, str | os.PathLike):
            self.name, self.files = str(table), find_files(os.fspath(table))
        elif isinstance(table, list):
            self.name, self.files = table[0].url, table
        if self.files:
            self._parts = file_parts(self.files, options)
        elif self.is_in_memory:
            self._parts = [_part_in_memory(table, options)]
        else:
            self._frame = table.optimize()  # of Dask

    def __len__(self) -> int:
        return len(self._parts) or int(self._frame.npartitions)

    @property
    def is_text(self) -> bool:
        return any(isinstance(part, DelimitedPart) for part in self._parts[:1])

    @property
    def header(self) -> Header:
        if self.first_header is None:
            raise InputError(f"{self.name} has no rows of data")
        return self.first_header

    @cached_property
    def first_header(self) -> Header | None:
        """That of the first part that has rows, with any columns that only other files have."""
        if len(self.files) > 1 and not self.is_text:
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
        self._parts = [_Padded(part, [*added.values()]) for part in self._parts]
        return _padded(first, [*added.values()])


@dataclass(frozen=True)
class _Padded:
    """A part, with empty cells in those of the columns that it lacks."""

    part: Part
    columns: Sequence[Column]

    def header(self) -> Header | None:
        header = self.part.header()
        return header and _padded(header, self.columns)

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        if (header := self.part.header()) is None:
            return
        stored = [at for at in positions if at < len(header.columns)]
        for batch in self.part.batches(stored or [0], rows):
            gaps = pa.nulls(length_of(batch))
            yield replace(batch, cells={at: batch.cells.get(at, gaps) for at in positions})


def length_of(batch: Batch) -> int:
    return max(map(len, batch.cells.values()), default=0)


def checksums(files: Sequence[File], runner: Runner) -> list[int]:
    """For each file a number that changes with its content, and not with its date."""
    starts = [range(0, 1 if file.is_remote else file.size + 1, _CHECKED_BYTES) for file in files]
    stretches = [(file, start) for file, own in zip(files, starts, strict=True) for start in own]
    found = iter(runner.gather("Checking the files", Blocks.of(stretches).map(_checksum)))
    return [zlib.crc32(repr([next(found) for _ in own]).encode()) for own in starts]


def read_whole(source: Source, names: Sequence[str | int], what: str, limit: int) -> list[pa.Table]:
    """Some columns, by name or position, of a table that must be short. Batch by batch."""
    tables: list[pa.Table] = []
    work = partial(_read_whole, names=names, what=what, limit=limit)
    for numbers in source.waves():
        tables += [one for part in source.map(f"Reading {what}", work, numbers) for one in part]
        check_length(sum(map(len, tables)), source.name, what, limit)
    return tables


def check_length(rows: int, origin: str, what: str, limit: int) -> None:
    """For a count that is still growing, so that the rest need not be read."""
    if rows > limit:
        raise InputError(
            f"{origin} has at least {rows:,} {what} and the limit is {limit:,}; "
            "use a random sample of them"
        )


def _read_whole(
    part: Part, _: int, names: Sequence[str | int], what: str, limit: int
) -> list[pa.Table]:
    tables: list[pa.Table] = []
    if (header := part.header()) is not None:
        positions = [Names.of(header).one(at) if isinstance(at, str) else at for at in names]
        for batch in part.batches(positions, limit + 1):
            tables.append(pa.table([batch.cells[at] for at in positions], [*map(str, names)]))
            check_length(sum(map(len, tables)), header.origin, what, limit)
    return tables


def _checksum(stretch: tuple[File, int]) -> int:
    """Of a stretch of a local file, or of a remote one whole, as its server may allow no seek."""
    file, start = stretch
    # A tag spares the download, of which staging may need a small share. A web server's is a date.
    if file.is_remote and not is_web(file.url):
        system, path = resolve(file.url)
        system.invalidate_cache(path)
        with suppress(OSError):  # Opening the file names the cause.
            if tag := next(filter(None, map(system.info(path).get, _CONTENT_TAGS)), None):
                return zlib.crc32(str(tag).encode())
    total, reads = 0, None if file.is_remote else _CHECKED_BYTES // _READ_BYTES
    with file.open() as stream:
        if start:
            stream.seek(start)
        for data in islice(iter(partial(stream.read, _READ_BYTES), b""), reads):
            total = zlib.crc32(data, total)
    return total


def _part_in_memory(table: Any, options: Columns) -> Part:
    if is_frame(table, "pandas"):
        return FramePart(table, "the frame", options.decimal)
    return ArrowPart(pa.table(table))


def _attempt(part: Part, number: int, work: Work[T]) -> T | InputError:
    try:
        return work(part, number)
    except InputError as error:
        return error


def _attempt_partition(number: int, work: Work[T], decimal: str | None, frame: Any) -> list[Any]:
    return [_attempt(FramePart(frame, f"partition {number} of the frame", decimal), number, work)]


def _header(part: Part, _: int) -> Header | None:
    return part.header()


def _header_and_part(part: Part, _: int) -> tuple[Header | None, Part | None]:
    """A text file comes back too, so that its dialect need not be found again."""
    return part.header(), part if isinstance(part, TextPart) else None


def _own_columns(header: Header) -> dict[str, Column]:
    return {name_key(column.name): column for column in header.columns if not column.on_request}


def _padded(header: Header, columns: Sequence[Column]) -> Header:
    present = {name_key(column.name) for column in header.columns}
    absent = [column for column in columns if name_key(column.name) not in present]
    return replace(header, columns=[*header.columns, *absent])
