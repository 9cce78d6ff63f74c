"""A cost matrix as a Zarr array at the root of a store. `docs/costs.md` defines the format."""

import math
import os
import shutil
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import dask.array as da
import numpy as np
import zarr
from zarr.codecs import Crc32cCodec
from zarr.storage import LocalStore

from scalable_pot._errors import InputError
from scalable_pot._stores import output, result_store
from scalable_pot._stores.arrays import StoredMatrix, as_dask
from scalable_pot._stores.folder import Folder
from scalable_pot._stores.locations import absolute
from scalable_pot._types import Array

FORMAT = "scalable_pot.costs"

_IDS = "ids"
_REBUILD = "build it again with --overwrite (overwrite=True)"


@dataclass(frozen=True)
class CostStore(StoredMatrix):
    """Reads of this matrix fail, rather than return a lost chunk or another build's values."""

    chunk_rows: int
    identity: dict[str, Any]
    id_name: str | None  # None where the rows have no ids
    build: str | None = None  # None while it is being built, and in stores of version 0.1

    @staticmethod
    def open(path: str | os.PathLike[str]) -> "CostStore":
        """A finished store with all its chunks. Their checksums are verified as they are read."""
        url = absolute(path)
        attributes = output.read_attributes(url, FORMAT)
        try:
            array = zarr.open_array(url, mode="r", zarr_format=3)
            described = attributes["identity"], attributes["id_name"], attributes.get("build")
            id_bytes = attributes["stored_bytes"]
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{url} has damaged metadata ({error}); {_REBUILD}") from error
        store = CostStore(url, array.shape, array.dtype, array.chunks[0], *described)
        if lost := set(range(store.chunk_count)) - store.written_chunks():
            raise store._damaged(f"chunk {min(lost)} is missing or truncated")
        result_store.verify(url, id_bytes)
        return store

    @property
    def chunks(self) -> tuple[int, ...]:
        return self.chunk_rows, self.shape[1]

    @property
    def chunk_count(self) -> int:
        return math.ceil(self.shape[0] / self.chunk_rows)

    @property
    def chunk_bytes(self) -> int:
        return self.chunk_rows * self.shape[1] * self.dtype.itemsize + output.CHECKSUM_BYTES

    def __getitem__(self, rows: Any) -> Array:
        with output.unchanged(self.location, output.build_of(self._marks)):
            return self._read(rows)

    def _read(self, rows: Any) -> Array:
        try:
            values = np.asarray(self._reader[rows])
        except (FileNotFoundError, RuntimeError, ValueError) as error:
            raise self._damaged("its metadata or a chunk's checksum is wrong") from error
        if values.size and np.isnan(values.min()):
            raise self._damaged("a chunk is missing")
        return values

    def lazy(self) -> da.Array:
        return as_dask(self, self.chunks)

    def ids(self) -> da.Array | None:
        if self.id_name is None:
            return None
        return result_store.RowValues.open(self.location, _IDS, self._marks).lazy()

    def written_chunks(self) -> set[int]:
        """The chunks that are there at their full size."""
        sizes = (Folder.at(self.location) / "c").sizes().items()
        whole = (name for name, size in sizes if name.endswith("/0") and size == self.chunk_bytes)
        return {int(name.removesuffix("/0")) for name in whole}

    def is_intact(self, chunk: int) -> bool:
        try:
            self._read(slice(chunk * self.chunk_rows, (chunk + 1) * self.chunk_rows))
        except InputError:
            return False
        return True

    def check_room(self, chunks: int) -> None:
        """Refuse to write more chunks than a local disk holds. An object store has no limit."""
        folder = Folder.at(self.location)
        needed = chunks * self.chunk_bytes
        if folder.is_local and needed > (free := shutil.disk_usage(folder.path).free):
            raise InputError(
                f"the {self.shape[0]:,} x {self.shape[1]:,} {self.dtype} costs need "
                f"{needed / 1e9:,.3f} GB and the disk has {free / 1e9:,.3f} GB free; "
                "choose another disk, or label from the features, which stores no costs"
            )

    def create(self) -> None:
        """Write the metadata, and keep any chunks of an interrupted build."""
        if (folder := Folder.at(self.location)).has(output.METADATA):
            folder.delete([output.METADATA])
        zarr.create_array(
            self.location,
            shape=self.shape,
            chunks=self.chunks,
            dtype=self.dtype,
            fill_value=np.nan,
            compressors=Crc32cCodec(),  # costs barely compress, and so the size is known beforehand
            attributes={"format": FORMAT, "identity": self.identity},
        )

    def write(self, chunk: int, costs: Array) -> None:
        self._writer.blocks[chunk, 0] = costs

    def create_ids(self, chunk_rows: int, dtype: np.dtype[Any]) -> None:
        folder = Folder.at(self.location) / _IDS
        folder.delete_all()
        result_store.create_array(folder.url, "", self.shape[:1], (chunk_rows,), dtype)

    def write_ids(self, ids: Array, chunk: int) -> None:
        arrays = {_IDS: result_store.reopen_array(self.location, _IDS)}
        result_store.write_chunks(arrays, chunk, {_IDS: ids})

    def final_attributes(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "format_version": output.FORMAT_VERSION,
            "id_name": self.id_name,
            "stored_bytes": result_store.measure(self.location),
        }

    @cached_property
    def _reader(self) -> zarr.Array[Any]:
        return zarr.open_array(self.location, mode="r", zarr_format=3)

    @cached_property
    def _writer(self) -> zarr.Array[Any]:
        return zarr.open_array(self.location, mode="r+", zarr_format=3)

    @property
    def _marks(self) -> dict[str, Any]:
        return {"build": self.build, "identity": self.identity}

    def _damaged(self, how: str) -> InputError:
        return InputError(f"{self.location} is damaged: {how}; {_REBUILD}")


def recognise(source: Any) -> CostStore | None:
    """The store behind a path, a Zarr array or `CostStore.lazy()`, if it is one of ours."""
    if isinstance(source, da.Array):
        original = source.dask.get(f"original-{source.name}")
        return original if isinstance(original, CostStore) else None
    if isinstance(source, zarr.Array) and isinstance(source.store, LocalStore):
        source = source.store.root / source.path
    if isinstance(source, zarr.Array):
        # Read through the caller's own handle. A lost chunk is then refused as NaN.
        if source.attrs.get("format") == FORMAT and source.attrs.get("complete") is not True:
            raise InputError(f"{source.store_path} is an unfinished cost store")
        return None
    if not isinstance(source, str | os.PathLike):
        return None
    folder = Folder.at(url := absolute(source))
    is_being_built = folder.read(output.METADATA) is None and not folder.is_file()
    is_being_built = is_being_built and bool(Folder.at(url + output.UNFINISHED).names())
    return CostStore.open(url) if is_being_built or output.own_attributes(folder) else None
