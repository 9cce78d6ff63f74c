"""Finding the files behind a path, a glob, a folder or a URL."""

import glob
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import product
from posixpath import basename, dirname
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from scalable_pot._data.tables.part import Column
from scalable_pot._errors import InputError, log
from scalable_pot._stores.locations import (
    file_name,
    is_url,
    is_web,
    natural_order,
    outages_as_os_errors,
    resolve,
    sibling,
)

PACKED = r"(\.(gz|bz2|zst))?$"

# A folder's table is in the files that match the first of these that any file matches.
_TABLE_NAMES = (
    rf"\.(parquet|parq|pq|csv|tsv){PACKED}",
    r"/(?!cache-)[^/]*\.(arrows?|feather|ipc)$",  # Hugging Face's `map` leaves its cache there.
    rf"(\.jsonl|\.ndjson|\d[^/.]*\.json){PACKED}",
    rf"/[^/.]*\d[^/.]*{PACKED}",  # as Hive's 000000_0
)
_DATASET_NOTES = "dataset_info.json", "state.json"
_STORE_MARKS = "zarr.json", ".zarray", "scalable-pot.json"
_TABLE_FORMATS = {"Delta": "_delta_log", "Iceberg": "metadata/*.metadata.json*", "Hudi": ".hoodie"}
_FORMAT_DEPTH = 4  # folders from a file up to its table, as in table/2024/01/31
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_WRONG_PATH = FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError


@dataclass(frozen=True)
class File:
    url: str  # Absolute, and free of credentials: each worker brings its own.
    size: int

    @contextmanager
    def open(self, kind: str = "a file", *, in_order: bool = True) -> Iterator[IO[bytes]]:
        """Only a reader that goes in order gains from reading ahead on an object store."""
        system, path = resolve(self.url)
        try:
            with outages_as_os_errors():
                stream = system.open(path, "rb", **({} if in_order else {"cache_type": "none"}))
        except _WRONG_PATH as error:
            raise InputError(
                f"cannot open {self.url} ({error}); every worker must be able to read it"
            ) from error
        try:
            with stream, outages_as_os_errors():
                yield stream
        except (ValueError, OSError, pa.ArrowException) as error:
            cause = " ".join(str(error).split())
            if isinstance(error, UnicodeError):
                advice = "name its encoding with Columns(encoding=...)"
            elif is_web(self.url) and "range request" in cause:
                cause, advice = "its server does not send ranges of bytes", "download it first"
            elif _is_damage(error):
                advice = "it may be damaged or cut short"
            else:
                raise
            raise InputError(f"{self.url} cannot be read as {kind} ({cause}); {advice}") from error

    @property
    def name(self) -> str:
        return basename(file_name(self.url)).lower()

    @property
    def is_remote(self) -> bool:
        return is_url(self.url)

    def signature(self) -> bytes:
        with self.open(in_order=False) as stream:
            return stream.read(8)

    def key_columns(self) -> list[Column]:
        """A column for each folder of the path that is named as Hive does it, like `day=1`."""
        return [Column(key, on_request=True) for key, _ in self._keys()]

    def key_cells(self, positions: Sequence[int], first: int, rows: int) -> dict[int, pa.Array]:
        """The cells of those columns, which start at position `first`."""
        return {at: pa.repeat(self._keys()[at - first][1], rows) for at in positions if at >= first}

    def _keys(self) -> list[tuple[str, str]]:
        folders = file_name(self.url).split("/")[:-1]
        pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
        return [(unquote(key), "" if text == _HIVE_NULL else unquote(text)) for key, text in pairs]


def find_files(location: str) -> list[File]:
    """The table files at a location, in natural order: part-2 comes before part-10."""
    system, path = resolve(location)
    system.invalidate_cache()
    try:
        with outages_as_os_errors():
            found = _list(system, path)
    except _WRONG_PATH as error:
        raise InputError(f"cannot read {location}: {error}") from error
    if not found:
        what = "holds no table; for .npy files give a pattern such as '*.npy'"
        raise InputError(f"{location} {what if system.isdir(path) else 'matches no file'}")
    return [
        File(sibling(location, system, name), _size(system, name, found[name]))
        for name in sorted(found, key=natural_order)
    ]


