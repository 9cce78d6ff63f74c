import json

import numpy as np

from benchmarks import exact, scalability
from benchmarks.scalability.cases import _changed_boards
from benchmarks.scalability.traffic import covered


def tables(path):
    return {title: table["rows"] for title, table in json.loads(path.read_text())["tables"].items()}


def test_the_exact_peers_find_our_cost(tmp_path):
    exact.main(["--toy", "--out", str(tmp_path)])
    rows = tables(tmp_path / "exact.json")["The mixture"]
    differences = [row["cost difference"] for row in rows if row["solver"] in exact.EXACT_PEERS]
    assert len(differences) == 6
    assert max(differences) < 1e-6


def test_a_peer_that_runs_out_of_time_bounds_the_speedup():
    ours, peer = exact.Run(2.0, cost=1.0, gap=0.0), exact.Run(60.0, failure="over 60 s")
    assert ours.speedup(peer) == "over 30"
    assert not ours.agrees_with(exact.Run(60.0, cost=0.9))


def test_every_scalability_section_runs_and_leaves_no_store(tmp_path):
    scalability.main(["--toy", "--out", str(tmp_path)])
    found = tables(tmp_path / "scalability.json")
    assert all(isinstance(row.get("seconds", 0.0), float) for t in found.values() for row in t)
    assert all(row["tasks"] >= row["rounds"] > 0 for row in found["Traffic, exact"])
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".json", ".md", ".png"]


def test_overlapping_tasks_count_once():
    assert covered(np.array([[7, 8], [0, 4], [1, 2], [3, 5]])) == 6


def test_each_board_has_two_cells_changed():
    board = np.tile(np.uint8([1, 0, 0]), (1, 5))
    assert ((_changed_boards(board, 200).compute() != board).sum(axis=1) == 4).all()
