"""How kernels are compiled: serial, free of the GIL, and cached where a folder is writable."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.extending import is_jitted, overload, register_jitable

P = ParamSpec("P")
R = TypeVar("R")

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (scalable_pot\.[\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
_REORDER = {"reassoc", "contract", "nsz", "nnan"}
_STEP = {"_nrt": False, "error_model": "numpy", "forceinline": True}


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile with strict floating-point arithmetic."""
    return _compile(function)


def bare_kernel(function: Callable[P, R]) -> Callable[P, R]:
    """A `kernel` that allocates nothing and returns no array, so it counts no references."""
    return _compile(function, _nrt=False)


def step(function: Callable[P, R]) -> Callable[P, R]:
    """A part of a bare kernel, which only kernels call."""
    return cast(Callable[P, R], register_jitable(**_STEP)(function))


def vector_step(function: Callable[P, R]) -> Callable[P, R]:
    """A `step` with leave to reorder sums and to assume no NaN, which lets loops vectorise."""
    jit = register_jitable(**_STEP, fastmath=_REORDER)
    return cast(Callable[P, R], jit(function))


def by_class(function: Callable[P, R]) -> Callable[P, R]:
    """A `step` that calls the method of this name of its first argument, a named tuple.

    The method is chosen while compiling, so a kernel is compiled for each class that it meets.
    """

    @wraps(function)
    def method(instance: Any, *_: Any) -> Any:
        return getattr(instance.instance_class, function.__name__)

    overload(function, jit_options=_STEP | {"fastmath": {"contract"}}, strict=False)(method)
    return function


def _compile(function: Callable[P, R], **options: Any) -> Callable[P, R]:
    compiled: Any = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(
        function
    )
    if is_jitted(compiled):
        # No folder is writable in many containers, and a zipped package has no files to read.
        with suppress(RuntimeError, OSError):
            compiled._cache = _Cache(function)
    return cast(Callable[P, R], compiled)


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba watches a kernel's own file only, though what it inlines may come from others."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = _source_digest(Path(function.__code__.co_filename))
        # In the name, since Numba unpickles an index before it looks at the stamp.
        name = f"{self._impl.filename_base}.{stamp}"
        self._cache_file = IndexDataCacheFile(self.cache_path, name, stamp)


@cache
def _source_digest(path: Path) -> str:
    """Of a file, and of every file of the package that it imports, however indirectly."""
    files = [path]
    for file in files:
        files += [other for other in _imports(file) if other not in files]
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]


@cache
def _imports(path: Path) -> list[Path]:
    candidates = []
    for module, names in _IMPORT.findall(path.read_text("utf-8")):
        place = _ROOT.joinpath(*module.split("."))
        submodules = (place / f"{name}.py" for name in re.findall(r"\w+", names))
        candidates += [place.with_suffix(".py"), place / "__init__.py", *submodules]
    return [file for file in dict.fromkeys(candidates) if file.is_file()]
