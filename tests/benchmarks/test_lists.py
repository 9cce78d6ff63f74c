import json

from benchmarks import lists


def test_every_section_certifies_its_runs(tmp_path):
    lists.main(["--toy", "--out", str(tmp_path)])
    tables = json.loads((tmp_path / "lists.json").read_text())["tables"]
    gaps = [row["gap"] for table in tables.values() for row in table["rows"] if "gap" in row]
    assert len(tables) == len(lists.SECTIONS)
    assert len(gaps) == 6
    assert max(gaps) <= 1e-6
