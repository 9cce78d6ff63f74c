"""Text files as blocks of whole lines, and the simplest such table: JSON Lines."""

import io
import json
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from typing import IO, Any

import chardet
import pyarrow as pa
import pyarrow.json

from scalable_pot._data.limits import MAX_LINE_LENGTH
from scalable_pot._data.tables.files import File, is_damage
from scalable_pot._data.tables.options import Columns
from scalable_pot._data.tables.part import Batch, Column, Header
from scalable_pot._data.tables.typed import arrow_columns, as_arrow
from scalable_pot._errors import InputError

BLOCK_LENGTH = 8_000_000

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
        start, url = self.file.signature(), self.file.url
        codec = next(
            (name for magic, name in _COMPRESSIONS.items() if re.match(magic, start)), None
        )
        with self.file.open() as raw:
            try:
                yield pa.CompressedInputStream(raw, codec) if codec else raw
            except UnicodeError as error:
                advice = "name its encoding with Columns(encoding=...)"
                raise InputError(f"{url} cannot be read as text ({error}); {advice}") from error
            except OSError as error:
                if is_damage(error):
                    raise InputError(f"{url} is damaged or cut short: {error}") from error
                raise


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


class JsonPart(TextPart):
    """One object on each line. Its keys are the columns, and a key that it lacks is a gap."""

    def header(self) -> Header | None:
        return self._header(self._start[1]) if self._start else None

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        if not self._start:
            return
        schema, lines = self._start[0], 0
        for text in self._text():
            table = self._parse(text, lines, schema, [at for at in positions if at < len(schema)])
            for start in range(0, len(table), rows):
                piece = table.slice(start, rows)
                cells = {int(at): piece[at].combine_chunks() for at in piece.column_names}
                cells |= self.file.key_cells(positions, len(schema), len(piece))
                yield Batch(cells, partial(self._locate, text, lines, start))
            lines += text.count("\n")

    @cached_property
    def _start(self) -> tuple[pa.Schema, list[Column]] | None:
        """The keys in the first block, with the types of their first values."""
        with closing(self._text()) as blocks:
            records = self._records(next(blocks, ""), 0)
        if not (names := [*dict.fromkeys(chain.from_iterable(records))]):
            return None
        sample = pa.table([self._column(records, name) for name in names], names)
        return sample.schema, arrow_columns(sample.schema, sample[:1024])

    def _parse(self, text: str, lines: int, schema: pa.Schema, positions: list[int]) -> pa.Table:
        """Arrow is quick, but takes no NaN and no change of type, and names no line."""
        positions = positions or [0]
        names = [*map(str, positions)]
        with suppress(pa.ArrowException):
            table = pa.json.read_json(
                pa.BufferReader(data := text.encode()),
                pa.json.ReadOptions(block_size=len(data) + 1, use_threads=False),
                pa.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
            )
            return table.select(positions).rename_columns(names)
        records = self._records(text, lines)
        if not self.options.columns and (new := set(chain(*records)) - set(schema.names)):
            raise InputError(
                f"{self.file.url} has the key {min(new)!r} only after line {lines:,}; give it in "
                "the first line too, or choose the features with Columns(columns=...)"
            )
        return pa.table([self._column(records, schema[at].name) for at in positions], names)

    def _records(self, text: str, lines: int) -> list[dict[str, Any]]:
        records = []
        for number, line in _filled_lines(text, lines):
            try:
                records.append(json.loads(line))
                problem = None if isinstance(records[-1], dict) else "it is no object"
            except (ValueError, RecursionError) as error:
                problem = getattr(error, "msg", str(error)).lower()
            if problem:
                raise InputError(
                    f"{self.file.url}, line {number:,} is not JSON Lines ({problem}); write one "
                    "whole JSON object on each line, with no array around them"
                )
        return records

    def _column(self, records: list[dict[str, Any]], name: str) -> pa.Array:
        return as_arrow([record.get(name) for record in records], self.options.decimal)

    def _locate(self, text: str, lines: int, start: int, row: int) -> str:
        number, _ = next(islice(_filled_lines(text, lines), start + row, None))
        return f"{self.file.url}, line {number:,}"


def _filled_lines(text: str, lines_before: int) -> Iterator[tuple[int, str]]:
    numbered = enumerate(text.split("\n"), lines_before + 1)
    return ((number, line) for number, line in numbered if line.strip())
