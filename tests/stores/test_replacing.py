"""No output lands on an input, nor where a rerun would read it as one."""

import os
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr

from scalable_pot import InputError, cost_matrix, open_result, solve_pu, solve_pu_from_costs
from scalable_pot._pipeline.predict import predict_to_store
from scalable_pot._results.export import check_export
from scalable_pot._stores.replacing import locations_of, write_page
from tests.results.test_export import export_store


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project/rows").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("HOME", os.getcwd())
    for name, values in ("rows/a", [0, 5]), ("elsewhere", [1, 7]), ("known", [0, 1]):
        pd.DataFrame({"x": values}).to_csv(f"{name}.csv", index=False)
    os.symlink("../elsewhere.csv", "rows/b.csv")
    os.symlink("rows", "alias")
    os.link("known.csv", "twin.csv")


@pytest.mark.parametrize(
    ("source", "destination"),
    [
        ("known.csv", "./rows/../known.csv"),
        ("known.csv", "file://{here}/known.csv"),
        ("known.csv", "twin.csv"),
        ("~/known.csv", "known.csv"),
        ("simplecache::file://{here}/known.csv", "known.csv"),
        ("rows/*.csv", "rows/a.csv"),
        ("rows/*.csv", "rows/b.csv"),
        ("rows/*.csv", "rows/new.csv"),
        ("rows/*.csv", "alias/new.csv"),
        ("alias/?.csv", "rows/c.csv"),
        ("rows/*.csv", "elsewhere.csv"),
        ("rows", "elsewhere.csv"),
        ("rows", "rows/deep/new.parquet"),
        ("rows/*", "rows/labels/"),
        ("rows/*.parquet", "rows/"),
        ("**/*.csv", "some/new/folder/labels.csv"),
        ("memory://bucket/*.csv", "memory://bucket/labels.csv"),
    ],
)
def test_an_export_onto_an_input_is_refused(source, destination):
    before = sorted(Path().rglob("*"))
    with pytest.raises(InputError, match="would write into the input"):
        check_export(
            destination.format(here=os.getcwd()), [source.format(here=os.getcwd())], overwrite=True
        )
    assert sorted(Path().rglob("*")) == before


@pytest.mark.parametrize(
    "destination", ["rows/labels.parquet", "rows/_labels.csv", "rows/", "rows.csv"]
)
def test_an_export_beside_the_inputs_is_written(destination):
    solve_pu("rows/*.csv", [[0], [1]], 0.5, out="run.zarr")
    assert export_store("run.zarr", destination) == 4
    assert solve_pu("rows/*.csv", [[0], [1]], 0.5).labels.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("source", ["rows", "rows/*", "rows/**"])
def test_a_store_among_the_inputs_is_not_read_as_one(source):
    for _ in range(2):
        labels = solve_pu(source, "known.csv", 0.5, out="rows/run.zarr").labels
        assert np.asarray(labels).tolist() == [1, 0, 1, 0]


def test_stores_spare_their_inputs_at_any_remove_and_after_a_move(monkeypatch):
    solve_pu("rows", "known.csv", 0.5, out="run.zarr")
    predict_to_store("run.zarr", "rows/a.csv", out="new.zarr")
    solve_pu_from_costs(cost_matrix("rows", "known.csv", out="c.zarr"), 0.5, out="costed.zarr")
    os.rename("../project", "../moved")
    monkeypatch.chdir("../moved")
    for store in "run.zarr", "new.zarr", "costed.zarr":
        with pytest.raises(InputError, match=r"known\.csv is no earlier export"):
            export_store(store, "known.csv")
    assert Path("known.csv").read_text() == "x\n0\n1\n"


@pytest.mark.parametrize("out", [None, "run.zarr"])
def test_overwriting_spares_a_known_input(out):
    Path("seen.csv").write_text("row,outcome\n1,no\n")
    weeks = [pd.DataFrame({"row": [1], "outcome": "yes"}), "seen.csv"]
    result = solve_pu("rows", "known.csv", 0.5, reviewed=weeks, out=out)
    for name in "known.csv", "twin.csv", "rows/a.csv", "seen.csv":
        with pytest.raises(InputError, match="would write into the input"):
            (open_result(out) if out else result).export(name, overwrite=True)


@pytest.mark.parametrize("name", ["mine.csv", "mine.jsonl", "mine.parquet", "mine.tsv.gz"])
def test_another_file_is_replaced_only_when_asked(name):
    result = solve_pu("rows", "known.csv", 0.5)
    Path(name).write_text("x\n0\n1\n")
    with pytest.raises(InputError, match=r"no earlier export.*--overwrite"):
        result.export(name)
    assert result.export(name, overwrite=True) == 4
    assert result.export(name, only_positives=True) == 2
    Path(name).write_text("")
    assert result.export(name) == 4


def test_a_page_replaces_only_an_earlier_one():
    def write(name, overwrite=False):
        write_page(name, b"<ours> new", mark=b"<ours>", inputs=["known.csv"], overwrite=overwrite)

    os.link("known.csv", "linked.html")
    with pytest.raises(InputError, match="would write into the input"):
        write("linked.html", overwrite=True)
    Path("page.html").write_text("mine")
    with pytest.raises(InputError, match="not an earlier report"):
        write("page.html")
    write("page.html", overwrite=True)
    Path("page.html").write_text("<ours> old")
    write("page.html")
    assert Path("page.html").read_text() == "<ours> new"


def test_an_input_on_another_service_is_not_contacted():
    assert check_export("labels.csv", ["nosuchservice://bucket/rows.csv"]).name == "labels.csv"


def test_an_input_that_was_renamed_is_spared():
    solve_pu("rows", "known.csv", 0.5, out="run.zarr")
    os.rename("known.csv", "renamed.csv")
    with pytest.raises(InputError, match="no earlier export"):
        export_store("run.zarr", "renamed.csv")
    os.rename("rows/a.csv", "moved.csv")
    with pytest.raises(InputError, match="holds the run's input"):
        export_store("run.zarr", "moved.csv", overwrite=True)
    Path("moved.csv").write_text(Path("moved.csv").read_text().replace("5", "6"))
    assert export_store("run.zarr", "moved.csv", overwrite=True) == 4


def test_a_store_is_not_replaced_by_a_run_that_reads_it():
    lazy = cost_matrix("rows", "known.csv", out="c.zarr")
    handle = zarr.open_array("c.zarr", mode="r")
    for source in "alias/../c.zarr/", lazy, 2 * lazy, handle, da.from_zarr("c.zarr"):
        with pytest.raises(InputError, match="holds the input"):
            solve_pu_from_costs(source, 0.5, out="c.zarr", overwrite=True)
    assert np.asarray(lazy).tolist() == [[0, 1], [5, 4], [1, 0], [7, 6]]


def test_a_handle_on_a_url_is_an_input_too():
    handle = zarr.create_array(
        "memory://bucket/rows.zarr", shape=(1, 1), dtype="f4", overwrite=True
    )
    with pytest.raises(InputError, match="holds the input"):
        solve_pu(handle, [[0]], 1, out="memory://bucket/rows.zarr")


def test_a_web_address_is_not_recorded():
    assert locations_of(["https://example.invalid/rows.csv?token=1"]) == []
