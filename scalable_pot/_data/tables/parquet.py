"""Parquet files, alone or in a Hive folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from scalable_pot._data.tables.files import File
from scalable_pot._data.tables.frames import SAMPLE_ROWS, arrow_columns
from scalable_pot._data.tables.part import Batch, Column, Header, is_list, locator
from scalable_pot._errors import InputError

PART_BYTES = 128_000_000
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class ParquetPart:
    """One of `shares` equal runs of a file's row groups."""

    file: File
    share: int
    shares: int

    @property
    def version(self) -> str:
        return f"{self.file.version} {self.share}/{self.shares}"

    def header(self) -> Header | None:
        with self._open() as reader:
            if not reader.metadata.num_rows:
                return None
            schema = reader.schema_arrow
            lists = [field.name for field in schema if is_list(field.type)]
            sample = next(reader.iter_batches(SAMPLE_ROWS, columns=lists, use_threads=False))
        keys = [Column(key, on_request=True) for key, _ in self._hive_keys()]
        return Header(self.file.url, arrow_columns(schema, sample) + keys)

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        with self._open(whole=True) as reader:
            names, keys = reader.schema_arrow.names, self._hive_keys()
            stored = {at: names[at] for at in positions if at < len(names)}
            constant = {at: keys[at - len(names)][1] for at in positions if at not in stored}
            groups, start = self._row_groups(reader.metadata)
            if not groups:
                return
            for piece in reader.iter_batches(rows, groups, [*stored.values()], use_threads=False):
                cells = {at: piece.column(name) for at, name in stored.items()}
                cells |= {at: pa.repeat(value, len(piece)) for at, value in constant.items()}
                yield Batch(cells, locator(self.file.url, start))
                start += len(piece)

    def _row_groups(self, metadata: pq.FileMetaData) -> tuple[list[int], int]:
        """This part's row groups, and the number of rows before them."""
        first = metadata.num_row_groups * self.share // self.shares
        stop = metadata.num_row_groups * (self.share + 1) // self.shares
        return list(range(first, stop)), sum(metadata.row_group(g).num_rows for g in range(first))

    def _fits(self, metadata: pq.FileMetaData) -> bool:
        groups = map(metadata.row_group, self._row_groups(metadata)[0])
        return bool(sum(group.total_byte_size for group in groups) <= 2 * PART_BYTES)

    def _hive_keys(self) -> list[tuple[str, str]]:
        pairs = (folder.split("=", 1) for folder in self.file.url.split("/")[:-1] if "=" in folder)
        return [(unquote(key), "" if text == _HIVE_NULL else unquote(text)) for key, text in pairs]

    @contextmanager
    def _open(self, *, whole: bool = False) -> Iterator[pq.ParquetFile]:
        with self.file.open(in_order=False) as stream:
            try:
                metadata = pq.read_metadata(stream)
                # A buffer makes Arrow stream pages instead of loading whole row groups. On an
                # object store every page would be a request, so a part that fits comes at once.
                at_once = whole and self.file.is_remote and self._fits(metadata)
                yield pq.ParquetFile(
                    stream, metadata=metadata, buffer_size=1 << 16, pre_buffer=at_once
                )
            except (pa.ArrowException, OSError) as error:
                cause = " ".join(str(error).split())
                raise InputError(f"{self.file.url} cannot be read as Parquet: {cause}") from error


def parquet_parts(file: File) -> list[ParquetPart]:
    shares = 1 + file.size // PART_BYTES
    return [ParquetPart(file, share, shares) for share in range(shares)]
