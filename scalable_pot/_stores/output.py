"""Finished stores: how to recognise one, and how a new one takes its place."""

import os
import re
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from scalable_pot._errors import InputError
from scalable_pot._stores.folder import Folder
from scalable_pot._stores.locations import absolute

FORMAT_VERSION = 1
METADATA = "zarr.json"
UNFINISHED = ".unfinished"  # ends the name of the folder, beside the output, where a run works

_KINDS = {
    "scalable_pot.result": "a result",
    "scalable_pot.costs": "a cost store",
    "scalable_pot.prediction": "a prediction",
}
_FILE_OF_NODE = re.compile(r"(?:(.*)/)?(?:zarr\.json|c(?:[/.]\d+)*)")


def read_attributes(path: str | os.PathLike[str], format: str | tuple[str, ...]) -> dict[str, Any]:
    """The root attributes of a finished store that has this format, or one of these."""
    formats = (format,) if isinstance(format, str) else format
    wanted = " or ".join(_KINDS[name] for name in formats)
    url = absolute(path)
    try:
        attributes = own_attributes(Folder.at(url))
        if attributes is None or attributes.get("complete") is not True:
            raise InputError(f"{path} {_why_unusable(url, attributes is not None, wanted)}")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error}") from error
    if attributes["format"] not in formats:
        raise InputError(f"{path} is {_KINDS[attributes['format']]}, not {wanted}")
    if (version := attributes.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {version!r}, but this release reads up to "
            f"{FORMAT_VERSION}; upgrade scalable-pot"
        )
    return attributes


def own_attributes(store: Folder) -> dict[str, Any] | None:
    """The root attributes, if this package wrote the store."""
    attributes = (store.read(METADATA) or {}).get("attributes")
    if isinstance(attributes, dict) and str(attributes.get("format")) in _KINDS:
        return attributes
    return None


def build_of(attributes: Mapping[str, Any]) -> object:
    """What tells a store from any other at its place. Those of version 0.1 have no `build`."""
    return attributes.get("build") or attributes.get("identity")


@contextmanager
def unchanged(url: str, build: object) -> Iterator[None]:
    """Vouch that what the block reads belongs to this build.

    One look afterwards is enough, since a store's root metadata goes first and comes last.
    """
    try:
        yield
    except InputError:
        _check_build(url, build)  # an overwrite looks like damage
        raise
    _check_build(url, build)


def _check_build(url: str, build: object) -> None:
    attributes = own_attributes(Folder.at(url))
    if attributes is None:
        raise InputError(f"{url} has been deleted, damaged or overwritten since it was opened")
    if build_of(attributes) != build:
        raise InputError(f"{url} has been overwritten since; open it again")


def _why_unusable(url: str, is_ours: bool, wanted: str) -> str:
    if is_ours or Folder.at(url + UNFINISHED).names():
        return "is unfinished; if its run has stopped, run the same command again to resume it"
    if Folder.at(url).names() or Folder.at(url).is_file():
        return f"is not {wanted} of scalable-pot, or its {METADATA} is damaged"
    return "does not exist"


def seal(store: Folder, attributes: dict[str, Any]) -> None:
    """Mark a store as complete, and list its nodes to tell them from what a user adds later."""
    metadata = store.read(METADATA)
    if metadata is None:
        raise FileNotFoundError(f"{store.url} has disappeared")
    files = store.files()
    store.delete([name for name in files if name.endswith(".partial")])  # from killed writers
    nodes = [name.rpartition("/")[0] for name in files if f"/{name}".endswith(f"/{METADATA}")]
    marks = {"nodes": nodes, "build": uuid.uuid4().hex, "complete": True}
    attributes = {**metadata.get("attributes", {}), **attributes, **marks}
    store.write(METADATA, {**metadata, "attributes": attributes})


def files_to_replace(old: Folder, nodes: Collection[str], new: Folder) -> list[str]:
    """The files of our `nodes` in `old`. Any other must be out of the way of `new`."""
    files = set(old.files())
    ours = {name for name in files if _node_of(name) in nodes}
    if files - ours and (clashes := (files - ours).intersection(new.files())):
        raise InputError(
            f"{old.url}/{min(clashes)} is not from scalable-pot and is in the way of the new "
            "store; move it and run again"
        )
    return sorted(ours)


def _node_of(file: str) -> str | None:
    match = _FILE_OF_NODE.fullmatch(file)
    return None if match is None else match[1] or ""


def clear(store: Folder, files: list[str]) -> None:
    """Delete these files, the completion mark first. Safe to repeat."""
    store.delete([name for name in files if name == METADATA])
    store.delete(files)
    parents = {name[: slash.start()] for name in files for slash in re.finditer("/", name)}
    for parent in sorted(parents, reverse=True):
        (store / parent).delete_if_empty()


def move_store(source: Folder, target: Folder) -> None:
    """Move a store, its completion mark last. Safe to repeat."""
    if source.is_local and not os.path.exists(target.path):
        with suppress(OSError):
            return os.rename(source.path, target.path)
    if source.is_local:  # whole arrays, where nothing is in their way
        for name in set(source.names()) - {METADATA, *target.names()}:
            with suppress(OSError):
                os.rename((source / name).path, (target / name).path)
    files = source.files()
    source.move([name for name in files if name != METADATA], target)
    source.move([name for name in files if name == METADATA], target)
    return None
