"""Recognising a table, and cutting it into parts."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa
from dask.delayed import Delayed, delayed

from scalable_pot._data.tables.delimited import DelimitedPart
from scalable_pot._data.tables.files import find_files
from scalable_pot._data.tables.options import Columns
from scalable_pot._data.tables.part import Header, Part
from scalable_pot._data.tables.readers import file_parts, is_frame, is_in_memory
from scalable_pot._data.tables.table import Compute
from scalable_pot._data.tables.typed import ArrowPart, FramePart
from scalable_pot._errors import InputError

T = TypeVar("T")


class Source:
    """A table's parts in row order. A table in memory is read in this process, else by workers."""

    def __init__(self, source: object, options: Columns, compute: Compute) -> None:
        self.name = str(source) if isinstance(source, str | os.PathLike) else "the table"
        self.is_in_memory = is_in_memory(source)
        self.compute = compute
        self._parts = _parts(source, options)
        self.first_header = self._find_header()

    def __len__(self) -> int:
        return len(self._parts)

    @property
    def is_text(self) -> bool:
        return any(isinstance(part, DelimitedPart) for part in self._parts[:1])

    @property
    def header(self) -> Header:
        if self.first_header is None:
            raise InputError(f"{self.name} has no rows of data")
        return self.first_header

    def _find_header(self) -> Header | None:
        """That of the first part that has rows."""
        for number in range(len(self)):
            ((header, opened),) = self.map("Reading the header", _inspect, [number])
            self._parts[number] = opened or self._parts[number]
            if header is not None:
                return header
        return None

    def map(
        self, stage: str, work: Callable[[Part, int], T], numbers: Sequence[int] | None = None
    ) -> list[T]:
        """`work(part, number)` for these parts, or for all.

        Bad input is raised once every task has ended. So the first fault in row order is the one
        reported, and no task is left to write into a scratch folder that is being deleted.
        """
        numbers = range(len(self)) if numbers is None else numbers
        if self.is_in_memory:
            return [work(self._parts[at], at) for at in numbers]
        shared, attempt = delayed(work, traverse=False), delayed(_attempt)
        tasks = [attempt(shared, delayed(self._parts[at], traverse=False), at) for at in numbers]
        results = self.compute(stage, tasks)
        if error := next((one for one in results if isinstance(one, InputError)), None):
            raise error
        return results


def _parts(source: Any, columns: Columns) -> list[Part | Delayed]:
    if is_frame(source, "pandas"):
        return [FramePart(source, "the frame", columns.decimal)]
    if is_frame(source, "dask.dataframe"):
        frames = enumerate(source.to_delayed())
        part = partial(delayed(FramePart), decimal=columns.decimal)
        return [part(frame, f"partition {at} of the frame") for at, frame in frames]
    if is_in_memory(source):
        return [ArrowPart(pa.table(source))]
    return [*file_parts(find_files(os.fspath(source)), columns)]


def _attempt(work: Callable[[Part, int], T], part: Part, number: int) -> T | InputError:
    try:
        return work(part, number)
    except InputError as error:
        return error


def _inspect(part: Part, _: int) -> tuple[Header | None, Part | None]:
    """A text file comes back too, so that its dialect need not be found again."""
    return part.header(), part if isinstance(part, DelimitedPart) else None
