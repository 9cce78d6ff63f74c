"""The identity of a run: fingerprints of its inputs, and its settings, as JSON."""

from collections.abc import Iterator, Mapping
from typing import Any

Identity = Mapping[str, Any]

_LONGEST_SHOWN = 30


def differences(old: Identity, new: Identity, values: Mapping[str, Any]) -> list[str]:
    """In words, how an earlier run differs from this one. `values` are those of its store.

    A setting that the earlier version did not have counts as None. Version 0.1 took two inputs that
    it left out of the identity: the names of the columns, which a result did record for `predict`,
    and the ids of the known positives, which it did not use.
    """
    unknown = {key: new[key] for key in ("columns", "positive_ids") if key in new}
    if "columns" in new and "model/names" in values:
        unknown["columns"] = values["model/names"]
    old = {**unknown, **old}
    return list(_differences(old, new))


def _differences(old: Identity, new: Identity) -> Iterator[str]:
    for key in {**new, **old}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from (f"{key}.{difference}" for difference in _differences(before, after))
        elif before != after:
            is_short = max(len(repr(before)), len(repr(after))) <= _LONGEST_SHOWN
            yield f"{key} was {before!r} and is now {after!r}" if is_short else f"{key} changed"
