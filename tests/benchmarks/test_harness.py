import os
import time

import pytest

from benchmarks import harness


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
