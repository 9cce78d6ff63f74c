import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest

from scalable_pot._data.export import check_destination, export_labels
from scalable_pot._errors import InputError, RunError

IDS = ["007", "=1+1", 'a,"b"', "-5"]


def export(destination, ids=None, only_positives=False):
    def compute(stage, tasks):
        return list(dask.compute(*tasks, scheduler="sync"))

    labels, scores = da.from_array(np.array([0, 0, 1, 1]), 2), da.arange(4.0, chunks=2)
    ids = ids and da.from_array(np.array(ids, object), 3)
    options = {"only_positives": only_positives, "compute": compute}
    export_labels(labels, scores, ids, "id", str(destination), **options)


def test_ids_are_exact_except_for_formulas_in_csv(tmp_path):
    export(tmp_path / "l.csv.gz", IDS)
    export(tmp_path / "l.parquet", IDS)
    assert list(pd.read_csv(tmp_path / "l.csv.gz").id) == ["007", "'=1+1", 'a,"b"', "-5"]
    assert list(pd.read_parquet(tmp_path / "l.parquet").id) == IDS


def test_folder_replaces_only_its_own_parts(tmp_path):
    (tmp_path / "_notes").write_text("mine")
    export(f"{tmp_path}/")
    export(f"{tmp_path}/", only_positives=True)
    assert pd.read_parquet(tmp_path).to_numpy().tolist() == [[2, 1, 2], [3, 1, 3]]
    assert (tmp_path / "_notes").read_text() == "mine"
    (tmp_path / "labels-00009.parquet").write_text("mine")
    with pytest.raises(InputError, match="not from an export"):
        check_destination(f"{tmp_path}/")


def test_text_export_is_plain(tmp_path):
    export(tmp_path / "l.tsv", only_positives=True)
    assert (tmp_path / "l.tsv").read_text() == "id\tlabel\tscore\n2\t1\t2\n3\t1\t3\n"


def test_failed_export_keeps_the_old_file(tmp_path):
    def full_disk(stage, tasks):
        raise OSError("No space left on device")

    path, column = tmp_path / "l.csv", da.ones(4)
    path.write_text("old")
    with pytest.raises(RunError, match="No space"):
        export_labels(
            column, column, None, "row", str(path), only_positives=False, compute=full_disk
        )
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_unknown_format_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"name a \.csv"):
        check_destination(str(tmp_path / "l.xlsx"))
