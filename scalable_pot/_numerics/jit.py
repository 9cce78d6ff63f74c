"""How kernels are compiled: serial, free of the GIL, and cached where a folder is writable.

This is the one module that uses private parts of Numba: its cache, its choice of processor, and
the option that turns reference counts off.
"""

import hashlib
import pickle
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba
from numba.core import codegen, config, serialize
from numba.core.caching import FunctionCache
from numba.extending import is_jitted, overload, register_jitable

P = ParamSpec("P")
R = TypeVar("R")

# Those that Numba compiles for and keys its cache by, which need not be this processor's.
CPU_FEATURES = (
    codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
)

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (scalable_pot\.[\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
_REORDER = {"reassoc", "contract", "nsz", "nnan"}
_STEP = {"_nrt": False, "error_model": "numpy", "forceinline": True}


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile with strict floating-point arithmetic, which rounds alike on every processor."""
    return _compile(function)


def bare_kernel(function: Callable[P, R]) -> Callable[P, R]:
    """A `kernel` that allocates nothing and returns no array, so it counts no references."""
    return _compile(function, _nrt=False)


def step(function: Callable[P, R]) -> Callable[P, R]:
    """A part of a bare kernel, which only kernels call."""
    return cast(Callable[P, R], register_jitable(**_STEP)(function))


def vector_step(function: Callable[P, R]) -> Callable[P, R]:
    """A `step` with leave to reorder sums and to assume no NaN, which lets loops vectorise.

    Its round-off then depends on the kind of processor.
    """
    jit = register_jitable(**_STEP, fastmath=_REORDER)
    return cast(Callable[P, R], jit(function))


def by_class(function: Callable[P, R]) -> Callable[P, R]:
    """A `step` that calls the method of this name of its first argument, a named tuple.

    The method is chosen while compiling, so a kernel is compiled for each class that it meets.
    """

    @wraps(function)
    def method(instance: Any, *_: Any) -> Any:
        return getattr(instance.instance_class, function.__name__)

    overload(function, jit_options=_STEP, strict=False)(method)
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
    """Numba's cache with files of our own. A failure to save costs only the next compilation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Numba watches a kernel's own file only, though what it inlines may come from others.
        sources = _source_digest(Path(function.__code__.co_filename))
        self._cache_file = _KernelFiles(Path(self.cache_path, self._impl.filename_base), sources)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


class _KernelFiles:
    """One file for each compilation of a kernel, named by all that it depends on.

    Numba's own files are numbered in an index without a lock, so two processes that save at once
    can leave it pointing at the wrong code. Here a file starts with a checksum of its name and its
    contents, and one that does not match is compiled again.
    """

    def __init__(self, stem: Path, sources: str) -> None:
        self._stem, self._sources = stem, sources

    def load(self, key: Any) -> Any:
        path = self._path(key)
        try:
            checksum, _, contents = path.read_bytes().partition(b"\n")
        except OSError:
            return None
        if checksum != _checksum(path, contents):
            return None
        saved_key, compiled = pickle.loads(contents)
        return compiled if saved_key == key else None  # two types may print alike

    def save(self, key: Any, compiled: Any) -> None:
        path, contents = self._path(key), serialize.dumps((key, compiled))
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        try:
            draft.write_bytes(_checksum(path, contents) + b"\n" + contents)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def _path(self, key: Any) -> Path:
        inputs = repr((key, self._sources, numba.__version__))
        return Path(f"{self._stem}.{hashlib.sha256(inputs.encode()).hexdigest()[:24]}.nbc")


def _checksum(path: Path, contents: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + contents).hexdigest().encode()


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
