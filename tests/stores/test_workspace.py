"""What a run makes of a store or a workspace that is already at its output."""

import numpy as np
import pandas as pd
import pytest
import zarr

from scalable_pot import Columns, InputError, cost_matrix, solve_pu
from scalable_pot._stores.folder import Folder
from scalable_pot._stores.workspace import Workspace

ROWS = pd.DataFrame({"id": list("abcdefghij"), "x": np.arange(10.0)})
KNOWN = pd.DataFrame({"x": [0.0, 1.0]})
RUNS = {
    "result": lambda **to: solve_pu(ROWS, KNOWN, 0.2, columns=Columns(id_column="id"), **to).labels,
    "costs": lambda **to: cost_matrix(ROWS, KNOWN, columns=Columns(id_column="id"), **to),
}


@pytest.mark.parametrize("left", ["", '{"attributes": {"form'])
@pytest.mark.parametrize("kind", RUNS)
def test_overwrite_replaces_our_store_though_its_metadata_is_lost(tmp_path, kind, left):
    out = tmp_path / "run.zarr"
    expected = np.asarray(RUNS[kind](out=out))
    zarr.create_array(out / "mine", data=np.ones(3))
    (out / "zarr.json").write_text(left)
    with pytest.raises(InputError, match=r"damaged.*--overwrite"):
        RUNS[kind](out=out)
    assert np.array_equal(np.asarray(RUNS[kind](out=out, overwrite=True)), expected)
    assert zarr.open_array(out / "mine")[:].sum() == 3


@pytest.mark.parametrize("names", [[""], ["labels", "scores"]])
def test_another_s_store_without_metadata_is_never_replaced(tmp_path, names):
    for name in names:
        zarr.create_array(tmp_path / name, data=np.ones((4, 2)), chunks=(2, 2), compressors=None)
    (tmp_path / "zarr.json").write_text("")
    with pytest.raises(InputError, match="never replaced"):
        RUNS["result"](out=tmp_path, overwrite=True)


def test_an_unfinished_run_of_another_version_starts_again(tmp_path, caplog):
    def begin():
        workspace = Workspace(str(tmp_path / "run.zarr"), overwrite=False)
        workspace.open()
        workspace.begin({"seed": 0})
        found = workspace.checkpoints.files() + workspace.scratch.files()
        for folder in workspace.checkpoints, workspace.scratch:
            folder.write("work", {})
        workspace.close(resumable=True)
        return found

    assert (begin(), begin()) == ([], ["work", "work"])
    assert not caplog.text
    older = {"version": "0.0.1", "identity": {"seed": 0}}
    Folder.at(f"{tmp_path}/run.zarr.unfinished").write("identity.json", older)
    assert (begin(), begin()) == ([], ["work", "work"])
    assert caplog.text.count("Starting again") == 1
