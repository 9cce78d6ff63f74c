import os

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client

from scalable_pot._data.blocking import gather_rows
from scalable_pot._data.tables import Columns, read_table
from scalable_pot._errors import InputError, RunError
from scalable_pot._execute.cluster import ClusterRunner


def test_second_attempt_keeps_the_parts_that_were_staged(read, saved, tmp_path):
    read(saved("x,y\n1,2\n", "1.csv"))
    (chunk,) = tmp_path.glob("_work/*-features-*")
    written = chunk.stat().st_mtime_ns
    saved("x,y\n3,4\n5,6\n7,oops\n9,10\n11,12\n", "2.csv")
    with pytest.raises(InputError, match="oops"):
        read(tmp_path)
    saved("x,y\n3,4\n", "2.csv")
    assert np.asarray(read(tmp_path).features).tolist() == [[1, 2], [3, 4]]
    assert chunk.stat().st_mtime_ns == written


def test_changed_file_or_flags_are_staged_again(read, saved):
    read(saved("x;y\n1,5;2\n"))
    path = saved("x;y\n1.500;2\n")
    assert np.asarray(read(path, decimal=",").features).tolist() == [[1500, 2]]
    assert np.asarray(read(path, decimal=".").features).tolist() == [[1.5, 2]]
    assert np.asarray(read(saved("x;y\n7,25;2\n")).features).tolist() == [[7.25, 2]]


def test_lost_chunk_is_an_error_and_is_staged_again(read, place, saved, tmp_path):
    path = saved("x,y\n0,0\n")
    table = read_table(path, Columns(), **place)
    next(tmp_path.glob("_work/*-features-*")).unlink()
    with pytest.raises(RunError, match="missing"):
        gather_rows(table.features, "Test", place["runner"])
    assert np.asarray(read(path).features).tolist() == [[0, 0]]


def test_worker_processes_stage_files_and_report_faults(saved, tmp_path):
    for number in range(4):
        saved(f"id,x\n0{number},{number}.5\n", f"{number}.csv")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, **loopback) as client:
        runner = ClusterRunner(client)

        def read():
            return read_table(
                tmp_path,
                Columns(id_column="id"),
                workdir=lambda: str(tmp_path / "_work"),
                runner=runner,
            )

        table = read()
        assert gather_rows(table.features, "Test", runner).ravel().tolist() == [0.5, 1.5, 2.5, 3.5]
        assert gather_rows(table.ids, "Test", runner).tolist() == ["00", "01", "02", "03"]
        excerpt = table.origin.take(np.array([3, 0]), ["x"], runner)
        assert excerpt.columns["x"].to_pylist() == ["3.5", "0.5"]

        # A shuffle between workers needs the scheduler, so it cannot run inside another task.
        frame = dd.from_pandas(pd.DataFrame({"x": np.arange(30.0)[::-1]}), 3).sort_values("x")
        table = read_table(frame, Columns(), workdir=lambda: str(tmp_path / "_work"), runner=runner)
        assert gather_rows(table.features, "Test", runner).ravel().tolist() == list(range(30))
        saved("id,x\na,1\nb,\n", "4.csv")
        with pytest.raises(InputError, match=r"4\.csv, line 3, column 'x'"):
            read()


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_file_with_the_same_size_and_time_is_compared_by_value(read, tmp_path, name):
    path, sizes = tmp_path / name, set()
    for value in 1, 2:
        frame = pd.DataFrame({"x": [value], "y": 5})
        (frame.to_csv if name == "t.csv" else frame.to_parquet)(path, index=False)
        os.utime(path, (0, 0))
        sizes.add(path.stat().st_size)
        assert np.asarray(read(path).features).tolist() == [[value, 5]]
    assert len(sizes) == 1


def test_second_attempt_finds_the_same_levels_and_ids(read, saved):
    path = saved("id,colour\na,red\nb,blue\nc,red\n")
    first, second = (read(path, id_column="id") for _ in range(2))
    assert second.layout.encodings == first.layout.encodings
    assert np.asarray(second.ids).tolist() == ["a", "b", "c"]


def test_blocks_are_cut_across_parts_of_any_type(read, place, tmp_path, small_blocks):
    frame = pd.DataFrame({"id": np.arange(300), "x": np.arange(300, dtype=np.float32)})
    frame[:70].to_parquet(tmp_path / "1.parquet")
    frame[70:71].astype({"id": str, "x": float}).to_parquet(tmp_path / "2.parquet")
    frame[71:].to_parquet(tmp_path / "3.parquet")
    table = read(tmp_path, id_column="id")
    stripes = read_table(tmp_path, Columns(id_column="id"), **place).features.stripes
    assert [*map(len, stripes)] == [64, 64, 64, 64, 44]
    np.testing.assert_array_equal(table.features, np.arange(300.0)[:, None], strict=True)
    assert np.asarray(table.ids).tolist() == [str(at) for at in range(300)]


def test_staging_on_an_object_store(saved, runner, tmp_path, small_blocks):
    path = saved("id,x\n" + "".join(f"k{at},{at}\n" for at in range(150)))
    place = {"workdir": lambda: f"memory://{tmp_path.name}", "runner": runner}
    for _ in range(2):
        table = read_table(path, Columns(id_column="id"), **place)
        assert gather_rows(table.features, "Test", runner).ravel().tolist() == list(range(150))
        assert gather_rows(table.ids, "Test", runner)[-1] == "k149"
