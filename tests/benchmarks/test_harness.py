import json
import os
import time

import numpy as np
import pytest

from benchmarks import harness


def test_a_rerun_replaces_its_own_tables_and_keeps_the_others(tmp_path):
    first = harness.Report("speed", tmp_path)
    first.add("Kept", {"rows": 1_000_000, "seconds": np.float32(0.5)})
    first.add("Redone", {"seconds": 1.0})
    harness.Report("speed", tmp_path).add("Redone", {"seconds": 2.0})
    tables = json.loads((tmp_path / "speed.json").read_text())["tables"]
    assert tables["Redone"]["rows"] == [{"seconds": 2.0}]
    assert "| 1,000,000 | 0.5 |" in (tmp_path / "speed.md").read_text()


def test_a_clean_process_does_not_inherit_thread_caps(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "77")
    assert harness.isolated(os.getenv, "OMP_NUM_THREADS", cores=1) == "1"
    assert os.environ["OMP_NUM_THREADS"] == "77"


@pytest.mark.parametrize(
    ("call", "limits", "reason"),
    [
        ((time.sleep, 60), {"seconds": 0.1}, "over 0.1 s"),
        ((time.sleep, 60), {"memory": 1e6}, "over 0.001 GB"),
        ((int, "x"), {}, "ValueError"),
        ((os._exit, 3), {}, "status 3"),
    ],
)
def test_a_process_that_gives_out_says_why(call, limits, reason):
    with pytest.raises(harness.GaveOut, match=reason):
        harness.isolated(*call, **limits)


def test_peak_memory_sees_an_array_that_is_gone():
    with harness.peak_memory() as idle:
        pass
    with harness.peak_memory() as busy:
        np.ones(25_000_000)
    assert busy.largest - idle.largest == pytest.approx(0.2, abs=0.05)
