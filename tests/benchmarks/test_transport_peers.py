import json

import pytest

pytest.importorskip("ortools")
pytest.importorskip("pylmcf")


def test_both_sides_of_each_race_reach_one_cost(tmp_path):
    from benchmarks import transport_peers

    transport_peers.main(["--toy", "--out", str(tmp_path)])
    tables = json.loads((tmp_path / "transport_peers.json").read_text())["tables"]
    assert set(tables) == {"Clouds", "Square", "Text"}
    races = [row for each in tables.values() for row in each["rows"] if row.get("n") != 800]
    assert all(row["cost difference"] < 1e-6 for row in races)
