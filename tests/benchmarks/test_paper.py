import json

import numpy as np
import pandas as pd
import pytest

from benchmarks import draws, gromov, paper, paper_data


def tables(folder, name):
    return json.loads((folder / f"{name}.json").read_text())["tables"]


def test_toy_table_has_every_column(tmp_path):
    paper.main(["--toy", "--out", str(tmp_path)])
    (row,) = tables(tmp_path, "paper")["Toy"]["rows"]
    assert list(row) == ["set", "prior", *paper.METHODS, "chance"]
    assert row["chance"] == "58.0"
    assert float(row["P-W 0"].split()[0]) > 58


def test_toy_comparison_with_pot(tmp_path):
    gromov.main(["--toy", "--out", str(tmp_path)])
    (row,) = tables(tmp_path, "gromov")[gromov.TABLE]["rows"]
    assert abs(row["loss above POT's, %"]) <= 1


def test_openml_sets_are_stored_as_draws_reads_them(tmp_path, monkeypatch):
    table = pd.DataFrame({"cap": list("xbx"), "root": ["e", None, "c"]}, dtype="category")
    classes = pd.Series(list("epe"), dtype="category")
    monkeypatch.setattr(paper_data, "fetch_openml", lambda **_: (table, classes))
    with pytest.raises(ValueError, match="is not mushrooms"):
        paper_data.fetch("mushrooms", tmp_path)
    monkeypatch.setitem(paper_data.OPENML, "mushrooms", (24, 3, 2))
    paper_data.fetch("mushrooms", tmp_path)
    features, stored = draws.load(tmp_path, "mushrooms")
    assert features.tolist() == [[0, 1], [1, 0], [0, 1]]
    assert (stored == draws.SETS["mushrooms"][0]).tolist() == [True, False, True]


def test_office_draws_never_hide_a_known_positive():
    source = np.arange(400.0)[:, None], np.arange(400) < 150
    target = np.ones((200, 3)), np.arange(200) < 12
    same, other = (paper_data.office_draw(source, each, 0) for each in (source, target))
    assert not np.isin(same.unlabeled, same.positives).any()
    assert (other.unlabeled.shape, other.positives.shape) == ((100, 3), (100, 1))
    assert other.positives.max() < 150
    assert same.truth.sum() == other.truth.sum() == 10
