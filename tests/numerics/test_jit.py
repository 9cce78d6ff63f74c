import shutil
import subprocess
import sys
from pathlib import Path

from scalable_pot._numerics import jit

CALLER = """
from scalable_pot._numerics.jit import kernel
from scalable_pot.middle import inner

@kernel
def outer():
    return inner()

print(outer(), sum(outer.stats.cache_hits.values()))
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


def test_a_cached_kernel_follows_the_files_that_it_inlines_and_no_others(tmp_path):
    package = tmp_path / "scalable_pot"
    (package / "_numerics").mkdir(parents=True)
    shutil.copy(Path(jit.__file__), package / "_numerics")

    def value_and_cache_hits(**files):
        for name, source in files.items():
            (package / f"{name}.py").write_text(source)
        command = [sys.executable, "-B", "-c", "import scalable_pot.caller"]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    first = {"__init__": "", "caller": CALLER, "middle": MIDDLE, "constants": "VALUE = 1"}
    assert value_and_cache_hits(**first) == ["1", "0"]
    assert value_and_cache_hits(unrelated="VALUE = 3") == ["1", "1"]
    assert value_and_cache_hits(constants="VALUE = 2") == ["2", "0"]
