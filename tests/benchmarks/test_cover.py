import json

from benchmarks import cover


def test_the_toy_run_compares_four_lists_and_times_two(tmp_path):
    cover.main(["--toy", "--out", str(tmp_path)])
    tables = json.loads((tmp_path / "cover.json").read_text())["tables"]
    assert [len(table["rows"]) for table in tables.values()] == [4, 2, 1]
    assert all(row["on topic, %"] > 80 for row in tables["Picks"]["rows"])
