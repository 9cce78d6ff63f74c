import json

import numpy as np
import pytest

from benchmarks import accuracy, rule_tables, table_draws


def test_toy_run_fills_the_tables(tmp_path):
    accuracy.main(["--toy", "--seeds", "1", "--only", "tables,rules", "--out", str(tmp_path)])
    tables = json.loads((tmp_path / "accuracy.json").read_text())["tables"]
    row = tables["tables: average precision"]["rows"][0]
    assert all(float(row[name]) > 0.45 for name in ("refined", "boosted trees", "bagging"))
    assert len(tables["Targets"]["rows"]) == 6


def test_toy_accuracy_and_prior(tmp_path):
    flags = ["--toy", "--seeds", "1", "--no-peers", "--only", "paper,prior", "--out", str(tmp_path)]
    accuracy.main(flags)
    tables = json.loads((tmp_path / "accuracy.json").read_text())["tables"]
    assert float(tables["paper: accuracy, %"]["rows"][0]["refined"]) > 75
    assert float(tables["paper: the estimated prior"]["rows"][0]["error"]) < 0.3


def test_refining_finds_a_sharp_rule_among_columns_that_say_nothing():
    draw = rule_tables.table("four of five", seed=0)
    assert draw.accuracy(accuracy.refined(draw, seed=0).labels) > 98


def test_a_rare_draw_has_one_positive_in_a_hundred(data):
    draw = table_draws.table(data, "telco", seed=0, rare=True)
    assert draw.prior == pytest.approx(0.01, abs=2e-4)
    assert len(draw.positives) == 300
    assert np.isfinite(draw.unlabeled).all()
