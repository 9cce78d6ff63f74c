"""The files behind a path, a glob, a folder or a URL: their format and their checksums."""

import glob
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from itertools import islice, product
from posixpath import basename, dirname
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from scalable_pot._errors import InputError, log
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._stores.locations import (
    file_name,
    is_url,
    is_web,
    natural_order,
    outages_as_os_errors,
    resolve,
    sibling,
)

_PACKED = r"(\.(gz|bz2|zst))?$"

_FORMATS = {  # by a file's name or, where that says nothing, by its first bytes
    "Parquet": (r"\.(parquet|parq|pq)$", (b"PAR1",)),
    "Arrow": (r"\.(arrows?|feather|ipc)$", (b"ARROW1", b"\xff\xff\xff\xff")),
    "JSON Lines": (rf"\.(jsonl?|ndjson){_PACKED}", (b'{"',)),
    "CSV": (r"\.(csv|tsv|gz)$", ()),
}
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
# A folder's table is in the files that match the first of these that any file matches.
_TABLE_NAMES = (
    rf"\.(parquet|parq|pq|csv|tsv){_PACKED}",
    r"/(?!cache-)[^/]*\.(arrows?|feather|ipc)$",  # Hugging Face's `map` leaves its cache there.
    rf"(\.jsonl|\.ndjson|\d[^/.]*\.json){_PACKED}",
    rf"/[^/.]*\d[^/.]*{_PACKED}",  # as Hive's 000000_0
)
_DATASET_NOTES = "dataset_info.json", "state.json"
_STORE_MARKS = "zarr.json", ".zarray", "scalable-pot.json"
_TABLE_FORMATS = {"Delta": "_delta_log", "Iceberg": "metadata/*.metadata.json*", "Hudi": ".hoodie"}
_FORMAT_DEPTH = 4  # folders from a file up to its table, as in table/2024/01/31
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_WRONG_PATH = FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError
_ARRAY_NAME = re.compile(r"\.(np[yz]|zarr/*|zarr\.zip)$", re.IGNORECASE)
_ZARR_MARKS = "zarr.json", ".zarray", ".zgroup"
_CHECKED_BYTES = 2**27  # by one task
_READ_BYTES = 2**22
_CONTENT_TAGS = "crc32c", "ETag"  # which object stores keep for each file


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

    def signature(self) -> bytes:
        with self.open(in_order=False) as stream:
            return stream.read(8)

    def format(self) -> str | None:
        """None for the empty parts with no extension that Hive leaves."""
        if kind := _format_by_name(self.name):
            return kind
        if not (start := self.signature()):
            return None
        return next((kind for kind, (_, sign) in _FORMATS.items() if start.startswith(sign)), "CSV")

    def folder_keys(self) -> list[tuple[str, str]]:
        """The name and the value in each folder of the path that is named like Hive's `day=1`."""
        folders = file_name(self.url).split("/")[:-1]
        pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
        return [(unquote(key), "" if text == _HIVE_NULL else unquote(text)) for key, text in pairs]


def holds_table(location: str) -> bool:
    """As opposed to an array."""
    if _ARRAY_NAME.search(name := file_name(location)):
        return False
    if _format_by_name(name.lower()) or (is_web(location) and "?" in location):
        return True
    system, path = resolve(location)
    try:
        return not any(system.exists(f"{path}/{mark}") for mark in _ZARR_MARKS)
    except OSError as error:
        raise InputError(f"cannot read {location}: {error}") from error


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


def refuse_other_formats(file: File, start: bytes) -> None:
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


def checksums(files: Sequence[File], runner: Runner) -> list[int]:
    """For each file a number that changes with its content, and not with its date."""
    starts = [range(0, 1 if is_url(file.url) else file.size + 1, _CHECKED_BYTES) for file in files]
    stretches = [(file, start) for file, own in zip(files, starts, strict=True) for start in own]
    found = iter(runner.gather("Checking the files", Blocks.of(stretches).map(_checksum)))
    return [zlib.crc32(repr([next(found) for _ in own]).encode()) for own in starts]


def _checksum(stretch: tuple[File, int]) -> int:
    """Of a stretch of a local file, or of a remote one whole, as its server may allow no seek."""
    file, start = stretch
    # A tag spares the download, of which staging may need a small share. A web server's is a date.
    if is_url(file.url) and not is_web(file.url):
        system, path = resolve(file.url)
        system.invalidate_cache(path)
        with suppress(OSError):  # Opening the file names the cause.
            if tag := next(filter(None, map(system.info(path).get, _CONTENT_TAGS)), None):
                return zlib.crc32(str(tag).encode())
    total, reads = 0, None if is_url(file.url) else _CHECKED_BYTES // _READ_BYTES
    with file.open() as stream:
        if start:
            stream.seek(start)
        for data in islice(iter(partial(stream.read, _READ_BYTES), b""), reads):
            total = zlib.crc32(data, total)
    return total


def _format_by_name(name: str) -> str | None:
    return next((kind for kind, (ending, _) in _FORMATS.items() if re.search(ending, name)), None)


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
