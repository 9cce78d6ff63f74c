"""A pass while workers join, die, pause and freeze. These also hold Dask's private parts to use."""

import asyncio
import os
import signal
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager

import dask.config
import pytest
from distributed import Client, Future

from scalable_pot import RunError
from scalable_pot._benchmark.measure import record_activity
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.cluster import ClusterRunner
from tests.clusters import local_client
from tests.failures.testbed import TIMEOUT, until
from tests.scripted import Script, ScriptedProgress

IMPATIENT = {"scalable-pot.wait": 2, "scalable-pot.check-seconds": 2}


@pytest.fixture
def runner(bed, guest):
    with closing(ClusterRunner(guest)) as runner:
        yield runner
    bed.kill_workers()  # they may be in any state
    until(lambda: not bed.scheduler.workers)


@contextmanager
def meanwhile(condition, action):
    thread = threading.Thread(target=lambda: until(condition) or action())
    thread.start()
    try:
        yield
    finally:
        thread.join()


def visit(block, log, seconds):
    with open(log, "a") as file:
        file.write(f"{block} {os.getpid()}-{threading.get_ident()}\n")
    time.sleep(seconds)
    return block


def visits(log):
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []


def pause(dask_worker):
    dask_worker.memory_manager.memory_pause_fraction = 1e-9


def test_an_adaptive_cluster_starts_its_first_worker():
    with local_client(0) as client, closing(ClusterRunner(client)) as runner:
        client.cluster.adapt(maximum=1)
        assert runner.fold("Adding", Blocks.of(range(5))) == 10


@pytest.mark.parametrize("replies_arrive", [True, False])
def test_threads_that_join_take_over_blocks_and_none_is_done_twice(
    bed, guest, runner, tmp_path, replies_arrive
):
    async def without_a_reply(call):
        if any(isinstance(reply, int) for reply in (await call).values()):
            raise OSError("the connection broke")
        return dict.fromkeys(bed.scheduler.workers)

    def run(function, *arguments, **options):
        call = Client.run(guest, function, *arguments, **options)
        return without_a_reply(call) if len(arguments) == 2 else call

    bed.staff(1)
    if not replies_arrive:
        guest.run = run
    log, count = tmp_path / "log", 400
    held = Blocks.of(range(count)).map(visit, log, 0.08).held()
    joining = meanwhile(log.exists, lambda: bed.add_worker(threads=15))
    with record_activity(guest) as activity, joining:
        assert runner.gather("Visiting", held) == [*range(count)]
    assert [each.stage for each in activity.rounds] == ["Visiting"]
    assert runner.gather("Reading", held) == [*range(count)]
    assert sorted(int(block) for block, _ in visits(log)) == [*range(count)]
    assert len({thread for _, thread in visits(log)}) >= (10 if replies_arrive else 2)


def test_held_blocks_that_were_handed_back_are_made_again_when_lost(bed, runner, tmp_path):
    def work(block):
        time.sleep(0.15 * (block < 60 and not (tmp_path / "fast").exists()))
        return os.getpid() if block == 59 else block

    bed.trigger.reset()
    held = Blocks.of(range(480)).map(work).held()
    first, *_ = runner.runs(480)
    assert first == range(60)
    before = runner.gather("Working", held)
    assert bed.trigger.by_stage["Working"] > 8, "nothing was handed back"
    (tmp_path / "fast").touch()
    bed.kill_workers()
    bed.staff(1)
    after = runner.gather("Reading", held)
    assert before[:59] + before[60:] == after[:59] + after[60:] == [*range(59), *range(60, 480)]
    assert after[59] in bed.workers


def test_the_only_worker_dies_as_its_results_are_fetched(bed, runner):
    class Fatal:
        """Kills the first worker that sends it."""

        def __init__(self, victim):
            self.victim = victim

        def __reduce__(self):
            if os.getpid() == self.victim:
                os.kill(self.victim, signal.SIGKILL)
            return int, (1,)

    bed.staff(1)
    (victim,) = bed.workers
    with meanwhile(lambda: not bed.scheduler.workers, bed.add_worker):
        assert runner.gather("Fetching", Blocks.of([victim]).map(Fatal)) == [1]


def test_a_wave_of_deaths_is_not_blamed_on_a_task(bed, runner, tmp_path):
    """Each death is that of the worker which has the task, the worst that a lost node can do."""

    def work(block):
        visit(block, tmp_path / "log", 0)
        until((tmp_path / "calm").exists)
        return 1

    def kill_nine():
        for _ in range(9):
            busiest = max(bed.scheduler.workers.values(), key=lambda state: len(state.processing))
            bed.kill_workers(busiest.name)
            until(lambda: len(bed.scheduler.workers) == len(bed.workers))
            time.sleep(0.3)
        (tmp_path / "calm").touch()

    bed.staff(10)
    with meanwhile((tmp_path / "log").exists, kill_nine):
        assert runner.fold("Waiting", Blocks.of(range(40)).map(work)) == 40


