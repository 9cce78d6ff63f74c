"""Fitted models as plain arrays and JSON values by path, so that opening a store runs nothing."""

from collections.abc import Mapping
from typing import Any

from scalable_pot._errors import InputError
from scalable_pot._learning.embedding import DenseEmbedding, SparseEmbedding
from scalable_pot._learning.learners.boosting import Boosted
from scalable_pot._learning.learners.kernel import Ridge
from scalable_pot._learning.learners.linear import Linear
from scalable_pot._learning.learners.transport import Entropic, TreeSlices
from scalable_pot._solvers.tree_sliced import TreeScorer

# Stores hold these names, and those of the types' fields.
_KINDS: dict[str, Any] = {
    "sequence": tuple,
    "dense embedding": DenseEmbedding,
    "sparse embedding": SparseEmbedding,
    "boosted": Boosted,
    "linear": Linear,
    "ridge": Ridge,
    "entropic": Entropic,
    "tree slices": TreeSlices,
    "trees": TreeScorer,
}
_NAMES = {kind: name for name, kind in _KINDS.items()}


def flatten(values: Mapping[str, Any]) -> dict[str, Any]:
    """A value with parts becomes `name/kind`, and its parts under `name/`."""
    fields: dict[str, Any] = {}
    for name, value in values.items():
        if type(value) in _NAMES:
            parts = {"kind": _NAMES[type(value)], **flatten(_parts(value))}
            fields |= {f"{name}/{path}": part for path, part in parts.items()}
        else:
            fields[name] = value
    return fields


def unflatten(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `flatten`."""
    values, nested = {}, dict[str, dict[str, Any]]()
    for path, value in fields.items():
        name, _, rest = path.partition("/")
        if rest:
            nested.setdefault(name, {})[rest] = value
        else:
            values[name] = value
    return values | {name: _joined(**unflatten(parts)) for name, parts in nested.items()}


def _parts(value: Any) -> Mapping[str, Any]:
    names = getattr(value, "_fields", map(str, range(len(value))))
    return dict(zip(names, value, strict=True))


def _joined(kind: str, **parts: Any) -> Any:
    if kind == "sequence":
        return tuple(parts[str(index)] for index in range(len(parts)))
    if kind not in _KINDS:
        raise InputError(f"the stored model has a part of kind {kind!r}; upgrade scalable-pot")
    return _KINDS[kind](**parts)
