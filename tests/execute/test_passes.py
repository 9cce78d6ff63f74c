import gc
import operator
import os
import platform
import time
import weakref
from contextlib import closing, contextmanager, suppress
from itertools import pairwise
from typing import NamedTuple

import dask.array as da
import dask.config
import numpy as np
import psutil
import pytest

from scalable_pot import RunError
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.checkpoint import Checkpoint
from scalable_pot._execute.chunks import Chunks
from scalable_pot._execute.passes import Subtree, join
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


@pytest.mark.parametrize("seed", range(20))
def test_runs_that_overlap_or_come_out_of_order_give_the_same_tree(seed):
    def subtrees(blocks):
        return join(lambda *pair: pair, [Subtree(block, 1, block) for block in blocks])

    random = np.random.default_rng(seed)
    ends = [0, *sorted(random.integers(64, size=5)), 64]
    runs = [range(a, random.integers(b, 65)) for a, b in pairwise(ends)]
    parts = [subtrees(runs[index]) for index in random.permutation(len(runs))]
    early = join(lambda *pair: pair, *parts[:3])
    assert join(lambda *pair: pair, early, *parts[3:]) == [(0, 64, tree(0, 64))]


def test_a_checkpoint_path_is_never_a_pattern(tmp_path):
    for root in str(tmp_path), f"memory://{tmp_path.name}":
        plain, odd = (Checkpoint(f"{root}/{name}") for name in ("run1", "run[1]"))
        plain.blocks("values", Value).save(Value(1), 0)
        assert odd.blocks("values", Value).count() == 0
        odd.blocks("values", Value).save(Value(2), 0)
        assert odd.blocks("values", Value).load(0) == (2,)
        odd.delete("values")
        assert not odd.blocks("values", Value).has(0)
        assert plain.blocks("values", Value).load(0) == (1,)


def test_a_missing_checkpoint_is_named_without_its_password():
    with pytest.raises(RunError, match="missing") as error:
        Checkpoint("memory://user:secret@host/run").blocks("values", Value).load(0)
    assert "secret" not in str(error.value)


def test_scopes_keep_saved_work_apart(tmp_path):
    runner = ThreadRunner()
    runner.checkpoint = Checkpoint(str(tmp_path))
    assert runner.remember("value", lambda: Value(1), Value) == (1,)
    with runner.scope("second"):
        assert runner.remember("value", lambda: Value(2), Value) == (2,)
    assert runner.remember("value", lambda: Value(3), Value) == (1,)


def test_a_graph_in_the_old_spelling_is_read_as_blocks(runner):
    """Dask's private conversion of tuples into tasks, which `Chunks` relies on."""
    graph = {("ones", 0): (np.ones, 2), ("twos", 0): (np.add, ("ones", 0), ("ones", 0))}
    array = da.Array(graph, "twos", ((2,),), float)
    assert runner.fold("Adding", Chunks(array).map(np.sum)) == 4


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


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is asked for it")
def test_closing_gives_back_the_memory_that_tasks_have_freed():
    def scatter(_):
        return [np.ones(8_000) for _ in range(3_000)][::100]  # the few left pin the heap

    with closing(ThreadRunner()) as runner:
        kept = runner.gather("Scattering", Blocks.of([0]).map(scatter))
        before = psutil.Process().memory_info().rss
    assert before - psutil.Process().memory_info().rss > 1e8, len(kept)