def test_a_task_that_kills_every_worker_ends_the_run_before_it_has_killed_all(bed, guest, runner):
    """News of tasks comes late, so the reply to a retry overtakes the news that it has begun."""

    async def write_late(*arguments, **options):
        await asyncio.sleep(0.2)
        return await write(*arguments, **options)

    news = bed.scheduler.client_comms[guest.id].comm
    write, news.write = news.write, write_late
    bed.staff(8)
    fatal = Blocks.of([0]).map(lambda _: os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(RunError, match="keep dying on one task of 'Dying'"):
        runner.run("Dying", fatal)
    until(lambda: not any(state.processing for state in list(bed.scheduler.workers.values())))
    assert len(bed.scheduler.workers) == 2


def test_a_run_that_is_cancelled_while_it_waits_to_retry_ends(bed, guest, runner):
    def cancel():
        time.sleep(1)  # the run now waits for the deaths to stop
        guest.cancel([Future(key, guest) for key in list(guest.futures)], force=True)

    def has_failed():
        return any(task.state == "erred" for task in list(bed.scheduler.tasks.values()))

    bed.staff(5)
    fatal = Blocks.of([0]).map(lambda _: os.kill(os.getpid(), signal.SIGKILL))
    with meanwhile(has_failed, cancel), pytest.raises(RunError, match="cancelled the run"):
        runner.run("Dying", fatal)


def test_a_worker_that_keeps_dying_and_restarting_on_one_port_ends_the_run(bed, runner, tmp_path):
    def kill_six():
        bed.kill_workers()
        for _ in range(5):
            until(lambda: not bed.scheduler.workers)
            log.unlink()
            bed.add_worker(port=port)
            until(log.exists)
            bed.kill_workers()

    bed.staff(1)
    (address,) = bed.scheduler.workers
    log, port = tmp_path / "log", int(address.rpartition(":")[2])
    with meanwhile(log.exists, kill_six), pytest.raises(RunError, match="keep dying on one task"):
        runner.run("Visiting", Blocks.of([0]).map(visit, log, TIMEOUT))


def test_a_run_whose_workers_are_all_paused_ends_and_names_memory(bed, guest, runner, tmp_path):
    log = tmp_path / "log"
    with (
        dask.config.set(IMPATIENT),
        meanwhile(log.exists, lambda: guest.run(pause)),
        pytest.raises(RunError, match="paused by its memory limit"),
    ):
        runner.run("Visiting", Blocks.of(range(8)).map(visit, log, 2))


@pytest.mark.parametrize("trouble", ["paused", "frozen"])
def test_the_others_take_the_tasks_of_a_worker_that_is(trouble, bed, guest, runner, tmp_path):
    def work(block):
        if os.getpid() == victim and trouble == "frozen":
            os.kill(victim, signal.SIGSTOP)
            time.sleep(TIMEOUT)  # this thread may run on for a moment before the signal stops it
        return visit(block, log, 0)

    log, victim = tmp_path / "log", min(bed.workers)
    assert runner.threads == 2
    if trouble == "paused":  # as it starts a task of someone else's, with ours queued behind
        address = bed.scheduler.aliases[victim]
        other = guest.submit(visit, -1, tmp_path / "other", 3, workers=address)
        until((tmp_path / "other").exists)
        threading.Timer(1, guest.run, [pause], {"workers": [address]}).start()
    with dask.config.set(IMPATIENT | {"scalable-pot.wait": 60}):
        assert runner.fold("Visiting", Blocks.of(range(2)).map(work)) == 1
    assert Counter(thread.split("-")[0] for _, thread in visits(log)) == {str(max(bed.workers)): 2}
    assert trouble == "frozen" or other.result() == -1


def test_a_task_is_taken_back_from_a_worker_that_joins_steals_it_and_pauses(
    bed, guest, runner, tmp_path
):
    def work(block):
        visit(block, log, 0)
        if os.getpid() != first:
            time.sleep(TIMEOUT)
        elif len(visits(log)) > 1:  # keep the other tasks queued, for the thief
            until(paused.exists)
        return os.getpid()

    def join_steal_and_pause():
        thief = bed.add_worker()
        until(lambda: runner.threads == 2 and len(visits(log)) == 3)
        guest.run(pause, workers=[bed.scheduler.aliases[thief]])
        paused.touch()

    bed.staff(1)
    (first,), log, paused = bed.workers, tmp_path / "log", tmp_path / "paused"
    runner.progress = ScriptedProgress(script := Script())
    script.call(join_steal_and_pause, at="Visiting", block=1)
    with dask.config.set(IMPATIENT | {"scalable-pot.wait": 60}):
        assert runner.gather("Visiting", Blocks.of(range(4)).map(work)) == [first] * 4


def test_a_frozen_worker_that_holds_blocks_is_given_up_on(bed, runner):
    held = runner.run("Holding", Blocks.of(range(8)).held())
    os.kill(min(bed.workers), signal.SIGSTOP)
    with dask.config.set(IMPATIENT), pytest.raises(RunError, match=r"worker .* has not answered"):
        runner.run("Reading", held)
