import resource
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numba
import numpy as np
import pytest

from scalable_pot._numerics import jit

CALLER = """
from scalable_pot._numerics.jit import kernel
from scalable_pot.middle import inner

@kernel
def outer(x):
    return x * inner()

print(outer(1), outer(0.5), sum(outer.stats.cache_hits.values()))
"""
MIDDLE = """
from scalable_pot._numerics.jit import step
from scalable_pot.constants import (
    VALUE,
)

@step
def inner():
    return VALUE
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Writes files into a tiny package, and prints its kernel's two values and cache hits."""
    package = tmp_path / "scalable_pot"
    (package / "_numerics").mkdir(parents=True)
    shutil.copy(Path(jit.__file__), package / "_numerics")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))

    def run(before=None, **files):
        for name, source in files.items():
            (package / f"{name}.py").write_text(source)
        command = [sys.executable, "-B", "-c", "import scalable_pot.caller"]
        return subprocess.check_output(command, cwd=tmp_path, text=True, preexec_fn=before).strip()

    return partial(run, __init__="", caller=CALLER, middle=MIDDLE, constants="VALUE = 1")


def test_a_cached_kernel_follows_the_files_that_it_inlines_and_no_others(run):
    assert run() == "1 0.5 0"
    assert run(unrelated="VALUE = 3") == "1 0.5 2", "Numba's private cache classes have changed"
    assert run(constants="VALUE = 2") == "2 1.0 0"


def test_cached_files_that_are_swapped_or_cut_short_are_compiled_again(run, tmp_path):
    run()
    first, second = tmp_path.rglob("*.nbc")
    one, other = first.read_bytes(), second.read_bytes()
    first.write_bytes(other)
    second.write_bytes(one)
    assert run() == "1 0.5 0"
    first.write_bytes(first.read_bytes()[:-100])
    assert run() == "1 0.5 1"
    assert run() == "1 0.5 2"


def test_a_full_disk_costs_only_the_cache(run, tmp_path):
    assert run(partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100, 100))) == "1 0.5 0"
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_a_bare_kernel_counts_no_references():
    def allocate(n):
        return np.zeros(n)[0]

    with pytest.raises(numba.TypingError):  # or else Numba's `_nrt` option has changed
        jit.bare_kernel(allocate)(3)
