import numpy as np
import pytest
from distributed import Client

from scalable_pot._data.tables import Columns, read_table
from scalable_pot._errors import InputError, RunError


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


def test_lost_chunk_is_an_error_and_is_staged_again(read, saved, tmp_path):
    path = saved("x,y\n0,0\n")
    table = read(path)
    next(tmp_path.glob("_work/*-features-*")).unlink()
    with pytest.raises(RunError, match="missing"):
        table.features.compute()
    assert np.asarray(read(path).features).tolist() == [[0, 0]]


def test_worker_processes_stage_files_and_report_faults(saved, tmp_path):
    for number in range(4):
        saved(f"id,x\n0{number},{number}.5\n", f"{number}.csv")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, **loopback) as client:

        def read():
            return read_table(
                tmp_path,
                Columns(id_column="id"),
                workdir=lambda: str(tmp_path / "_work"),
                compute=lambda stage, tasks: client.compute(list(tasks), sync=True),
            )

        table = read()
        assert table.features.compute().ravel().tolist() == [0.5, 1.5, 2.5, 3.5]
        assert table.ids.compute().tolist() == ["00", "01", "02", "03"]
        saved("id,x\na,1\nb,\n", "4.csv")
        with pytest.raises(InputError, match=r"4\.csv, line 3, column 'x'"):
            read()
