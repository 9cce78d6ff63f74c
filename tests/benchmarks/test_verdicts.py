import json

import numpy as np

from benchmarks import table_draws, verdicts


def test_toy_run_fills_the_tables(tmp_path):
    verdicts.main(["--toy", "--seeds", "1", "--only", "weekly,hits,fair", "--out", str(tmp_path)])
    tables = json.loads((tmp_path / "verdicts.json").read_text())["tables"]
    week = tables["weekly"]["rows"][0]
    assert min(week["verdicts"], week["no feedback"], week["weighted trees"]) > 0.3
    assert 30 < tables["hits"]["rows"][0]["verdicts"] <= 100
    assert len(tables["Targets"]["rows"]) == 9


def test_a_biased_draw_has_known_positives_unlike_the_hidden_ones(data):
    def distance(draw):
        return np.linalg.norm(draw.positives.mean(0) - draw.unlabeled[draw.truth].mean(0))

    biased, fair = (draw(data, "telco", 0) for draw in (table_draws.biased, table_draws.fair))
    assert len(biased.positives) == len(fair.positives) == 150
    assert distance(biased) > 3 * distance(fair)
