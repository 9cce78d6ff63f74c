import json

import pytest

from benchmarks import scale
from benchmarks.scale import engine, projection
from scalable_pot._benchmark.measure import Activity, Figures, Span, TimedRound
from scalable_pot._benchmark.resources import Peaks


def test_every_section_runs_and_leaves_no_store(tmp_path):
    scale.main(["--toy", "--out", str(tmp_path)])
    tables = json.loads((tmp_path / "scale.json").read_text())["tables"]
    verdicts = "; ".join(row.get("targets", "") for t in tables.values() for row in t["rows"])
    assert len(tables) >= len(scale.SECTIONS)
    assert "certified: MISSED" not in verdicts
    assert "the labels of two workers: met" in verdicts
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".md"]


def test_the_model_recovers_its_terms_and_shares_only_the_parallel_one():
    def run(n):
        spans = [Span(0, 0.03 * n, worker, "Scan") for worker in "ab"]
        alone = TimedRound("Finish", 0, [Span(50, 51, "a", "Finish")])
        activity = Activity(5 + n**0.5 + 0.03 * n, 0, [TimedRound("Scan", 0, spans), alone])
        return Figures(activity, Peaks(), None)

    terms = projection.fit([100, 300], [run(100), run(300)]).terms(900, workers=6)
    assert terms == pytest.approx({"fixed": 5, "serial": 30, "parallel": 9})


def test_a_worker_with_most_of_a_pass_has_several_shares():
    spans = [Span(0, 1, worker, "Scan") for worker in "aaaaaabc"] + [Span(1, 2, "b", "fold")]
    assert engine.most_shares(TimedRound("Scan", 0, spans), workers=4) == 3
