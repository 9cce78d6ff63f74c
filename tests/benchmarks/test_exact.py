import json

from benchmarks import exact, transport_peers


def tables(path):
    return {title: table["rows"] for title, table in json.loads(path.read_text())["tables"].items()}


def test_the_exact_peers_find_our_cost(tmp_path):
    exact.main(["--toy", "--out", str(tmp_path)])
    rows = tables(tmp_path / "exact.json")["The mixture, 10,000 rows"]
    differences = [
        row["cost difference"] for row in rows if row["solver"] in transport_peers.EXACT_PEERS
    ]
    assert len(differences) == 3
    assert max(differences) < 1e-6


def test_a_peer_that_runs_out_of_time_bounds_the_speedup():
    ours, peer = exact.Run(2.0, cost=1.0, gap=0.0), exact.Run(60.0, failure="over 60 s")
    assert ours.speedup(peer) == "over 30"
    assert not ours.agrees_with(exact.Run(60.0, cost=0.9))
