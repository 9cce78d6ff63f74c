"""A text file, perhaps gzipped and in any encoding, as blocks of whole lines."""

import codecs
import gzip
import io
import zlib
from collections.abc import Generator
from typing import IO, cast

from scalable_pot._data.limits import MAX_LINE_LENGTH
from scalable_pot._data.tables.files import File
from scalable_pot._errors import InputError

BLOCK_LENGTH = 8_000_000

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # Before UTF-16, whose mark it starts with.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_WORKBOOKS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def read_blocks(file: File, encoding: str | None) -> Generator[str]:
    """Blocks whose every line ends in a plain line feed."""
    with file.open() as raw:
        stream = (
            cast(IO[bytes], gzip.GzipFile(fileobj=raw, mode="rb"))
            if _peek(raw).startswith(b"\x1f\x8b")
            else raw
        )
        try:
            yield from _decode(stream, encoding or _announced_encoding(stream, file), file)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{file.url} is damaged or cut short: {error}") from error
        except UnicodeError as error:
            raise InputError(
                f"{file.url} is not {encoding or 'UTF-8, UTF-16 or Windows-1252'} text "
                f"throughout ({error}); name its encoding with --encoding"
            ) from error


def _peek(stream: IO[bytes]) -> bytes:
    start = stream.read(4096)
    stream.seek(0)
    return start


def _announced_encoding(stream: IO[bytes], file: File) -> str | None:
    """The encoding that the first bytes give away; None leaves UTF-8 and Windows-1252."""
    start = _peek(stream)
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    if start.startswith(_WORKBOOKS):
        raise InputError(f"{file.url} is a workbook or a zip archive; save the table as CSV")
    if b"\0" not in start:
        return None
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if abs(even - odd) < len(start) / 4:
        raise InputError(f"{file.url} is not a CSV, TSV or Parquet file")
    return "utf-16-le" if odd > even else "utf-16-be"


def _decode(stream: IO[bytes], encoding: str | None, file: File) -> Generator[str]:
    # Latin-1 keeps the bytes, so the choice can wait for the first one beyond ASCII.
    undecided = encoding is None
    text = io.TextIOWrapper(stream, encoding or "latin-1")
    lines = 0
    while block := text.read(BLOCK_LENGTH):
        if not block.endswith("\n"):
            block += text.readline(MAX_LINE_LENGTH).removesuffix("\n") + "\n"
        if len(block) - block.rfind("\n", 0, -1) - 2 > MAX_LINE_LENGTH:
            line = lines + block.count("\n")
            raise InputError(
                f"{file.url}, line {line:,} is longer than the limit of "
                f"{MAX_LINE_LENGTH:,} characters"
            )
        if undecided and not block.isascii():
            data = block.encode("latin-1")
            encoding = encoding or _utf8_or_windows(data)
            block = data.decode(encoding)
        yield block if lines else block.removeprefix("\ufeff")
        lines += block.count("\n")


def _utf8_or_windows(data: bytes) -> str:
    # Windows-1252 text is next to never valid UTF-8, even in part.
    return "cp1252" if data.decode("utf-8", "ignore").isascii() else "utf-8"
