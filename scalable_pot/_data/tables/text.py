"""A text file as blocks of whole lines, made ready for Arrow to split."""

import csv
import io
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import chardet
import pyarrow as pa

from scalable_pot._data.limits import MAX_LINE_LENGTH
from scalable_pot._data.tables.files import File, is_damage
from scalable_pot._errors import InputError

BLOCK_LENGTH = 8_000_000

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh91AY": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}
# A table has too few letters to tell one code page from another, so only the commonest is offered.
_ENCODINGS = "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"
_SAMPLE_BYTES = 2**16
_BLANK = " \t\x1a"


@dataclass(frozen=True)
class Record:
    line: int
    last_line: int
    cells: list[str]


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


def split_records(text: str, delimiter: str) -> Iterator[Record]:
    """The records that are not blank. Arrow gives no line numbers, nor rows of unequal length."""
    csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_LINE_LENGTH))
    reader = csv.reader((line[0] for line in re.finditer(".*\n", text)), delimiter=delimiter)
    line = 1
    for cells in reader:
        if cells == [""] or "".join(cells).strip(_BLANK):
            yield Record(line, reader.line_num, cells)
        line = reader.line_num + 1


def without_blank_lines(text: str, delimiter: str) -> str:
    """Less the lines of empty cells, outside quotes. A lone "" is a cell, as pandas writes it."""
    mark, text = re.escape(delimiter), "\n" + text
    blank = rf'\n(?!""\n)(?:[{_BLANK}{mark}]|"")*+(?=\n)'
    if not re.search(blank, text):
        return text
    return re.sub(rf'((?<![^{mark}\n])"(?:[^"]++|"")*+")|{blank}', r"\1", text)


def without_padding(text: str) -> str:
    """One space between cells, and none around them."""
    return re.sub(r'(?m)("[^"\n]*")|^ ++| ++$|( ) ++', r"\1\2", text)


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
