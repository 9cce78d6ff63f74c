import json

from benchmarks import exports


def test_the_toy_run_exports_late_flights_with_their_reasons(tmp_path):
    exports.main(["--toy", "--only", "csv", "--out", str(tmp_path)])
    (table,) = json.loads((tmp_path / "exports.json").read_text())["tables"].values()
    (row,) = table["rows"]
    assert row["exported"] == row["with a reason"] == exports.TOY_TOP
    assert row["late"] > 0.5
    assert row["staging"] > 0
