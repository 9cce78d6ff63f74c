"""CSV and TSV files. Arrow cuts them into cells, which stay text so that no type is guessed."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice

import pyarrow as pa
from pyarrow import csv

from scalable_pot._data.limits import MAX_LINE_LENGTH
from scalable_pot._data.tables.dialect import Dialect, bare_cells, detect_dialect
from scalable_pot._data.tables.part import Batch, Header
from scalable_pot._data.tables.text import (
    BLANK,
    BLOCK_LENGTH,
    Record,
    TextPart,
    open_quote,
    split_records,
    with_usual_quotes,
    without_padding,
)
from scalable_pot._errors import InputError

_TOTAL = re.compile(r'\W*(?:(?:grand )?totals?|sum)[:" ]*[,;\t|]', re.IGNORECASE)


class DelimitedPart(TextPart):
    def header(self) -> Header | None:
        if (dialect := self._dialect) is None:
            return None
        return self._header(dialect.columns, named=dialect.is_named, delimiter=dialect.delimiter)

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        if (dialect := self._dialect) is None:
            return
        block, width = None, len(dialect.columns)
        stored = [at for at in positions if at < width]
        for block in self._blocks(dialect):
            table, skipped = block.parse(stored or [0])
            for start in range(0, max(table.num_rows, bool(skipped)), rows):
                piece = table.slice(start, rows)
                cells = {at: piece.column(i).combine_chunks() for i, at in enumerate(stored)}
                cells |= self.file.key_cells(positions, width, len(piece))
                stop = bisect_right(skipped, start + len(piece))
                here, skipped = [before - start for before in skipped[:stop]], skipped[stop:]
                yield Batch(cells, partial(block.locate, start), here)
        if block is not None:
            block.refuse_total()

    @cached_property
    def _dialect(self) -> Dialect | None:
        with closing(self._text()) as blocks:
            start = next(blocks, "")
            if len(start) >= BLOCK_LENGTH and start.count("\n") < 5:
                start += "".join(islice(blocks, 4))
        if "\0" in start[:4096]:
            raise InputError(f"{self.file.url} has NUL bytes, so it is no table of text")
        if re.match(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:', start):
            raise InputError(f"{self.file.url} is JSON; save it as JSON Lines, named .jsonl")
        return detect_dialect(start, self.file.url, self.options)

    def _blocks(self, dialect: Dialect) -> Iterator["_Block"]:
        """The text below the header, never cut inside a quoted cell."""
        lines, pending = 0, ""
        for text in self._text():
            if lines < dialect.skip:
                *skipped, text = text.split("\n", dialect.skip - lines)
                lines += len(skipped)
            pending += without_padding(text) if dialect.padded else text
            usual = with_usual_quotes(pending, dialect.delimiter, len(dialect.columns))
            quote = open_quote(usual, dialect.delimiter)
            if quote is None and pending:
                yield _Block(usual, lines, dialect, self.file.url)
                lines, pending = lines + pending.count("\n"), ""
            elif quote is not None and len(usual) - quote > MAX_LINE_LENGTH:
                break
        if pending:
            line = lines + usual.count("\n", 0, quote) + 1
            raise InputError(f"{self.file.url}, line {line:,}: a quote opens and is never closed")


@dataclass(frozen=True)
class _Block:
    text: str
    lines_before: int
    dialect: Dialect
    origin: str

    def parse(self, positions: Sequence[int]) -> tuple[pa.Table, list[int]]:
        """These columns, and for each skipped row that pandas would count, the rows before it."""
        text, skipped = self._only_data() if self._may_hold_other_lines() else (self.text, [])
        data = f"{text}\n".encode()
        names = [str(at) for at in range(len(self.dialect.columns))]
        wanted = [names[at] for at in positions]
        try:
            return csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
                csv.ParseOptions(delimiter=self.dialect.delimiter, newlines_in_values=True),
                csv.ConvertOptions(
                    column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted
                ),
            ), skipped
        except pa.ArrowInvalid as error:
            raise InputError(self._explain(error)) from error

    def locate(self, start: int, row: int) -> str:
        return self._place(next(islice(self._rows(), start + row, None)).line)

    def refuse_total(self) -> None:
        """A spreadsheet's closing sums would otherwise pass for one more row."""
        *_, last = (text := self.text.rstrip(f"\n {self.dialect.delimiter}")).rpartition("\n")
        if _TOTAL.match(last):
            place = self._place(text.count("\n") + 1)
            raise InputError(f"{place} holds totals rather than data; delete that line")

    def _may_hold_other_lines(self) -> bool:
        """A quick search for empty cells only, or for a name of the header as a cell."""
        mark = re.escape(self.dialect.delimiter)
        if re.search(rf'\n(?:[{BLANK}{mark}]|"")++\n', "\n" + self.text):
            return True
        name = re.escape(max(self.dialect.names, key=len, default=""))
        as_a_cell = rf'{name}(?<![^{mark}\n" \ufeff]{name})[" ]*[{mark}\n]'
        return bool(name and re.search(as_a_cell, self.text))

    def _only_data(self) -> tuple[str, list[int]]:
        lines, kept, skipped = self.text.split("\n"), list[str](), []
        for record in split_records(self.text, self.dialect.delimiter):
            if self._is_data(record):
                kept.append("\n".join(lines[record.line - 1 : record.last_line]))
            elif len(record.cells) > 1:
                skipped.append(len(kept))
        return "\n".join(kept), skipped

    def _rows(self) -> Iterator[Record]:
        return filter(self._is_data, split_records(self.text, self.dialect.delimiter))

    def _is_data(self, record: Record) -> bool:
        """Neither blank nor the header again, as where files were joined."""
        names = self.dialect.names
        if record.is_blank or not names or record.cells[-1].strip() not in names:
            return not record.is_blank
        cells = bare_cells(record.cells)
        if cells != names and sorted(cells) == sorted(names):
            raise InputError(
                f"{self._place(record.line)} repeats the header in another order; "
                "keep the joined files apart, and give their folder"
            )
        return cells != names

    def _explain(self, error: pa.ArrowInvalid) -> str:
        width, delimiter = len(self.dialect.columns), self.dialect.delimiter
        for record in self._rows():
            if len(record.cells) != width:
                return (
                    f"{self._place(record.line)} has {len(record.cells)} cell(s) where {width} "
                    f"are expected, with {delimiter!r} between them; correct the line or its "
                    "quotes, or pass Columns(delimiter=...) or Columns(header=...)"
                )
        return f"{self.origin} cannot be read: {str(error).splitlines()[0]}"

    def _place(self, line: int) -> str:
        return f"{self.origin}, line {self.lines_before + line:,}"
