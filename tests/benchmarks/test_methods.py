import json

from benchmarks import methods


def test_the_toy_run_compares_all_four(tmp_path):
    methods.main(["--toy", "--out", str(tmp_path)])
    tables = json.loads((tmp_path / "methods.json").read_text())["tables"]
    assert [len(table["rows"]) for table in tables.values()] == [4, 4]
    assert all(row["cost / optimum"] > 0.999 for row in tables["Against the exact method"]["rows"])
