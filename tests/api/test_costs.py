import shutil
from pathlib import Path

import dask.array as da
import dask.config
import numpy as np
import pytest
import scipy.sparse
import zarr
from scipy.spatial.distance import cdist

from scalable_pot import InputError, cost_matrix, open_result, solve_pu, solve_pu_from_costs
from tests.oracles import assert_feasible, lp_cost, pu_weights

pytestmark = pytest.mark.usefixtures("small_blocks")

RNG = np.random.default_rng(0)
UNLABELED, POSITIVES = RNG.normal(size=(200, 3)), RNG.normal(1, size=(9, 3))
COSTS = cdist(UNLABELED, POSITIVES) - 2  # of both signs
VERSION_1 = Path(__file__).parents[1] / "fixtures" / "costs-v1.zarr"


def test_stored_costs_give_the_answer_of_the_features(tmp_path, client):
    cost_matrix(UNLABELED, POSITIVES, out=tmp_path / "costs", dtype="float64")
    solve_pu_from_costs(tmp_path / "costs", 0.3, out=tmp_path / "run", client=client)
    stored, direct = open_result(tmp_path / "run"), solve_pu(UNLABELED, POSITIVES, 0.3)
    assert stored.cost == pytest.approx(direct.cost, rel=1e-6)
    np.testing.assert_array_equal(stored.labels, direct.labels)
    far_and_near = np.repeat([[50.0], [0.0]], 9, axis=1)
    assert stored.predict(far_and_near).tolist() == [0, 1]


@pytest.mark.parametrize("kind", ["numpy", "integers", "dask", "zarr 2", "zarr 3"])
def test_any_matrix_of_the_users_is_solved_as_the_lp_solves_it(kind, tmp_path):
    costs = source = np.round(9 * COSTS).astype(np.int8) if kind == "integers" else COSTS.copy()
    costs[:50] = 0  # Zarr does not store such chunks
    if kind == "dask":
        source = da.from_array(costs, (33, 4))
    elif kind.startswith("zarr"):
        source = zarr.create_array(
            tmp_path, data=costs, chunks=(50, 4), fill_value=0, zarr_format=int(kind[-1])
        )
    with dask.config.set({"scalable-pot.allow-absent-chunks": True}):
        result, weights = solve_pu_from_costs(source, 0.3, noise=0.1), pu_weights(200, 9, 0.3, 0.1)
    assert result.cost == pytest.approx(lp_cost(costs, *weights, 0.3), rel=1e-6)
    assert_feasible(result.plan(), *weights, 0.3)


def test_minibatch_from_a_store_is_feasible(tmp_path):
    costs = cost_matrix(UNLABELED, POSITIVES, out=tmp_path / "costs", dtype="float64")
    result, weights = solve_pu_from_costs(costs, 0.3, method="minibatch"), pu_weights(200, 9, 0.3)
    assert_feasible(result.plan(), *weights, 0.3)
    assert result.cost == pytest.approx((result.plan() * (COSTS + 2)).sum())


def flip_a_bit(chunk):
    data = bytearray(chunk.read_bytes())
    data[8] ^= 1
    chunk.write_bytes(data)


@pytest.mark.parametrize("damage", [Path.unlink, lambda chunk: chunk.write_bytes(b""), flip_a_bit])
def test_a_damaged_store_is_never_solved_from(damage, tmp_path):
    out = tmp_path / "costs"
    lazy = cost_matrix(UNLABELED, POSITIVES, out=out)
    damage(out / "c/2/0")
    for source in out, zarr.open_array(out), lazy, 2 * lazy:
        with pytest.raises(InputError, match="is damaged"):
            solve_pu_from_costs(source, 0.3)


def test_a_version_1_store_still_opens():
    """It holds the distances from 0, 10, 1, 11, 3 and 12, with ids a to f, to 0 and 2."""
    result = solve_pu_from_costs(VERSION_1, 0.5)
    assert result.labels.tolist() == [1, 0, 1, 0, 1, 0]
    assert result.cost == pytest.approx(2 / 6)
    assert "".join(result.ids) == "abcdef"


def test_a_later_format_is_refused(tmp_path):
    later = shutil.copytree(VERSION_1, tmp_path / "later")
    zarr.open_array(later).attrs["format_version"] = 2
    with pytest.raises(InputError, match="upgrade"):
        solve_pu_from_costs(later, 0.5)


@pytest.mark.parametrize(
    ("costs", "method", "message"),
    [
        ([[0, 1], [-np.inf, 2]], "exact", "-inf at row 1, column 0"),
        ([[0, 1], [np.inf, 2]], "minibatch", "inf at row 1, column 0"),
        ([1.0, 2.0], "exact", "two dimensions"),
        (scipy.sparse.eye_array(3), "minibatch", "needs the exact method"),
        (COSTS, "sliced", "needs features"),
    ],
)
def test_bad_input(costs, method, message):
    with pytest.raises(InputError, match=message):
        solve_pu_from_costs(costs, 0.5, method=method)
