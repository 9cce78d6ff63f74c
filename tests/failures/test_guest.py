"""A run shares its cluster with others, and with workers that are not well."""

import os
import signal
from collections import Counter
from contextlib import closing

import dask.config
import numpy as np
import pytest
from dask.sizeof import sizeof
from dask.task_spec import DataNode
from distributed import Client, SchedulerPlugin, get_client, get_worker

from scalable_pot import solve_pu
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.cluster import ClusterRunner
from tests.failures.testbed import TIMEOUT, until

RANDOM = np.random.default_rng(0)
UNLABELED, POSITIVES = RANDOM.normal(size=(4000, 4)), RANDOM.normal(size=(20, 4)) + 1


def solve(**options):
    with dask.config.set({"scalable-pot.block-rows": 1024}):
        return solve_pu(UNLABELED, POSITIVES, 0.3, **options).labels


def solve_in_a_task():
    get_client()
    return solve()


def test_solves_inside_tasks_that_fill_every_thread(guest):
    tasks = [guest.submit(solve_in_a_task, workers=w, pure=False) for w in guest.nthreads()]
    for task in tasks:
        np.testing.assert_array_equal(task.result(TIMEOUT), solve())


def test_a_frozen_worker_holds_up_neither_the_run_nor_its_end(bed, guest):
    frozen = bed.add_worker()
    os.kill(frozen, signal.SIGSTOP)
    try:
        with dask.config.set({"scalable-pot.check-seconds": 2}):
            labels = solve(client=guest)
        assert frozen in bed.scheduler.aliases  # the scheduler has yet to give up on it
    finally:
        bed.kill_workers(frozen)
    np.testing.assert_array_equal(labels, solve())


def test_only_newcomers_are_checked(bed):
    class Counting(Client):
        def run(self, *arguments, workers, **options):
            asked.update(workers)
            return super().run(*arguments, workers=workers, **options)

    asked = Counter()
    bed.staff(2)
    client = Counting(bed.scheduler.address, set_as_default=False)
    with client, closing(ClusterRunner(client)) as runner:
        for workers in 2, 3, 4:
            bed.staff(workers)
            until(lambda: runner.threads == len(bed.workers))
            runner.run("Idling", Blocks.of(range(8)))
        assert list(asked.values()) == [1] * 4


def test_a_shared_value_does_not_draw_the_tasks_to_its_worker(bed, guest):
    bed.staff(4)
    with closing(ClusterRunner(guest)) as runner:
        places = Blocks.of(range(8)).map(lambda *_: get_worker().name, runner.share(bytes(2**22)))
        shares = Counter(runner.gather("Looking", places))
    assert max(shares.values()) <= 2 * 8 / 4


class Relayed(SchedulerPlugin):
    """The most data that graphs have left on the scheduler at once."""

    name, peak = "relayed", 0

    def update_graph(self, scheduler, **_):
        specs = [task.run_spec for task in scheduler.tasks.values()]
        held = sum(sizeof(spec.value) for spec in specs if isinstance(spec, DataNode))
        self.peak = max(self.peak, held)


@pytest.mark.parametrize("is_shared", [True, False])
def test_a_large_array_stays_off_the_scheduler_or_the_run_says_how(bed, guest, recwarn, is_shared):
    wide, positives = np.tile(UNLABELED, 530), np.tile(POSITIVES, 530)  # just above 64 MiB
    until(bed.is_clean)
    bed.scheduler.add_plugin(relayed := Relayed())
    try:
        workdir = None if is_shared else "memory://unseen"
        labels = solve_pu(wide, positives, 0.3, client=guest, workdir=workdir).labels
    finally:
        bed.scheduler.remove_plugin(relayed.name)
    np.testing.assert_array_equal(labels, solve_pu(wide, positives, 0.3).labels)
    assert (relayed.peak < wide.nbytes) == is_shared
    assert any("the scheduler holds a copy" in str(each.message) for each in recwarn) != is_shared
