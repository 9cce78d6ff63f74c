"""What a run may ask of the scheduler."""

import os
from collections import Counter
from contextlib import closing

import dask.config
import numpy as np
import pytest
from distributed import SchedulerPlugin

from scalable_pot import solve_pu
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.cluster import ClusterRunner
from tests.clusters import local_client


class Tally(SchedulerPlugin):
    name = "tally"

    def __init__(self):
        self.tasks = Counter()

    def transition(self, key, start, finish, *_, **__):
        if (start, finish) == ("processing", "memory"):
            self.tasks[key[0]] += 1


@pytest.fixture
def tally(client):
    client.cluster.scheduler.add_plugin(plugin := Tally())
    yield plugin
    client.cluster.scheduler.remove_plugin(plugin.name)


def test_the_tasks_follow_the_cluster_and_not_the_blocks(client, tally, tmp_path):
    random = np.random.default_rng(0)
    unlabeled, positives = random.normal(size=(262_144, 16)), random.normal(0.5, 1, (200, 16))
    with dask.config.set({"scalable-pot.block-rows": 256}):
        result = solve_pu(unlabeled, positives, 0.3, client=client, out=tmp_path / "run.zarr")
    assert result.gap <= 1e-6
    assert 0 < tally.tasks.total() <= 600


def test_a_large_cluster_gets_one_task_a_thread_and_its_scheduler_unpickles_none_of_their_work():
    class Traced:
        def __reduce__(self):
            return os.getpid, ()  # so each task sees the process that first unpickled it

    with local_client(1, threads=40) as client, closing(ClusterRunner(client)) as runner:
        client.cluster.scheduler.add_plugin(tally := Tally())
        places = runner.gather("Looking", Blocks.of(range(400)).map(lambda _, at: at, Traced()))
    assert os.getpid() not in places
    assert sorted(tally.tasks.values()) == [3, 40]
