import json
import sys

import pytest
from click.testing import CliRunner

from scalable_pot._benchmark import scaling
from scalable_pot._cli import main


def benchmark(*words):
    return CliRunner().invoke(main, ["benchmark", "--toy", *map(str, words)])


def test_measures_a_users_cluster_and_leaves_it_as_it_was(client, tmp_path, monkeypatch):
    used, measure = [], scaling.measure

    def recorded(inputs, own, out, workers, **options):
        figures = measure(inputs, own, out, workers, **options)
        used.append(({span.worker for span in figures.activity.spans}, set(workers)))
        return figures

    monkeypatch.setattr(scaling, "measure", recorded)
    before, address = client.nthreads(), client.scheduler.address
    outcome = benchmark("--scheduler", address, "--method", "exact", "--out", tmp_path)
    assert outcome.exit_code == 0, outcome.stderr
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".md", ".png"]
    tables = json.loads((tmp_path / "scaling.json").read_text())["tables"]
    assert list(tables) == ["Against n", "Against m", "Against d", scaling.STRONG, scaling.WEAK]
    strong, weak = (tables[name]["rows"] for name in (scaling.STRONG, scaling.WEAK))
    assert [(row["workers"], row["n"]) for row in strong] == [(1, 800), (2, 800)]
    assert [(row["workers"], row["n"]) for row in weak] == [(1, 400), (2, 800)]
    assert all(row["gap"] <= 1e-6 and 0 < row["no task running, %"] < 100 for row in weak)
    assert all(busy and busy <= allowed for busy, allowed in used)
    assert client.nthreads() == before


def test_without_matplotlib_it_writes_the_tables_and_says_so(client, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.setattr(scaling, "measure_scaling", lambda *given: given[-1].add("T", {"n": 1}))
    outcome = benchmark("--scheduler", client.scheduler.address, "--out", tmp_path)
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".md"]
    assert "scalable-pot[plot]" in outcome.stderr


def test_a_folder_that_workers_cannot_see_is_refused_with_the_flag(client, tmp_path):
    words = "--scheduler", client.scheduler.address, "--workdir", "memory://only-here"
    outcome = benchmark(*words, "--out", tmp_path)
    assert outcome.exit_code == 2
    assert "cannot see memory://only-here; give --workdir" in outcome.stderr


@pytest.mark.parametrize(
    ("words", "cause"), [(["--workers", 0], "at least 1"), (["--method", "best"], "'best'")]
)
def test_refusals(tmp_path, words, cause):
    outcome = benchmark("--out", tmp_path / "results", *words)
    assert (outcome.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert cause in outcome.stderr
