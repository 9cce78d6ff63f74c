"""The contents of a result, in memory or in a store: per-row arrays, and small values by path."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import dask.array as da
import numpy as np
import scipy.sparse

from scalable_pot._errors import InputError
from scalable_pot._stores import result_store as store
from scalable_pot._stores.locations import absolute
from scalable_pot._stores.output import build_of, read_attributes, unchanged
from scalable_pot._types import Array

Fields = Mapping[str, Any]  # arrays, sparse arrays and JSON values

_CSR_PARTS = "data", "indices", "indptr", "shape"


class Contents(Protocol):
    def has(self, name: str) -> bool:
        """Whether there is a per-row array of this name."""

    def fields(self, prefix: str) -> dict[str, Any]:
        """The small values whose path starts with `prefix`, without it."""

    def per_row(self, name: str) -> Array | da.Array: ...

    def plan_entries(self, name: str) -> Array: ...


@dataclass(frozen=True)
class HeldContents:
    arrays: Mapping[str, Array]
    small: Fields

    def has(self, name: str) -> bool:
        return name in self.arrays

    def fields(self, prefix: str) -> dict[str, Any]:
        return within(prefix, self.small)

    def per_row(self, name: str) -> Array:
        return self.arrays[name]

    def plan_entries(self, name: str) -> Array:
        return self.arrays[f"plan/{name}"]


@dataclass(frozen=True)
class StoredContents:
    location: str
    attributes: Mapping[str, Any]

    @staticmethod
    def open(path: Any, format: str | tuple[str, ...] = store.FORMAT) -> "StoredContents":
        url = absolute(path)
        attributes = read_attributes(url, format)
        store.verify(url, attributes["stored_bytes"])
        return StoredContents(url, attributes)

    def has(self, name: str) -> bool:
        return name in self.attributes["stored_bytes"]

    def fields(self, prefix: str) -> dict[str, Any]:
        small = self.attributes.get("arrays", ())  # the first release's predictions have none
        names = [name for name in small if name.startswith(prefix)]
        arrays = {name: self._read(name) for name in names}
        return within(prefix, self.attributes["values"] | join_sparse(arrays))

    def per_row(self, name: str) -> da.Array:
        return store.RowValues.open(self.location, name, self.attributes).lazy()

    def plan_entries(self, name: str) -> Array:
        with self._unchanged():
            store.verify(self.location, self.attributes["stored_bytes"])
        padded = self._read(f"plan/{name}")
        return np.asarray(padded[padded >= 0])

    def _read(self, name: str) -> Array:
        with self._unchanged():
            return store.read_small(self.location, name)

    def _unchanged(self) -> AbstractContextManager[None]:
        return unchanged(self.location, build_of(self.attributes))


def under(prefix: str, fields: Fields) -> dict[str, Any]:
    """The same values, with `prefix` before their paths."""
    return {prefix + path: value for path, value in fields.items()}


def within(prefix: str, fields: Fields) -> dict[str, Any]:
    """The values whose path starts with `prefix`, without it."""
    return {
        path.removeprefix(prefix): value
        for path, value in fields.items()
        if path.startswith(prefix)
    }


def split_sparse(fields: Fields) -> dict[str, Any]:
    """Zarr has no sparse arrays, so each becomes the parts of its CSR form."""
    flat: dict[str, Any] = {}
    for path, value in fields.items():
        if scipy.sparse.issparse(value):
            flat |= {f"{path}/csr/{part}": np.asarray(getattr(value, part)) for part in _CSR_PARTS}
        else:
            flat[path] = value
    return flat


def join_sparse(fields: Fields) -> dict[str, Any]:
    """The inverse of `split_sparse`."""
    joined = dict(fields)
    for path in [path.removesuffix("/csr/shape") for path in fields if path.endswith("/csr/shape")]:
        *arrays, shape = (joined.pop(f"{path}/csr/{part}") for part in _CSR_PARTS)
        try:
            joined[path] = scipy.sparse.csr_array(tuple(arrays), shape=tuple(shape.tolist()))
            joined[path].check_format()  # kernels trust the indices
        except ValueError as error:
            raise InputError(f"the store is damaged: cannot read {path!r} ({error})") from error
    return joined
