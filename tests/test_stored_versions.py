"""Stores that an earlier release wrote must keep opening. Never regenerate the fixtures.

Those of version 0.1 solve UNLABELED against POSITIVES at prior 0.5. The first of every two rows is
positive. `fixtures/v2_stores.py` describes those of version 0.2.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from scalable_pot import open_result, solve_pu, write_report
from tests.fixtures import v2_stores
from tests.fixtures.v1_program import command

GRID = np.array([(x, y) for x in range(4) for y in range(3)], float)
POSITIVES = GRID
UNLABELED = np.stack([GRID + np.array([0.1, 0]), 5 * GRID + 30], axis=1).reshape(-1, 2)
NEW_ROWS = np.array([[1.1, 1.0], [40.0, 35.0]])


@pytest.fixture
def opened(tmp_path):
    def unpack(name):
        shutil.unpack_archive(Path(__file__).parent / "fixtures" / f"v1-{name}.tar.gz", tmp_path)
        return open_result(tmp_path / "run.zarr")

    return unpack


@pytest.mark.parametrize("name", ["refined", "costs", "minibatch", "sliced", "gromov"])
def test_labels_plan_and_predictions(opened, name):
    result = opened(name)
    assert np.asarray(result.labels).tolist() == [1, 0] * 12
    plan = result.plan().toarray()
    assert_allclose(plan.sum(axis=1), [1 / 24, 0] * 12, atol=1e-12)
    assert_allclose(plan.sum(axis=0), 1 / 24)
    new_rows = cdist(NEW_ROWS, POSITIVES) if name == "costs" else NEW_ROWS
    assert result.predict(new_rows).tolist() == [1, 0]


def test_a_refined_store_keeps_its_transport_ids_and_report(opened):
    result = opened("refined")
    assert_allclose(result.plan().toarray()[::2], np.eye(12) / 24, atol=1e-12)
    assert (result.cost, result.lower_bound) == pytest.approx((0.05, 0.05))
    assert np.asarray(result.ids).tolist() == [f"r{row}" for row in range(24)]
    swapped = pd.DataFrame({"y": NEW_ROWS[:, 1], "x": NEW_ROWS[:, 0]})
    assert result.transport.predict(swapped).tolist() == [1, 0]
    assert "12 of 24 rows" in result._repr_html_()


@pytest.fixture
def second_release(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parent / "fixtures" / "v2-stores.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("second_release")
@pytest.mark.parametrize("name", v2_stores.RUNS)
def test_a_result_of_the_second_release_opens_and_scores_as_it_did(name):
    result, rows = open_result(f"{name}.zarr"), v2_stores.RUNS[name][0]
    decisions = result.decision_function(rows[v2_stores.NEW])
    assert_allclose(decisions, np.load("decisions.npz")[name], rtol=1e-4, atol=1e-4)
    frame = result.to_frame().compute()
    assert frame.label.sum() == (5 if name == "short" else 80)
    assert v2_stores.IS_POSITIVE[:240][frame.label == 1].mean() > 0.85
    assert 0.5 < result.coverage <= 1
    assert result.quality is None or result.quality.caveat is None
    write_report(result, "report.html", rows=True)


@pytest.mark.usefixtures("second_release")
def test_the_command_takes_stores_of_the_second_release():
    command("export prediction.zarr then.csv --with probability")
    command("predict table.zarr new.csv --out now.zarr --export now.csv --with probability")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), pd.read_csv("then.csv"), atol=1e-4)
    command("export table.zarr best.csv --top 10 --with match")
    assert len(pd.read_csv("best.csv")) == 10


@pytest.mark.usefixtures("second_release")
@pytest.mark.parametrize("name", ["sparse", "trees", "short"])
def test_a_repeated_call_opens_the_store_of_the_second_release(name):
    rows, settings = v2_stores.RUNS[name]
    inputs = rows[v2_stores.UNLABELED], rows[v2_stores.KNOWN]
    result = solve_pu(*inputs, **{"prior": 1 / 3, **settings}, out=f"{name}.zarr")
    assert result._summary.version == "0.2.1"
