"""Keeps outputs off inputs, however either is spelled.

A store records where its inputs were, so that a later command, which is given the store alone,
spares them too.
"""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import dask.array as da
import numpy as np
import zarr
from fsspec.utils import glob_translate
from zarr.storage import FsspecStore, LocalStore

from scalable_pot._errors import InputError
from scalable_pot._stores import output
from scalable_pot._stores.folder import Folder
from scalable_pot._stores.locations import (
    absolute,
    absolute_url,
    is_same_file,
    is_url,
    lies_in,
    resolve,
)

_ATTRIBUTE = "inputs"
_WEB = re.compile("https?://")  # never written to, and the address may hold a secret


@dataclass(frozen=True)
class Sources:
    """The files, folders and patterns that a command reads, as absolute locations."""

    locations: tuple[str, ...] = ()
    are_all_known: bool = True

    @staticmethod
    def of(inputs: Iterable[object]) -> "Sources":
        return Sources(tuple(location for source in inputs for location in _locations(source)))

    def and_theirs(self) -> "Sources":
        """These, and the inputs that any stores among them were made from."""
        locations, are_all_known = list(self.locations), self.are_all_known
        for store in locations:  # which grows
            # A store may name any URL, and that is no reason to contact it.
            if is_url(store) and store not in self.locations:
                continue
            try:
                attributes = output.own_attributes(Folder.at(store))
            except OSError:  # whoever reads it will say so
                continue
            if attributes is None:
                continue
            theirs = [_seen_from(store, name) for name in attributes.get(_ATTRIBUTE, ())]
            are_all_known &= _ATTRIBUTE in attributes and not _has_one_moved(theirs)
            locations += [name for name in dict.fromkeys(theirs) if name not in locations]
        return Sources(tuple(locations), are_all_known)

    def attributes(self, store: str) -> dict[str, list[str]]:
        """What a store records. The relative paths still hold when a whole project has moved."""
        local = [] if is_url(store) else [name for name in self.locations if not is_url(name)]
        # A bare ".." would stand for any folder that the store alone is moved to.
        relative = [os.path.relpath(name, store) for name in local if not lies_in(store, name)]
        return {_ATTRIBUTE: [*self.locations, *relative]}

    def refuse_store(self, out: str) -> None:
        """Readers of tables pass over our stores, so only a store that holds an input does harm."""
        for location in self.locations:
            if lies_in(location, out) or lies_in(location, out + output.UNFINISHED):
                raise InputError(f"out={out} holds the input {location}; choose another output")

    def reader_of(self, file: str) -> str | None:
        """The input that this file is a part of, or would be once it is written."""
        names = {absolute(file), _keeping_last_link(file)}
        for location in self.locations:
            if any(lies_in(name, location) or _matches(name, location) for name in names):
                return location
            if any(os.path.exists(name) and _links_to(name, location) for name in names):
                return location
        return None


def _locations(source: object) -> Iterator[str]:
    if isinstance(source, str | os.PathLike):
        # Of a chained URL, such as simplecache::s3://bucket/key, the last link holds the data.
        location = os.fspath(source).split("::")[-1]
        if location and not _WEB.match(location):
            yield absolute(location)
    elif isinstance(source, np.memmap):
        yield from _locations(source.filename)
    elif isinstance(source, zarr.Array) and isinstance(source.store, LocalStore):
        yield absolute(source.store.root / source.path)
    elif isinstance(source, zarr.Array) and isinstance(source.store, FsspecStore):
        # Not resolved, since the handle may have an endpoint and credentials of its own.
        url = absolute_url(source.store.fs, f"{source.store.path}/{source.path}").rstrip("/")
        if not _WEB.match(url):
            yield url.removeprefix("file://")
    elif isinstance(source, da.Array):
        for name, layer in source.dask.layers.items():
            if name.startswith("original-"):  # what `from_array` was given
                yield from _locations(getattr(layer[name], "location", layer[name]))


def _seen_from(store: str, name: str) -> str:
    return name if is_url(name) else os.path.normpath(os.path.join(store, name))


def _has_one_moved(recorded: list[str]) -> bool:
    """Whether a local input is at neither its absolute nor its relative path."""
    local = [name for name in recorded if not is_url(name)]
    found = [name for name in local if os.path.exists(name) or glob.glob(name, recursive=True)]
    return {*map(os.path.basename, local)} != {*map(os.path.basename, found)}


def _keeping_last_link(file: str) -> str:
    """Writing replaces a symbolic link, and not the file that it points to."""
    system, path = resolve(file)
    folder, name = os.path.split(path)
    return f"{absolute(absolute_url(system, folder)).rstrip('/')}/{name}"


def _matches(file: str, pattern: str) -> bool:
    """Whether a pattern matches the file, or a folder above it."""
    if not glob.has_magic(pattern) or re.search(r"/[._][^/=]*$", file):  # readers skip these
        return False
    folders = (file[: slash.start()] for slash in re.finditer("/", file))
    try:
        return any(re.match(glob_translate(pattern), name) for name in (file, *folders))
    except ValueError:  # no pattern after all, as its reader will say
        return False


def _links_to(file: str, location: str) -> bool:
    """Whether a local folder or pattern takes in this file under another name."""
    if is_url(location):
        return False
    found = [location] if os.path.exists(location) else glob.glob(location, recursive=True)
    inside = (path for folder in found for path in (Path(folder), *Path(folder).rglob("*")))
    return any(is_same_file(path, file) and not path.name.startswith("_") for path in inside)