def _list(system: Any, path: str) -> dict[str, Any]:
    if system.isfile(path):
        return {path: system.info(path)}
    found = _list_folder(system, path) if system.isdir(path) else _list_pattern(system, path)
    _refuse_table_formats(system, found)
    return found


def _list_pattern(system: Any, pattern: str) -> dict[str, Any]:
    # A hidden folder is entered only if the pattern spells it, or its first character, out.
    *folders, _ = pattern.split("/")
    for depth in range(len(folders), 0, -1):  # A folder that exists, as run[1], is no pattern.
        if glob.has_magic(root := "/".join(folders[:depth])) and system.isdir(root):
            pattern = glob.escape(root) + pattern.removeprefix(root)
            break
    spelled = [folder for folder in folders if _is_hidden(folder)]
    found = {}
    for name, info in system.glob(pattern, detail=True).items():
        *hidden, last = name.split("/")
        hidden = [f for f in filter(_is_hidden, hidden) if not any(fnmatch(f, s) for s in spelled)]
        if hidden or _is_hidden(last):
            continue
        if info["type"] != "directory":
            found[name] = info
        elif "**" not in pattern:  # A recursive pattern reaches the files by itself.
            found.update(_list_folder(system, name))
    return _outside_stores(found)


def _list_folder(system: Any, folder: str) -> dict[str, Any]:
    visible = {
        name: info
        for name, info in _outside_stores(system.find(folder, detail=True)).items()
        if not any(map(_is_hidden, name.removeprefix(folder).split("/")))
    }
    if any(basename(name) == "dataset_dict.json" for name in visible):
        raise InputError(f"{folder} holds the splits of a data set; give the folder of one split")
    for pattern in _TABLE_NAMES:
        if tables := {name: visible[name] for name in visible if re.search(pattern, name.lower())}:
            others = [n for n in visible if n not in tables and basename(n) not in _DATASET_NOTES]
            if others:
                log.warning("Skipping %d other file(s), like %s", len(others), min(others))
            return tables
    return {}


def _outside_stores(found: dict[str, Any]) -> dict[str, Any]:
    """Less the files of Zarr stores and of unfinished runs, which may lie among the tables."""
    stores = tuple(f"{dirname(name)}/" for name in found if basename(name) in _STORE_MARKS)
    return {name: info for name, info in found.items() if not name.startswith(stores)}


def _refuse_table_formats(system: Any, names: Iterable[str]) -> None:
    """Such a table keeps the files of rows that have since been changed or deleted."""
    folders = {dirname(name) for name in names if name.lower().endswith(".parquet")}
    folders = {re.sub("(/[^/]*=[^/]*)+$", "", folder) for folder in folders}
    roots = {folder.rsplit("/", up)[0] for folder in folders for up in range(_FORMAT_DEPTH)}
    for root, (name, mark) in product(sorted(filter(None, roots)), _TABLE_FORMATS.items()):
        # Whoever may read a table may not always list the folders above it.
        with suppress(PermissionError), outages_as_os_errors():
            if system.glob(f"{glob.escape(root)}/{mark}"):
                raise InputError(
                    f"{root} is a table in the {name} format, whose files also hold removed rows; "
                    f"read it with the {name} library and pass the frame, or save it as Parquet"
                )


def _is_damage(error: Exception) -> bool:
    """Whether Arrow objects to a file's bytes, as opposed to a disk or a network failing."""
    return isinstance(error, pa.ArrowException) or (type(error) is OSError and error.errno is None)


def _is_hidden(name: str) -> bool:
    """Spark's and Hive's bookkeeping, as opposed to a partition such as `_day=1`."""
    return name.startswith((".", "_")) and "=" not in name


def _size(system: Any, path: str, info: dict[str, Any]) -> int:
    if isinstance(system, LocalFileSystem) and not system.isfile(path):
        raise InputError(f"{path} is a pipe, a device or a broken link; give a regular file")
    if info.get("islink"):
        info = system.info(path)
    return info.get("size") or 0
