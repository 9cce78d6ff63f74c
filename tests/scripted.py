"""A runner that records what a run does, and fails or calls back where a test says.

Inside `with scripted() as script:`, or with the `script` fixture, every public call and command of
this thread runs on it. A pass goes through its blocks in order, on one thread.

    script.fail(at="Scanning", block=3)  # Ctrl-C, once three blocks are done
    with pytest.raises(KeyboardInterrupt):
        solve_pu(unlabeled, positives, 0.3, out=out)
    solve_pu(unlabeled, positives, 0.3, out=out)
    assert not script.repeated
"""

from collections import Counter
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.choice import running_on
from scalable_pot._execute.progress import Progress
from scalable_pot._execute.threads import ThreadRunner


@dataclass
class Cue:
    action: Callable[[], object]
    at: str | int | None
    skip: int
    block: int


@dataclass
class Script:
    """The records go on across calls, so that a run and its rerun can be compared."""

    passes: list[str] = field(default_factory=list)  # the stage of each round of tasks
    stages: list[str] = field(default_factory=list)  # those, and the coordinator's ("Solving")
    computed: list[tuple[str, int]] = field(default_factory=list)  # saved blocks: name, number
    cues: list[Cue] = field(default_factory=list)

    @property
    def repeated(self):
        """The work for `runner.saved` or `runner.remember` that was done more than once."""
        return [work for work, times in Counter(self.computed).items() if times > 1]

    def call(self, action, *, at=None, skip=0, block=0):
        """Call `action()` before every pass or, given `at`, once.

        `at` is a pass's number, counted from 0 and from now on, or a stage's name, of which `skip`
        occurrences go by first. The call comes when `block` blocks of that stage are done.
        """
        at = at + len(self.passes) if isinstance(at, int) else at
        self.cues.append(Cue(action, at, skip, block))

    def fail(self, error=KeyboardInterrupt, *, at, skip=0, block=0):
        """Raise `error` once, where `call` would call."""
        self.call(partial(_raise, error), at=at, skip=skip, block=block)

    def clear(self):
        """Forget the records and the cues."""
        for entries in (self.passes, self.stages, self.computed, self.cues):
            entries.clear()

    def begin(self, stage, is_pass):
        """Record a stage, and return the cues that belong to it."""
        self.stages.append(stage)
        places = [stage]
        if is_pass:
            places += [None, len(self.passes)]
            self.passes.append(stage)
        due = [cue for cue in self.cues if cue.at in places and cue.skip == 0]
        for cue in self.cues:
            if cue.at == stage and cue.skip > 0:
                cue.skip -= 1
        self.cues[:] = [cue for cue in self.cues if cue.at is None or cue not in due]
        return due


class ScriptedRunner(ThreadRunner):
    def __init__(self, script=None, threads=1):
        """`threads` is only what the runner claims to have."""
        super().__init__()
        self.script, self._threads = script or Script(), threads
        self.progress = ScriptedProgress(self.script)

    @property
    def threads(self):
        return self._threads

    def runs(self, blocks):
        return [range(blocks)] if blocks else []

    def saved(self, blocks, name, kind):
        return super().saved(
            blocks.map(self._note, self.prefix + name, Blocks.of(range(len(blocks)))), name, kind
        )

    def remember(self, name, work, kind):
        return super().remember(name, lambda: self._note(work(), self.prefix + name, 0), kind)

    def _note(self, value, name, block):
        self.script.computed.append((name, block))
        return value

    def _run(self, work):
        self.progress.next_is_pass = True
        return super()._run(work)


class ScriptedProgress(Progress):
    def __init__(self, script):
        super().__init__()
        self.script, self.next_is_pass = script, False

    @contextmanager
    def stage(self, name, total=1):
        is_pass, self.next_is_pass = self.next_is_pass, False
        cues = self.script.begin(name, is_pass)
        with super().stage(name, total) as report:

            def advance(done):
                report(done)
                for cue in [cue for cue in cues if cue.block <= done]:
                    cues.remove(cue)
                    cue.action()

            advance(0)
            yield advance


@contextmanager
def scripted(threads=1):
    script = Script()
    with running_on(partial(ScriptedRunner, script, threads)):
        yield script


def _raise(error):
    raise error
