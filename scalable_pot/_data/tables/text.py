"""Text files: from bytes to blocks of whole lines, and from those to records of cells."""

import csv
import io
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import chardet
import numpy as np
import pyarrow as pa

from scalable_pot._data.limits import MAX_LINE_LENGTH
from scalable_pot._data.tables.files import File
from scalable_pot._data.tables.options import Columns
from scalable_pot._data.tables.part import Column, Header
from scalable_pot._errors import InputError

BLOCK_LENGTH = 8_000_000
BLANK = " \t\x1a"

_RARE_IN_TEXT = "\t|\x01"  # So writers with these delimiters often do without quoting.
_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"BZh\d1AY": "bz2", rb"\x28\xb5\x2f\xfd": "zstd"}
# A table has too few letters to tell one code page from another, so only the commonest is offered.
_ENCODINGS = "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"
_OTHER_FORMATS = {  # by their first bytes
    "a workbook": rb"\xd0\xcf\x11\xe0|PK\x03\x04.*(xl/|Content_Types|opendocument)",
    "a PyTorch file": rb"PK.{,200}data\.pkl",
    "a zip archive": rb"PK\x03\x04",
    "a tar archive": rb".{257}ustar[\0 ]",
    "an xz, 7z, RAR or LZ4 archive": rb"\xfd7zXZ|7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18",
    "a Parquet file under another name": rb"PAR1\x15",
    "an Arrow or Feather file under another name, or of version 1": rb"ARROW1\0|FEA1\0",
    "a NumPy file under another name": rb"\x93NUMPY",
    "an HDF5 or NetCDF file": rb"\x89HDF|CDF[\x01\x02\x05]",
    "an SQLite database": rb"SQLite format 3",
    "a DuckDB database": rb".{8}DUCK.\0",
    "an ORC file": rb"ORC[^\x20-\x7e].{,200}\0",
    "an Avro file": rb"Obj\x01",
    "a pickle": rb"\x80[\x02-\x05]",
    "a safetensors file": rb'..\0{6}\{"',
    "a MATLAB file": rb"MATLAB \d\.\d MAT",
    "an R data file": rb"(RDX\d\n)?X\n\0",
    "an SPSS file": rb"\$FL[23]@",
    "a Stata file": rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\0",
    "a SAS file": rb"\0{12}\xc2\xea|HEADER RECORD\*",
    "a PDF file": rb"%PDF-",
    "a Matrix Market file": rb"%%MatrixMarket",
    "an ARFF file": rb"(?i:(%[^\n]*\n|\s)*+@relation\s)",
    "an HTML or XML page": rb"(?i:\s*<(\?xml|!doctype|html|table)\b)",
    "a Git LFS pointer": rb"version https://git-lfs",
    # A label and index:value pairs, not all of which could be times of day.
    "a LIBSVM file": rb"(#[^\n]*\n|[-+.\d]+ ?\r?\n)*+(?=[^#]*? \d+:(?![0-5]\d\s))"
    rb"[-+.,\de]+( qid:\d+)?([ \t]+\d+:[-+.\deE]+)+[ \t]*(#|\r?\n|[\d:]*\Z)",
}


@dataclass(frozen=True)
class TextPart:
    """A text file, which may be compressed. One task reads all of it."""

    file: File
    options: Columns

    def _header(self, columns: Sequence[Column], **details: Any) -> Header:
        is_certain = self.options.encoding or self._encoding.lower().startswith("utf")
        columns = [*columns, *self.file.key_columns()]
        assumed = None if is_certain else self._encoding
        return Header(self.file.url, columns, assumed_encoding=assumed, **details)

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
        _refuse_other_formats(self.file, start[: 2**16])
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


def _refuse_other_formats(file: File, start: bytes) -> None:
    for name, magic in _OTHER_FORMATS.items():
        if re.match(magic, start, re.DOTALL):
            advice = "save the table as CSV or Parquet"
            if re.search(r"\.(xls[xmb]?|ods|numbers)$", file.name) and start.startswith(b"PK"):
                name = "a workbook"
            elif name in ("a zip archive", "a tar archive"):
                advice = f"name the table inside it, as in '{name[2:5]}://table.csv::{file.url}'"
            elif name in ("a LIBSVM file", "a Matrix Market file"):
                advice = "load it as a sparse matrix, and pass that or save it as .npz"
            raise InputError(f"{file.url} is {name}; {advice}")


@dataclass(frozen=True)
class Record:
    line: int
    last_line: int
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        """A lone "" is a cell, as pandas writes it."""
        return self.cells != [""] and not "".join(self.cells).strip(BLANK)


def split_records(text: str, delimiter: str) -> Iterator[Record]:
    """Arrow gives no line numbers, nor rows of unequal length."""
    csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_LINE_LENGTH))
    reader = csv.reader((line[0] for line in re.finditer(".*\n", text)), delimiter=delimiter)
    line = 1
    for cells in reader:
        yield Record(line, reader.line_num, cells)
        line = reader.line_num + 1


def without_padding(text: str) -> str:
    """One space between cells, and none around them."""
    return re.sub(r'(?m)("[^"\n]*")|^ ++| ++$|( ) ++', r"\1\2", text)


def with_usual_quotes(text: str, delimiter: str, width: int | None = None) -> str:
    """Quotes doubled inside quoted cells, where the text escapes them or leaves them bare.

    Spark escapes a quote with a backslash. Many writers of TSV quote nothing, which shows in
    that every line has the table's `width`.
    """
    if '"' not in text:
        return text
    mark = re.escape(delimiter)
    start, end = rf"(?<![^{mark}\n])", rf"(?=[{mark}\n])"
    if '\\"' in text:
        doubled = r'"(?:[^"]++|"")*+"'
        escaped = rf'"((?:[^"\\]++|\\.)*+)"|((?:[^"\\{mark}\n]*+\\")++[^"{mark}\n]*+)'
        if _reach(text, escaped, mark) > _reach(text, doubled, mark):
            return re.sub(rf"(?s){start}(?:{escaped}){end}", _unescaped, text)
    bare = rf'"(?<![^{mark}\n]")(?!(?:[^"{mark}\n]++|"")*+"{end})[^{mark}\n]*+'
    if delimiter in _RARE_IN_TEXT and re.search(bare, text):
        widths = {line.count(delimiter) + 1 for line in text.split("\n") if line.strip()}
        if len(widths) == 1 and 1 not in widths and width in (None, *widths):
            return re.sub(bare, lambda cell: _quoted(cell[0]), text)
    return text


def open_quote(text: str, delimiter: str) -> int | None:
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


def _reach(text: str, with_quotes: str, mark: str) -> int:
    """How far the text consists of cells without quotes, and of cells that match this pattern."""
    cells = re.match(rf'(?s)(?:(?:[^"{mark}\n]*+|{with_quotes})[{mark}\n])*+', text)
    return cells.end() if cells else 0


def _unescaped(cell: re.Match[str]) -> str:
    return _quoted(re.sub(r'\\(["\\])', r"\1", cell[1] or cell[2] or ""))


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'
