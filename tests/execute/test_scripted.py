import operator
from typing import NamedTuple

import pytest

from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.checkpoint import Checkpoint
from scalable_pot._execute.choice import choose_runner


class Number(NamedTuple):
    value: int


def test_an_interrupted_pass_computes_no_saved_block_twice(script, tmp_path):
    def attempt():
        runner = choose_runner(None)
        runner.checkpoint = Checkpoint(str(tmp_path))
        saved = runner.saved(Blocks.of(range(5)).map(Number), "numbers", Number)
        return runner.fold("Adding", saved.map(operator.itemgetter(0)))

    script.fail(at="Adding", block=3)
    with pytest.raises(KeyboardInterrupt):
        attempt()
    assert len(script.computed) == 3
    assert attempt() == 10
    assert script.computed == [("numbers", block) for block in range(5)]


def test_cues_come_where_they_are_asked_for(script):
    runner, seen = choose_runner(None), []
    script.call(lambda: seen.append(len(script.passes)))
    script.call(lambda: seen.append("second pass"), at=1)
    script.call(lambda: seen.append("third solve"), at="Solving", skip=2)
    for _ in range(3):
        runner.run("Scanning", Blocks.of(range(2)))
        with runner.progress.stage("Solving"):
            pass
    assert seen == [1, 2, "second pass", 3, "third solve"]
    assert script.stages == ["Scanning", "Solving"] * 3
