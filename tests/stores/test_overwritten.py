"""Whatever was opened before an overwrite gives its old values or an error."""

import shutil

import numpy as np
import pandas as pd
import pytest

from scalable_pot import Columns, InputError, cost_matrix, open_result, solve_pu

ROWS = pd.DataFrame({"id": list("abcdefghij"), "x": np.arange(10.0)})
KNOWN = pd.DataFrame({"x": [0.0, 1.0]})
COLUMNS = Columns(id_column="id")


@pytest.mark.parametrize("prior", [0.2, 0.5], ids=["the same run", "another run"])
def test_a_result(tmp_path, prior):
    out = tmp_path / "run.zarr"
    result, unread = solve_pu(ROWS, KNOWN, 0.2, columns=COLUMNS, out=out), open_result(out)
    lazy = result.labels, result.scores, result.mass
    solve_pu(ROWS, KNOWN, 0.2, columns=COLUMNS, out=out)  # only opens it
    assert np.asarray(result.labels).sum() == 2

    again = solve_pu(ROWS, KNOWN, prior, columns=COLUMNS, out=out, overwrite=True)
    for read in *(array.compute for array in lazy), lambda: unread.labels, unread.plan:
        with pytest.raises(InputError, match="overwritten since"):
            read()
    assert np.asarray(again.labels).sum() == 10 * prior


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_costs(tmp_path, metric):
    out = tmp_path / "costs.zarr"
    lazy = cost_matrix(ROWS, KNOWN, columns=COLUMNS, out=out)
    cost_matrix(ROWS, KNOWN, columns=COLUMNS, metric=metric, out=out, overwrite=True)
    with pytest.raises(InputError, match="overwritten since"):
        lazy.compute()


def test_a_store_that_was_deleted_and_made_again(tmp_path):
    out = tmp_path / "run.zarr"
    labels = solve_pu(ROWS, KNOWN, 0.2, columns=COLUMNS, out=out).labels
    shutil.rmtree(out)
    with pytest.raises(InputError, match="deleted"):
        labels.compute()
    solve_pu(ROWS, KNOWN, 0.5, columns=COLUMNS, out=out)
    with pytest.raises(InputError, match="overwritten since"):
        labels.compute()
