"""What an output may take the place of.

No output lands on a known input, however either is spelled. An export or a report replaces only
an earlier one, unless the user asks to overwrite.
"""

import errno
import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import dask.array as da
import numpy as np
import zarr
from fsspec.core import split_protocol
from fsspec.utils import glob_translate
from zarr.storage import FsspecStore, LocalStore

from scalable_pot._errors import InputError, RunError, causes_redacted
from scalable_pot._stores import output
from scalable_pot._stores.folder import NO_SUCH_FILE, Folder
from scalable_pot._stores.locations import (
    absolute,
    absolute_url,
    is_disk_full,
    is_same_file,
    is_url,
    is_web,
    lies_in,
    outages_as_os_errors,
)

_HEAD_BYTES = 2**12
_WRONG_PLACE = FileExistsError, *NO_SUCH_FILE
_WRONG_PLACE_NUMBERS = errno.EACCES, errno.EPERM, errno.EROFS, errno.ENAMETOOLONG, errno.EINVAL


def locations_of(inputs: Iterable[object]) -> list[str]:
    """The files, folders and patterns behind these inputs, as absolute locations."""
    return list(dict.fromkeys(location for source in inputs for location in _locations(source)))


def check_store_place(out: str, inputs: Iterable[object]) -> None:
    """Readers of tables pass over our stores, so only a store that holds an input does harm."""
    for location in locations_of(inputs):
        if lies_in(location, out) or lies_in(location, out + output.UNFINISHED):
            raise InputError(f"out={out} holds the input {location}; choose another output")


def refuse_input(folder: Folder, name: str, inputs: Iterable[object]) -> None:
    """Refuse a file that is a part of an input, or would be once it is written."""
    url = (folder / name).url
    # Writing replaces a symbolic link, so the link counts as well as the file that it points to.
    files = {absolute(url), f"{absolute(folder.url).rstrip('/')}/{name}"}
    for source in locations_of(each for each in inputs if not _is_elsewhere(each, folder)):
        if any(lies_in(f, source) or _matches(f, source) or _links_to(f, source) for f in files):
            advice = "choose another place"
            if not folder.has(name):
                advice = f"a rerun would read it, so {advice}, or name the input's files one by one"
            raise InputError(f"{url} would write into the input {source}; {advice}")


def is_taken(folder: Folder, name: str) -> bool:
    """Whether there is a file with anything to lose."""
    return folder.has(name) and bool(folder.system.size((folder / name).path))


def needs_overwrite(file: Folder, objection: str) -> InputError:
    advice = "choose another name, or replace it with --overwrite (overwrite=True)"
    return InputError(f"{file.url} {objection}; {advice}")


def write_page(
    location: str | os.PathLike[str],
    page: bytes,
    *,
    mark: bytes,
    inputs: Iterable[object],
    overwrite: bool,
) -> None:
    """Write a report, whole or not at all. An earlier one has `mark` near its start."""
    with errors_of(f"write {os.fspath(location)}"):
        folder, name = Folder.holding(os.fspath(location))
        refuse_input(folder, name, inputs)
        if not overwrite and is_taken(folder, name):
            with folder.open(name) as earlier:
                if mark not in earlier.read(_HEAD_BYTES):
                    raise needs_overwrite(folder / name, "is not an earlier report")
        folder.delete_drafts(name)
        with folder.writing(name) as file:
            file.write(page)


@contextmanager
def errors_of(action: str) -> Iterator[None]:
    """A wrong place is bad input, whereas a full disk or an outage may pass."""
    with causes_redacted():
        try:
            with outages_as_os_errors():
                yield
        except OSError as error:
            if is_disk_full(error):
                raise RunError(f"cannot {action}: the disk is full ({error})") from error
            is_wrong = isinstance(error, _WRONG_PLACE) or error.errno in _WRONG_PLACE_NUMBERS
            raise (InputError if is_wrong else RunError)(f"cannot {action}: {error}") from error


def _locations(source: object) -> Iterator[str]:
    if isinstance(source, str | os.PathLike):
        # Of a chained URL, such as simplecache::s3://bucket/key, the last link holds the data.
        location = os.fspath(source).split("::")[-1]
        if location and not is_web(location):  # which is never written to
            yield absolute(location)
    elif isinstance(source, list | tuple):  # of files, which may stand beside frames
        yield from locations_of(each for each in source if isinstance(each, str | os.PathLike))
    elif isinstance(source, np.memmap):
        yield from _locations(source.filename)
    elif isinstance(source, zarr.Array) and isinstance(source.store, LocalStore):
        yield absolute(source.store.root / source.path)
    elif isinstance(source, zarr.Array) and isinstance(source.store, FsspecStore):
        # Not resolved, since the handle may have an endpoint and credentials of its own.
        url = absolute_url(source.store.fs, f"{source.store.path}/{source.path}").rstrip("/")
        if not is_web(url):
            yield url.removeprefix("file://")
    elif isinstance(source, da.Array):
        for name, layer in source.dask.layers.items():
            if name.startswith("original-"):  # what `from_array` was given
                yield from _locations(getattr(layer[name], "location", layer[name]))


def _is_elsewhere(source: object, folder: Folder) -> bool:
    """A store may name an input on any service, which is no reason to contact that service."""
    protocol = split_protocol(source.split("::")[-1])[0] if isinstance(source, str) else None
    return protocol is not None and protocol not in np.atleast_1d(folder.system.protocol)


def _matches(file: str, pattern: str) -> bool:
    """Whether an input that is a pattern matches the file, or a folder above it."""
    is_pattern = glob.has_magic(pattern) and not os.path.exists(pattern)
    if not is_pattern or re.search(r"/[._][^/=]*$", file):  # readers skip these
        return False
    folders = (file[: slash.start()] for slash in re.finditer("/", file))
    try:
        return any(re.match(glob_translate(pattern), name) for name in (file, *folders))
    except ValueError:  # no pattern after all, as its reader will say
        return False


def _links_to(file: str, location: str) -> bool:
    """Whether a local folder or pattern takes in this file under another name."""
    if is_url(location) or not os.path.exists(file):
        return False
    found = [location] if os.path.exists(location) else glob.glob(location, recursive=True)
    inside = (path for folder in found for path in (Path(folder), *Path(folder).rglob("*")))
    return any(is_same_file(path, file) and not path.name.startswith("_") for path in inside)
