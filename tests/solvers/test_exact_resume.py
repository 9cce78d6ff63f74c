import dask.config
import numpy as np
import pytest

from benchmarks import awkward
from scalable_pot import solve_pu
from scalable_pot._solvers.exact import level, state

DRAW = awkward.SYNTHETIC["tight clusters"](4_000, 60)


class InterruptError(Exception):
    pass


def run(out=None):
    with dask.config.set({"scalable-pot.block-rows": 1_000}):
        return solve_pu(DRAW.unlabeled, DRAW.positives, DRAW.prior, out=out)


def test_a_rerun_after_any_step_repeats_no_scan_and_keeps_one_listing(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "CORE_ARCS", 200)
    expected = run()
    scans = [step["scanned"] for step in expected._summary.history if step["rows"] == 4_000]
    assert sum(scans) > 1, "nothing was scanned again"

    scanned, reached, step = [], set(), state.step

    def counting(function):
        def counted(*arguments):
            listing = function(*arguments)
            if len(listing.size) == 1_000:
                scanned.append((listing.first_row, arguments[-1].name))
            return listing

        return counted

    def interrupted_once(level, before, *rest):
        after = step(level, before, *rest)
        if not level.is_sample and after.steps not in reached:
            reached.add(after.steps)
            assert len([*tmp_path.rglob("scan-*")]) == 1
            raise InterruptError
        return after

    for name in ("first_listing", "next_listing"):
        monkeypatch.setattr(level, name, counting(getattr(level, name)))
    monkeypatch.setattr(state, "step", interrupted_once)
    for _ in scans:
        with pytest.raises(InterruptError):
            run(tmp_path / "run.zarr")
    result = run(tmp_path / "run.zarr")
    assert len(scanned) == len(set(scanned)) > 4
    np.testing.assert_array_equal(result.scores, expected.scores)
    assert result.cost == expected.cost
