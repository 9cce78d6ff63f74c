import json

from benchmarks import accuracy


def test_toy_run_fills_the_tables(tmp_path):
    accuracy.main(["--toy", "--out", str(tmp_path)])
    tables = json.loads((tmp_path / "accuracy.json").read_text())["tables"]
    assert float(tables["Toy"]["rows"][0]["refined"]) > 80
    assert float(tables["Prior"]["rows"][0]["error"]) < 0.2
    assert "extra trees" in (tmp_path / "accuracy.md").read_text()
