"""Text files, in blocks of whole lines. Arrow cuts those of CSV into cells, which stay text."""

import io
import re
from bisect import bisect_right
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import IO

import chardet
import numpy as np
import pyarrow as pa
from pyarrow import csv

from scalable_pot._data.limits import MAX_LINE_LENGTH
from scalable_pot._data.tables.dialect import (
    BLANK,
    Dialect,
    Record,
    bare_cells,
    detect_dialect,
    split_records,
    with_usual_quotes,
    without_padding,
)
from scalable_pot._data.tables.files import File, refuse_other_formats
from scalable_pot._data.tables.part import Batch, Header, any_match
from scalable_pot._data.tables.selection import Columns
from scalable_pot._errors import InputError

BLOCK_LENGTH = 8_000_000

_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"BZh\d1AY": "bz2", rb"\x28\xb5\x2f\xfd": "zstd"}
# A table has too few letters to tell one code page from another, so only the commonest is offered.
_ENCODINGS = "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"
_TOTAL = re.compile(r'\W*(?:(?:grand )?totals?|sum)[:" ]*[,;\t|]', re.IGNORECASE)


@dataclass(frozen=True)
class TextPart:
    """A text file, which may be compressed. One task reads all of it."""

    file: File
    options: Columns

    def _assumed_encoding(self) -> str | None:
        is_certain = self.options.encoding or self._encoding.lower().startswith("utf")
        return None if is_certain else self._encoding

    def _text(self) -> Generator[str]:
        """Blocks whose every line ends in a plain line feed."""
        encoding = self._encoding
        with self._bytes() as stream:
            text, lines = io.TextIOWrapper(stream, encoding), 0
            while block := text.read(BLOCK_LENGTH):
                if not block.endswith("\n"):
                    block += text.readline(MAX_LINE_LENGTH).removesuffix("\n") + "\n"
                first, lines = not lines, lines + block.count("\n")
                if len(block) - block.rfind("\n", 0, -1) - 2 > MAX_LINE_LENGTH:
                    limit = f"the limit of {MAX_LINE_LENGTH:,} characters"
                    raise InputError(f"{self.file.url}, line {lines:,} is longer than {limit}")
                yield block.removeprefix("\ufeff") if first else block

    @cached_property
    def _encoding(self) -> str:
        with self._bytes() as stream:
            start = stream.read(BLOCK_LENGTH)
        refuse_other_formats(self.file, start[: 2**16])
        if self.options.encoding:
            return self.options.encoding
        found = chardet.detect(start, max_bytes=BLOCK_LENGTH, include_encodings=_ENCODINGS)
        return (found["encoding"] or "ascii").replace("ascii", "utf-8")  # for what comes later

    @contextmanager
    def _bytes(self) -> Iterator[IO[bytes]]:
        start = self.file.signature()
        codecs = [name for magic, name in _COMPRESSIONS.items() if re.match(magic, start)]
        with self.file.open("text") as raw:
            yield pa.CompressedInputStream(raw, codecs[0]) if codecs else raw


class DelimitedPart(TextPart):
    def header(self) -> Header | None:
        if (dialect := self._dialect) is None:
            return None
        assumed = self._assumed_encoding()
        return Header(self.file.url, dialect.columns, dialect.is_named, dialect.delimiter, assumed)

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        if (dialect := self._dialect) is None:
            return
        block = None
        for block in self._blocks(dialect):
            table, skipped = block.parse(positions)
            for start in range(0, max(table.num_rows, bool(skipped)), rows):
                piece = table.slice(start, rows)
                cells = {at: piece.column(i).combine_chunks() for i, at in enumerate(positions)}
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
            quote = _open_quote(usual, dialect.delimiter)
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
        names = [column.name for column in self.dialect.columns if not column.on_request]
        name = re.escape(max(names, key=len, default=""))
        as_a_cell = rf'(?i)(^|[{mark}\n" \x{{feff}}]){name}[" ]*[{mark}\n]'
        return bool(self.dialect.names and any_match(pa.array([self.text]), as_a_cell))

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
        if record.is_blank or not names or bare_cells(record.cells[-1:])[0] not in names:
            return not record.is_blank
        if (cells := bare_cells(record.cells)) == names and len(names) == 1:
            raise InputError(
                f"{self._place(record.line)} repeats the header, or else the file has none; "
                "delete that line, or pass Columns(header=...) with 0"
            )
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


def _open_quote(text: str, delimiter: str) -> int | None:
    """Where a quoted cell begins that is never closed, whose rows Arrow would swallow silently.

    A cell of several lines must end at its closing quote, or two stray quotes would do the same.
    """
    if '"' not in text or _close_on_their_lines(text, delimiter):
        return None
    mark = re.escape(delimiter)
    inside_a_cell = rf'(?<=[^{mark}\n])"'
    on_one_line = r'"(?:[^"\n]++|"")*+"'
    on_several = rf'"(?:[^"]++|"")*+"(?=[{mark}\n])'
    sound = re.match(rf'(?:[^"]++|{inside_a_cell}|{on_one_line}|{on_several})*+', text)
    return sound.end() if sound and sound.end() < len(text) else None


def _close_on_their_lines(text: str, delimiter: str) -> bool:
    """A quick test for the usual case: quotes pair up within a line, and each pair opens a cell."""
    data = np.frombuffer(text.encode(), np.uint8)
    marks = np.flatnonzero((data == ord('"')) | (data == ord("\n")))
    is_quote = data[marks] == ord('"')
    is_inside = np.logical_xor.accumulate(is_quote)
    before = data[marks[is_inside] - 1]  # The text ends in a line feed, which serves for its start.
    opens_a_cell = (before == ord(delimiter)) | (before == ord("\n")) | (before == ord('"'))
    return bool(is_quote[is_inside].all() and opens_a_cell.all())
