import dask.config
import numpy as np
import pytest

from benchmarks import awkward
from scalable_pot import solve_pu

DRAWS = {
    "samples": (awkward.gaussian(2, 0.3, 4_000, 60), 1_200),
    "short list": (awkward.SYNTHETIC["tight clusters"](4_000, 60), 30),
    "coarse": (awkward.gaussian(3, 0.5, 2_000, 400), 1_000),
    "adjusted prices": (awkward.gaussian(8, 0.5, 12_000, 2_100), 6_000),
}


@pytest.mark.parametrize("path", DRAWS)
def test_a_rerun_after_any_step_repeats_no_work_and_keeps_few_listings(path, script, tmp_path):
    draw, count = DRAWS[path]

    def run(out=None):
        with dask.config.set({"scalable-pot.block-rows": 1_000}):
            return solve_pu(draw.unlabeled, draw.positives, count=count, out=out)

    def count_listings():
        listings.append(len([*tmp_path.rglob("scan-*")]))

    expected, listings = run(), []
    stages = [stage for stage in script.stages if stage in ("Solving", "Scanning", "Scoring")]
    for place in np.unique(np.linspace(0, len(stages) - 1, 5).astype(int)):
        stage = stages[place]
        out = tmp_path / f"{place}.zarr"
        script.clear()
        script.fail(at=stage, skip=stages[:place].count(stage))
        script.call(count_listings)
        with pytest.raises(KeyboardInterrupt):
            run(out)
        result = run(out)
        assert not script.repeated
        np.testing.assert_array_equal(result.scores, expected.scores)
        assert result.cost == expected.cost
    assert max(listings) <= 2
