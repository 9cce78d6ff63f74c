import dask.array as da
import dask.config
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from scalable_pot import InputError, Sliced, solve_pu, solve_pu_from_costs

pytestmark = pytest.mark.usefixtures("small_blocks")
SMALL = Sliced(directions=20, bins=16)


def points(n=500, m=200):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, 2)), rng.normal(size=(m, 2))


def test_neither_directions_nor_rank_scaling_take_more_passes():
    (unlabeled, positives), reads = points(n=40_000), []

    def read(block):
        reads[-1] += len(block)
        return block

    rows = da.from_array(unlabeled, chunks=(4096, 2)).map_blocks(read, meta=np.empty((0, 0)))
    for directions, scale in (1, None), (100, "rank"):
        reads.append(0)
        with dask.config.set({"num_workers": 1, "scalable-pot.block-rows": 4096}):
            method = Sliced(directions=directions, bins=8)
            solve_pu(rows, positives, 0.3, method=method, scale=scale)
    assert reads == [4 * 40_000, 4 * 40_000]


def test_it_warns_of_its_weakness(caplog):
    solve_pu(*points(20, 5), 0.3, method=SMALL)
    assert "interleaved clusters" in caplog.text
    assert "tree-sliced" in caplog.text


def test_it_refuses_stored_costs():
    with pytest.raises(InputError, match="sliced"):
        solve_pu_from_costs(cdist(*points(20, 5)), 0.3, method="sliced")


def test_a_huge_constant_column_does_not_worsen_the_plan():
    plain, huge = (
        solve_pu(*(np.c_[x, np.full(len(x), value)] for x in points()), 0.3, method="sliced")
        for value in (0.0, -3e40)
    )
    assert huge.cost == pytest.approx(plain.cost, rel=1e-9)
