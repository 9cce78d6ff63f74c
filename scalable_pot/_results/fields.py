"""The small values of a result, by path: arrays, sparse arrays and JSON values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse

from scalable_pot._errors import InputError

Fields = Mapping[str, Any]

_CSR_PARTS = "data", "indices", "indptr", "shape"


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
