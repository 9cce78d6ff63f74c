import json

from benchmarks import tables


def test_the_toy_run_ranks_flights_and_times_both_formats(tmp_path):
    tables.main(["--toy", "--out", str(tmp_path)])
    results = json.loads((tmp_path / "tables.json").read_text())["tables"]
    accuracy, flights = results.values()
    assert accuracy["rows"][0]["from the file"] > 2 * accuracy["rows"][0]["prior"]
    assert [row["file"] for row in flights["rows"]] == ["parquet", "parquet", "csv", "csv"]
    assert all(row["staging"] > 0 for row in flights["rows"])
