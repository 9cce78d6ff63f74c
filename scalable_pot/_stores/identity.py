"""The identity of a run: fingerprints of its inputs, and its settings, as JSON."""

from collections.abc import Iterator, Mapping
from typing import Any

Identity = Mapping[str, Any]

_LONGEST_SHOWN = 30


def differences(old: Identity, new: Identity, values: Mapping[str, Any]) -> list[str]:
    """In words, how an earlier run differs from this one. `values` are those of its store.

    A setting that the earlier version did not have counts as None. Version 0.1 left the names of
    the columns out of the identity, but a result recorded them for `predict`.
    """
    if "columns" not in old and "columns" in new:
        old = {**old, "columns": values.get("model/names", new["columns"])}
    return list(_differences(old, new))


def _differences(old: Identity, new: Identity) -> Iterator[str]:
    for key in {**new, **old}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from (f"{key}.{difference}" for difference in _differences(before, after))
        elif before != after:
            is_short = max(len(repr(before)), len(repr(after))) <= _LONGEST_SHOWN
            yield f"{key} was {before!r} and is now {after!r}" if is_short else f"{key} changed"
