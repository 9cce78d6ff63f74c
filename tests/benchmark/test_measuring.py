import json
import time

import numpy as np
import pytest
from distributed import Client
from scipy.stats import kstest

from scalable_pot import InputError
from scalable_pot._benchmark import mixture
from scalable_pot._benchmark.measure import Span, covered, record_activity
from scalable_pot._benchmark.report import Report
from scalable_pot._benchmark.resources import peak_memory
from scalable_pot._benchmark.scaling import worker_counts


def plugins(client):
    return client.run_on_scheduler(lambda dask_scheduler: set(dask_scheduler.plugins))


def test_activity_counts_its_own_clients_rounds_and_tasks(client):
    before = plugins(client)
    with Client(client.scheduler.address, set_as_default=False) as other:
        with record_activity(client) as activity:
            client.gather(client.map(time.sleep, [0.01] * 5, pure=False))
            other.submit(abs, -1).result()
            client.submit(abs, -2).result()
        rounds = [(each.stage, len(each.spans)) for each in activity.rounds]
    assert rounds == [("sleep", 5), ("abs", 1)]
    assert activity.task_seconds >= 0.05
    assert 0 < activity.idle_seconds < activity.seconds
    assert plugins(client) == before


def test_a_failed_run_leaves_nothing_on_the_scheduler(client):
    before = plugins(client)
    with pytest.raises(ValueError, match="invalid literal"), record_activity(client):
        client.submit(int, "x").result()
    assert plugins(client) == before


def test_overlapping_tasks_count_once():
    assert covered([Span(*ends, "", "") for ends in [(7, 8), (0, 4), (1, 2), (3, 5)]]) == 6


@pytest.mark.parametrize(("available", "counts"), [(1, [1]), (4, [1, 2, 4]), (6, [1, 2, 4, 6])])
def test_workers_double_until_all_are_used(available, counts):
    assert worker_counts(available) == counts


def test_generated_rows_are_the_mixture():
    rows, centres = mixture.unlabeled(5_000, 200, 1_024).compute(), mixture.centres(200)
    cluster = (rows @ centres.T - np.square(centres).sum(axis=1) / 2).argmax(axis=1)
    shares = np.bincount(cluster) / len(rows)
    np.testing.assert_allclose(shares, np.repeat([0.3, 0.7], 8) / 8, atol=0.015)
    assert kstest((rows - centres[cluster]).ravel()[::7], "norm").pvalue > 0.001
    assert len(np.unique(rows, axis=0)) == 5_000


def test_peak_memory_sees_an_array_that_is_gone():
    with peak_memory() as idle:
        pass
    with peak_memory() as busy:
        np.ones(25_000_000)
    assert busy.largest - idle.largest == pytest.approx(0.2, abs=0.05)


def test_a_rerun_replaces_its_own_tables_and_keeps_the_others(tmp_path):
    first = Report("speed", tmp_path)
    first.add("Kept", {"rows": 1_000_000, "seconds": np.float32(0.5)})
    first.add("Redone", {"seconds": 1.0})
    Report("speed", tmp_path).add("Redone", {"seconds": 2.0})
    tables = json.loads((tmp_path / "speed.json").read_text())["tables"]
    assert tables["Redone"]["rows"] == [{"seconds": 2.0}]
    assert "| 1,000,000 | 0.5 |" in (tmp_path / "speed.md").read_text()


def test_another_file_of_the_reports_name_is_kept(tmp_path):
    (tmp_path / "speed.json").write_text("[1]")
    with pytest.raises(InputError, match="not a benchmark's report"):
        Report("speed", tmp_path)
