import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest

from scalable_pot._errors import InputError
from scalable_pot._storage.export import check_destination, export_labels

IDS = ["007", "=1+1", 'a,"b"', "-5"]


def export(destination, ids=None, only_positives=False):
    def compute(stage, tasks):
        return list(dask.compute(*tasks, scheduler="sync"))

    labels, scores = da.from_array(np.array([0, 0, 1, 1]), 2), da.arange(4.0, chunks=2)
    ids = ids and da.from_array(np.array(ids, object), 2)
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
