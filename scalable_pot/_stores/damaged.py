"""Recognises a store of ours by its contents, where a crash has emptied the root's metadata."""

import os
import re

import google_crc32c

from scalable_pot._stores.folder import Folder
from scalable_pot._stores.output import METADATA

_COST_CHUNK = re.compile(r"c/\d+/0")
_CHECKSUM_BYTES = 4


def own_nodes(store: Folder) -> list[str]:
    """The groups and arrays that this package wrote. None of them, if the store is not ours."""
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
    data = store.system.cat_file(f"{store.path}/{min(chunks)}")
    checksum = int.from_bytes(data[-_CHECKSUM_BYTES:], "little")
    return len(data) > _CHECKSUM_BYTES and google_crc32c.value(data[:-_CHECKSUM_BYTES]) == checksum
