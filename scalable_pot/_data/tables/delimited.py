"""CSV and TSV files. Arrow cuts them into cells, which stay text so that no type is guessed."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice

import pyarrow as pa
from pyarrow import csv

from scalable_pot._data.limits import MAX_LINE_LENGTH
from scalable_pot._data.tables.dialect import Dialect, detect_dialect
from scalable_pot._data.tables.files import File
from scalable_pot._data.tables.options import Columns
from scalable_pot._data.tables.part import Batch, Header
from scalable_pot._data.tables.text import (
    BLOCK_LENGTH,
    guess_encoding,
    open_quote,
    read_blocks,
    split_records,
    without_blank_lines,
    without_padding,
)
from scalable_pot._errors import InputError

_TOTAL = re.compile(r'\W*(?:(?:grand )?totals?|sum)[:" ]*[,;\t|]', re.IGNORECASE)


@dataclass(frozen=True)
class DelimitedPart:
    file: File
    options: Columns

    def header(self) -> Header | None:
        if self._dialect is None:
            return None
        header = self._dialect.header
        is_certain = self.options.encoding or self._encoding.lower().startswith(("utf", "ascii"))
        return replace(
            header,
            columns=[*header.columns, *self.file.key_columns()],
            assumed_encoding=None if is_certain else self._encoding,
        )

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        if (dialect := self._dialect) is None:
            return
        block, width = None, len(dialect.header.columns)
        stored = [at for at in positions if at < width]
        for block in self._blocks(dialect):
            table = block.parse(stored or [0])
            for start in range(0, table.num_rows, rows):
                piece = table.slice(start, rows)
                cells = {at: piece.column(i).combine_chunks() for i, at in enumerate(stored)}
                cells |= self.file.key_cells(positions, width, len(piece))
                yield Batch(cells, partial(block.locate, start))
        if block is not None:
            block.refuse_total()

    @cached_property
    def _encoding(self) -> str:
        return self.options.encoding or guess_encoding(self.file)

    @cached_property
    def _dialect(self) -> Dialect | None:
        with closing(read_blocks(self.file, self._encoding)) as blocks:
            start = next(blocks, "")
            if len(start) >= BLOCK_LENGTH and start.count("\n") < 5:
                start += "".join(islice(blocks, 4))
        if "\0" in start[:4096]:
            raise InputError(f"{self.file.url} has NUL bytes; if it is a workbook, save it as CSV")
        return detect_dialect(start, self.file.url, self.options)

    def _blocks(self, dialect: Dialect) -> Iterator["_Block"]:
        """The text below the header, never cut inside a quoted cell."""
        lines, pending = 0, ""
        for text in read_blocks(self.file, self._encoding):
            if lines < dialect.skip:
                *skipped, text = text.split("\n", dialect.skip - lines)
                lines += len(skipped)
            pending += without_padding(text) if dialect.padded else text
            quote = open_quote(pending, dialect.delimiter)
            if quote is None and pending:
                yield _Block(pending, lines, dialect)
                lines, pending = lines + pending.count("\n"), ""
            elif quote is not None and len(pending) - quote > MAX_LINE_LENGTH:
                break
        if pending:
            line = lines + pending.count("\n", 0, quote) + 1
            raise InputError(f"{self.file.url}, line {line:,}: a quote opens and is never closed")


@dataclass(frozen=True)
class _Block:
    text: str
    lines_before: int
    dialect: Dialect

    def parse(self, positions: Sequence[int]) -> pa.Table:
        delimiter = self.dialect.delimiter
        data = without_blank_lines(self.text, delimiter).encode()
        names = [str(at) for at in range(len(self.dialect.header.columns))]
        wanted = [names[at] for at in positions]
        try:
            return csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
                csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
                csv.ConvertOptions(
                    column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted
                ),
            )
        except pa.ArrowInvalid as error:
            raise InputError(self._explain(error)) from error

    def locate(self, start: int, row: int) -> str:
        record = next(islice(split_records(self.text, self.dialect.delimiter), start + row, None))
        return self._place(record.line)

    def refuse_total(self) -> None:
        """A spreadsheet's closing sums would otherwise pass for one more row."""
        *_, last = (text := self.text.rstrip(f"\n {self.dialect.delimiter}")).rpartition("\n")
        if _TOTAL.match(last):
            place = self._place(text.count("\n") + 1)
            raise InputError(f"{place} holds totals rather than data; delete that line")

    def _explain(self, error: pa.ArrowInvalid) -> str:
        width, delimiter = len(self.dialect.header.columns), self.dialect.delimiter
        for record in split_records(self.text, delimiter):
            if len(record.cells) != width:
                return (
                    f"{self._place(record.line)} has {len(record.cells)} cell(s) where {width} "
                    f"are expected, with {delimiter!r} between them; correct the line, or pass "
                    "Columns(delimiter=...) or Columns(header=...)"
                )
        return f"{self.dialect.header.origin} cannot be read: {str(error).splitlines()[0]}"

    def _place(self, line: int) -> str:
        return f"{self.dialect.header.origin}, line {self.lines_before + line:,}"
