"""CSV and TSV files. Arrow cuts them into cells, which stay text so that no type is guessed."""

import io
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import IO

import chardet
import pyarrow as pa
from pyarrow import csv

from scalable_pot._data.limits import MAX_LINE_LENGTH
from scalable_pot._data.tables.dialect import (
    BLANK,
    Dialect,
    detect_dialect,
    split_records,
    without_padding,
)
from scalable_pot._data.tables.files import File, is_damage
from scalable_pot._data.tables.options import Columns
from scalable_pot._data.tables.part import Batch, Header
from scalable_pot._errors import InputError

_TOTAL = re.compile(r'\W*(?:(?:grand )?totals?|sum)[:" ]*[,;\t|]', re.IGNORECASE)
BLOCK_LENGTH = 8_000_000

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh91AY": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}
# A table has too few letters to tell one code page from another, so only the commonest is offered.
_ENCODINGS = "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"
_SAMPLE_BYTES = 2**16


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


def guess_encoding(file: File) -> str:
    """What chardet makes of the file's start and of its first bytes beyond ASCII."""
    with _decompressed(file) as stream:
        chunks = iter(lambda: stream.read(_SAMPLE_BYTES), b"")
        sample = next(chunks, b"")
        if sample.isascii():
            sample += next((chunk for chunk in chunks if not chunk.isascii()), b"")
        sample += next(chunks, b"")
    return chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"] or "utf-8"


def read_blocks(file: File, encoding: str) -> Generator[str]:
    """Blocks whose every line ends in a plain line feed."""
    with _decompressed(file) as stream:
        text, lines = io.TextIOWrapper(stream, encoding), 0
        while block := text.read(BLOCK_LENGTH):
            if not block.endswith("\n"):
                block += text.readline(MAX_LINE_LENGTH).removesuffix("\n") + "\n"
            first, lines = not lines, lines + block.count("\n")
            if len(block) - block.rfind("\n", 0, -1) - 2 > MAX_LINE_LENGTH:
                limit = f"the limit of {MAX_LINE_LENGTH:,} characters"
                raise InputError(f"{file.url}, line {lines:,} is longer than {limit}")
            yield block.removeprefix("\ufeff") if first else block


@contextmanager
def _decompressed(file: File) -> Iterator[IO[bytes]]:
    start = file.signature()
    codec = next((name for magic, name in _COMPRESSIONS.items() if start.startswith(magic)), None)
    with file.open() as raw:
        try:
            yield pa.CompressedInputStream(raw, codec) if codec else raw
        except UnicodeError as error:
            raise InputError(
                f"{file.url} cannot be read as text ({error}); name its encoding with "
                "Columns(encoding=...), or if it is a workbook or an archive, save the table as CSV"
            ) from error
        except OSError as error:
            if is_damage(error):
                raise InputError(f"{file.url} is damaged or cut short: {error}") from error
            raise


def without_blank_lines(text: str, delimiter: str) -> str:
    """Less the lines of empty cells, outside quotes. A lone "" is a cell, as pandas writes it."""
    mark, text = re.escape(delimiter), "\n" + text
    blank = rf'\n(?!""\n)(?:[{BLANK}{mark}]|"")*+(?=\n)'
    if not re.search(blank, text):
        return text
    return re.sub(rf'((?<![^{mark}\n])"(?:[^"]++|"")*+")|{blank}', r"\1", text)


def open_quote(text: str, delimiter: str) -> int | None:
    """Where a quoted cell begins that is never closed, whose rows Arrow would swallow silently.

    A cell of several lines must end at its closing quote, or two stray quotes would do the same.
    """
    if '"' not in text:
        return None
    mark = re.escape(delimiter)
    inside_a_cell = rf'(?<=[^{mark}\n])"'
    on_one_line = r'"(?:[^"\n]++|"")*+"'
    on_several = rf'"(?:[^"]++|"")*+"(?=[{mark}\n])'
    sound = re.match(rf'(?:[^"]++|{inside_a_cell}|{on_one_line}|{on_several})*+', text)
    return sound.end() if sound and sound.end() < len(text) else None
