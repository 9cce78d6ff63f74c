"""What a run makes of a store or a workspace that is already at its output."""

import json

import numpy as np
import pandas as pd
import pytest
import zarr

from scalable_pot import Columns, InputError, cost_matrix, solve_pu
from scalable_pot._stores.folder import Folder
from scalable_pot._stores.identity import differences
from scalable_pot._stores.overlap import Sources
from scalable_pot._stores.workspace import MARKER, Workspace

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


@pytest.mark.parametrize(
    ("today", "values", "expected"),
    [
        ({"count": None, "columns": ["a"]}, {"model/names": ["a"]}, []),
        ({"columns": ["a"], "positive_ids": "1f"}, {}, []),
        ({"columns": ["b"]}, {"model/names": ["a"]}, ["columns was ['a'] and is now ['b']"]),
        ({"columns": ["b"]}, {"model/names": None}, ["columns was None and is now ['b']"]),
        ({"count": 5}, {}, ["count was None and is now 5"]),
    ],
)
def test_an_identity_from_before_a_key_existed(today, values, expected):
    assert differences({"seed": 0}, {"seed": 0, **today}, values) == expected


def test_an_unfinished_run_of_another_version_starts_again(tmp_path, monkeypatch, caplog):
    def begin():
        workspace = Workspace(str(tmp_path / "run.zarr"), overwrite=False, sources=Sources())
        workspace.open()
        workspace.begin({"seed": 0})
        found = workspace.checkpoints.files() + workspace.scratch.files()
        for folder in workspace.checkpoints, workspace.scratch:
            folder.write("work", {})
        workspace.close(resumable=True)
        return found

    assert (begin(), begin()) == ([], ["work", "work"])
    assert not caplog.text
    monkeypatch.setattr("scalable_pot._stores.workspace.__version__", "99")
    assert (begin(), begin()) == ([], ["work", "work"])
    assert caplog.text.count("Starting again") == 1


def test_another_unfinished_run_of_version_0_1_is_still_guarded(tmp_path):
    for name, value in (MARKER, {}), ("identity.json", {"prior": 0.9}):
        Folder.at(f"{tmp_path}/run.zarr.unfinished").write(name, value)
    with pytest.raises(InputError, match=r"an unfinished run.*prior was 0\.9"):
        RUNS["result"](out=tmp_path / "run.zarr")
    record = (tmp_path / "run.zarr.unfinished/identity.json").read_text()
    assert json.loads(record) == {"prior": 0.9}
