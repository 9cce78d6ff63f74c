"""Finished stores: how to recognise one, and how a new one takes its place."""

import os
import re
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import google_crc32c

from scalable_pot._errors import InputError, causes_redacted
from scalable_pot._stores.folder import DRAFT, Folder
from scalable_pot._stores.locations import absolute, outages_as_os_errors

FORMAT_VERSION = 1
METADATA = "zarr.json"
UNFINISHED = ".unfinished"  # ends the name of the folder, beside the output, where a run works
CHECKSUM_BYTES = 4  # at the end of each chunk

_KINDS = {
    "scalable_pot.result": "a result",
    "scalable_pot.costs": "a cost store",
    "scalable_pot.prediction": "a prediction",
}
_FILE_OF_NODE = re.compile(r"(?:(.*)/)?(?:zarr\.json|c(?:[/.]\d+)*)")
_COST_CHUNK = re.compile(r"c/\d+/0")


@causes_redacted()
def read_attributes(path: str | os.PathLike[str], format: str | tuple[str, ...]) -> dict[str, Any]:
    """The root attributes of a finished store that has this format, or one of these."""
    formats = (format,) if isinstance(format, str) else format
    wanted = " or ".join(_KINDS[name] for name in formats)
    url = absolute(path)
    try:
        with outages_as_os_errors():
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


def nodes_of_damaged(store: Folder) -> list[str]:
    """Our groups and arrays, told by their contents, where a crash has emptied the root's metadata.

    None of them, if the store is not ours.
    """
    if METADATA not in store.names() or store.read(METADATA) is not None:
        return []
    nodes = [os.path.dirname(name) for name in store.files() if name.endswith(f"/{METADATA}")]
    arrays = [node for node in nodes if _is_own_array(store / node)]
    if not ({"labels", "scores"} <= set(arrays) or _holds_costs(store)):
        return []
    return ["", *(node for node in nodes if any(f"{a}/".startswith(f"{node}/") for a in arrays))]


def _is_own_array(node: Folder) -> bool:
    codecs = (node.read(METADATA) or {}).get("codecs", [])
    return [codec["name"] for codec in codecs[1:]] == ["blosc", "crc32c"]


def _holds_costs(store: Folder) -> bool:
    """Chunks of whole rows, all of one size, that end in their checksum."""
    chunks = {name: size for name, size in store.sizes().items() if name.startswith("c/")}
    if len(set(chunks.values())) != 1 or not all(map(_COST_CHUNK.fullmatch, chunks)):
        return False
    data = store.read_bytes(min(chunks))
    checksum = int.from_bytes(data[-CHECKSUM_BYTES:], "little")
    return len(data) > CHECKSUM_BYTES and google_crc32c.value(data[:-CHECKSUM_BYTES]) == checksum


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
    store.delete([name for name in files if name.endswith(DRAFT)])  # from killed writers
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
    """Put a store in place, its completion mark last. Safe to repeat."""
    if source.is_local and not os.path.exists(target.path):
        with suppress(OSError):
            return os.rename(source.path, target.path)
    if source.is_local:  # whole arrays, where nothing is in their way
        for name in set(source.names()) - {METADATA, *target.names()}:
            with suppress(OSError):
                os.rename((source / name).path, (target / name).path)
    files = source.files()
    source.transfer([name for name in files if name != METADATA], target)
    source.transfer([name for name in files if name == METADATA], target)
    return None
