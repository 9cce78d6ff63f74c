"""A program written for version 0.1 keeps working, and the stores that it wrote then open."""

import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from scalable_pot import (
    InputError,
    open_result,
    solve_pu,
    solve_pu_from_costs,
    write_report,
)
from tests.fixtures import v1_program as program
from tests.fixtures.v1_program import KNOWN, ROWS, RUNS, TRUTH

COSTS = ["costs", "function-costs", "fitted-costs"]
RESULTS = [name for name in RUNS if name not in (*COSTS, "prediction")]
NEAR_AND_FAR = np.array([[0.8, 0.8], [9, 9]])


@pytest.fixture(scope="module", autouse=True)
def folder_of_the_first_release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    shutil.unpack_archive(Path(__file__).parent / "fixtures" / "v1-program.tar.xz", folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        program.write_inputs()
        yield


def test_functions(client):
    program.use_the_functions(client)


def test_estimator():
    program.use_the_estimator()


def test_commands(client):
    program.use_the_commands(client)


@pytest.mark.parametrize("name", RUNS)
def test_a_repeated_call_leaves_its_finished_store_alone(name):
    metadata = Path(f"{name}.zarr/zarr.json")
    before = metadata.read_bytes()
    with suppress(AssertionError):  # the command may ask for --overwrite
        RUNS[name](f"{name}.zarr")
    assert metadata.read_bytes() == before


@pytest.mark.parametrize("name", ["exact", "batches", "slices", "marked"])
def test_a_method_takes_its_old_options(name):
    RUNS[name](f"new-{name}.zarr")
    assert np.mean(np.asarray(open_result(f"new-{name}.zarr").labels) == TRUTH) > 0.95


def test_an_unfinished_run_asks_to_be_overwritten():
    with pytest.raises(InputError, match="--overwrite"):
        RUNS["arrays"]("unfinished.zarr")
    labels = solve_pu(ROWS, KNOWN, program.PRIOR, out="unfinished.zarr", overwrite=True).labels
    assert np.asarray(labels).tolist() == TRUTH.tolist()
    assert not Path("unfinished.zarr.unfinished").exists()


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_opens_whole(name):
    result = open_result(f"{name}.zarr")
    plan = result.plan()
    assert np.asarray(result.labels).sum() == round(264 * result.prior)
    assert plan.sum() == pytest.approx(result.prior)
    assert np.allclose(np.asarray(result.mass), plan.sum(axis=1) * 264, atol=0.02)
    write_report(result, f"{name}.html")
    if name != "gromov":  # which cannot tell two clouds of one shape apart
        assert np.asarray(result.labels).tolist() == TRUTH.tolist()
        new_rows = cdist(NEAR_AND_FAR, KNOWN) if name == "from-costs" else NEAR_AND_FAR
        assert result.predict(new_rows).tolist() == [1, 0]


@pytest.mark.parametrize("name", COSTS)
def test_costs_solve(name):
    # Five rows to each positive make the problem an assignment.
    costs = np.repeat(zarr.open_array(f"{name}.zarr")[:], 5, axis=1).astype(float)
    least = costs[linear_sum_assignment(costs)].sum() / 264
    assert solve_pu_from_costs(f"{name}.zarr", 200 / 264).cost == pytest.approx(least, rel=1e-5)


def test_stored_costs_keep_their_values():
    costs = RUNS["function-costs"]("function-costs.zarr")
    assert np.allclose(costs.compute(), cdist(ROWS, KNOWN, "sqeuclidean"))


@pytest.mark.parametrize("name", ["blocks", "prediction"])
def test_an_export_keeps_its_columns(name):
    program.command(f"export {name}.zarr {name}.csv")
    table = pd.read_csv(f"{name}.csv")
    assert list(table) == ["id", "label", "score"]
    assert (table.id[263], table.label.tolist()) == ("é263", TRUTH.tolist())
