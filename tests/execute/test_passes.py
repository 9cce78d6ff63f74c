import gc
import operator
import os
import time
import weakref
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

import dask.config
import numpy as np
import pytest
from dask import delayed

from scalable_pot import RunError
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.checkpoint import Checkpoint
from scalable_pot._execute.threads import ThreadRunner


class Value(NamedTuple):
    number: int


def tree(first, last):
    """The fold's definition: split at the largest power of two."""
    if last - first == 1:
        return first
    middle = first + (1 << (last - first - 1).bit_length() - 1)
    return tree(first, middle), tree(middle, last)


def test_blocks_fold_in_their_order(runner):
    words = Blocks.of(range(70)).map(str).map(operator.add, runner.share(","))
    assert runner.fold("Joining", words) == "".join(f"{number}," for number in range(70))


@pytest.mark.parametrize("count", [1, 2, 7, 64, 77, 300])
def test_the_tree_of_a_fold_is_the_same_for_any_number_of_tasks(count):
    trees = []
    for threads in 1, 2, 3, 11, 40:
        with dask.config.set(num_workers=threads), closing(ThreadRunner()) as runner:
            trees.append(runner.fold("Pairing", Blocks.of(range(count)), lambda *pair: pair))
    assert all(each == trees[0] for each in trees)
    assert count.bit_count() > 2 or trees[0] == tree(0, count)


def test_one_round_keeps_and_folds_and_computes_each_block_once(runner, tmp_path):
    def read(number):
        with open(tmp_path / "reads", "a") as file:
            file.write(f"{number}\n")
        return Value(number)

    runner.checkpoint = Checkpoint(str(tmp_path))
    values = Blocks.of(range(30)).map(read)
    saved, held = runner.saved(values, "values", Value), values.map(sum).held()
    assert runner.fold("Adding", held.map(lambda a, b: a + b.number, saved)) == 870
    assert (
        runner.gather("Reading", held) == runner.gather("Reading", saved.map(sum)) == [*range(30)]
    )
    assert sorted(map(int, (tmp_path / "reads").read_text().split())) == [*range(30)]


def test_held_blocks_serve_a_cluster_of_another_size():
    runner, held = ThreadRunner(), Blocks.of(range(50)).map(str).held()
    for threads in 3, 1, 7:
        with dask.config.set(num_workers=threads):
            assert runner.gather("Reading", held) == [*map(str, range(50))]


def test_kept_blocks_let_go_of_what_they_were_made_from():
    runner = ThreadRunner()
    first = runner.run("Making", Blocks.of(range(9)).map(np.ones).held())
    alive = runner.gather("Watching", first.map(weakref.ref))
    second = runner.run("Summing", first.map(np.sum).held())
    gc.disable()
    try:
        del first
        assert not any(reference() is not None for reference in alive)
    finally:
        gc.enable()
    assert runner.fold("Adding", second) == 36


def test_groups_picks_and_deferred_blocks(runner):
    numbers = runner.spread(list(range(11)))
    assert runner.gather("Grouping", numbers.grouped(4).map(sum)) == [6, 22, 27]
    assert runner.gather("Picking", numbers.pick([0, 3, 3, 10])) == [0, 3, 3, 10]
    inverses = numbers.map(lambda number: 1 / number).deferred()
    assert runner.fold("Skipping", inverses.map(lambda f, k: k and round(k * f()), numbers)) == 10
    assert runner.compute("Adding", [delayed(sum)([delayed(abs)(-1), 2])]) == [3]


def test_saved_blocks_are_not_computed_again(runner, tmp_path):
    def keep(numbers):
        saved = runner.saved(Blocks.of(numbers).map(Value), "values", Value)
        return runner.gather("Keeping", saved.map(sum))

    runner.checkpoint = Checkpoint(str(tmp_path))
    assert keep([1, 2, 3]) == [1, 2, 3]
    (tmp_path / "values" / "1.npz").unlink()
    assert keep([10, 20, 30]) == [1, 20, 3]
    (tmp_path / "values" / "2.npz").write_bytes(b"")
    assert keep([10, 20, 30]) == [1, 20, 30]
    (tmp_path / "values" / "0.npz").write_bytes(b"")
    with pytest.raises(RunError, match="damaged"):
        runner.run("Reading", runner.restored("values", Value, 3))
    runner.forget("values")
    assert keep([4, 5, 6]) == [4, 5, 6]


@pytest.mark.parametrize(("size", "expected"), [(1e3, [1, 2, 3]), (1e15, [10, 20, 30])])
def test_saved_blocks_stay_in_memory_only_if_they_fit(runner, tmp_path, size, expected):
    def save(numbers):
        return runner.run("Saving", runner.saved(Blocks.of(numbers).map(Value), "values", Value))

    runner.checkpoint = Checkpoint(str(tmp_path))
    cached = runner.run("Loading", runner.cached(save([1, 2, 3]), size))
    runner.forget("values")
    save([10, 20, 30])
    assert runner.gather("Reading", cached.map(sum)) == expected


def test_progress_moves_within_a_task(runner, tmp_path, monkeypatch):
    """Every task waits at its second block until the coordinator has heard of a first one."""

    def work(block):
        time.sleep(1.1 * (block % 2 == 0 and not (tmp_path / "heard").exists()))
        deadline = time.monotonic() + 60
        while block % 2 and not (tmp_path / "heard").exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return 1

    @contextmanager
    def stage(name, total):
        yield lambda done: done and (tmp_path / "heard").touch()

    monkeypatch.setattr(runner.progress, "stage", stage)
    count = 2 * len(runner.runs(10**6))
    assert runner.fold("Waiting", Blocks.of(range(count)).map(work)) == count


def test_the_tasks_of_a_failed_pass_stop_at_their_next_block(runner, tmp_path):
    def work(block):
        with suppress(FileExistsError):
            (tmp_path / "first").symlink_to(str(block))
        if os.readlink(tmp_path / "first") == str(block):
            raise ZeroDivisionError
        (tmp_path / str(block)).touch()
        time.sleep(0.05)

    with pytest.raises(ZeroDivisionError):
        runner.run("Failing", Blocks.of(range(1600)).map(work))
    runner.close()
    seen = -1
    while seen < (seen := len(list(tmp_path.iterdir()))):
        time.sleep(0.5)
    assert seen < 150


def test_a_saved_record_comes_back_as_it_was(tmp_path):
    record = (
        np.arange(3, dtype="u1"),
        2.5,
        np.ones((2, 0)),
        True,
        "ab",
        np.eye(3),
        np.zeros(0, "i4"),
    )
    files = Checkpoint(str(tmp_path)).blocks("mixed", lambda *fields: fields)
    files.save(record, 0)
    for loaded, given in zip(files.load(0), record, strict=True):
        assert type(loaded) is type(given)
        np.testing.assert_array_equal(loaded, given, strict=True)
    flags = files.load(0)[5].flags
    assert (flags.c_contiguous, flags.aligned, flags.writeable) == (True, True, True)
