"""Mixes rows into groups that are each a random sample of the whole input, and brings answers back.

Blocks form waves of bounded size, each with one block from every stretch of the input. Within a
wave, every block deals its rows to every group. The pieces travel through the checkpoint folder if
there is one, and otherwise through the Dask graph, a few groups at a time.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import List, Task, TaskRef

from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.checkpoint import Checkpoint, Record
from scalable_pot._execute.runner import Runner
from scalable_pot._execute.runner import new_keys as name_tasks
from scalable_pot._types import Array, Ints

WAVE_BLOCKS = 128
_BLOCKS_AT_ONCE = 16  # in memory, so that a block is read about 128 / 16 times at most
_TASKS_PER_THREAD = 2
_BLOCKS_PER_GROUP = 4  # at most, where blocks are so short that pieces cost more than their rows
_SHORT_ROWS = 2**14
_WAVE_STREAM, _DEAL_STREAM = 10, 11


@dataclass(frozen=True)
class Wave:
    """Some blocks, whose rows are dealt in turn to the wave's groups."""

    blocks: tuple[int, ...]
    sizes: tuple[int, ...]  # of those blocks
    groups: int
    seed: int

    def counts(self) -> Ints:
        """How many rows each block deals to each group."""
        dealt = np.cumsum([0, *self.sizes])[:, None]
        received: Ints = (dealt + np.arange(self.groups)[::-1]) // self.groups
        return np.diff(received, axis=0)


class Block(NamedTuple):
    wave: Wave
    slot: int

    def order(self) -> Ints:
        """The block's rows as they are dealt: first all those of the first group, and so on."""
        rng = np.random.default_rng([self.wave.seed, _DEAL_STREAM, self.wave.blocks[self.slot]])
        return rng.permutation(self.wave.sizes[self.slot])

    def bounds(self) -> Ints:
        """Where in that order each group's rows start, and where the last ones end."""
        return np.cumsum([0, *self.wave.counts()[self.slot]])


class Group(NamedTuple):
    wave: Wave
    slot: int
    first: int  # the number of rows in the groups before it

    def bounds(self) -> Ints:
        """Where in the group each block's rows start, and where the last ones end."""
        return np.cumsum([0, *self.wave.counts()[:, self.slot]])


class _Rows(NamedTuple):
    values: Array


_Route = tuple[Sequence[int], Sequence[int]]  # senders, each with one piece for each receiver


class Shuffle:
    """Depends on the blocks' sizes and the seed alone. A group has one to a few blocks' rows."""

    def __init__(self, spans: Sequence[range], least_rows: int, seed: int) -> None:
        waves = _form_waves([len(span) for span in spans], least_rows, seed)
        places = {index: Block(w, slot) for w in waves for slot, index in enumerate(w.blocks)}
        self.blocks = [places[index] for index in range(len(spans))]
        self.groups: list[Group] = []
        self._routes: list[_Route] = []
        first = 0
        for wave in waves:
            start = len(self.groups)
            *firsts, first = accumulate(wave.counts().sum(axis=0).tolist(), initial=first)
            self.groups += [Group(wave, slot, row) for slot, row in enumerate(firsts)]
            self._routes.append((wave.blocks, range(start, len(self.groups))))

    def mix(
        self, values: Blocks[Array], runner: Runner
    ) -> Iterator[tuple[Blocks[Group], Blocks[Array]]]:
        """The groups in order, with their rows. Keep what each lot yields before taking more."""
        pieces = values.map(_deal, Blocks.of(self.blocks))
        for groups, received in _exchange("Mixing", pieces, _Rows, self._routes, runner):
            yield Blocks.of(self.groups[group] for group in groups), received.map(_stack)

    def unmix(
        self, pieces: Blocks[list[Record]], kind: type[Record], runner: Runner
    ) -> Iterator[tuple[Blocks[Block], Blocks[list[Record]]]]:
        """From each group's piece for each block of its wave, each block's piece of each group.

        The blocks come in the order of `returned`.
        """
        routes = [(groups, blocks) for blocks, groups in self._routes]
        for blocks, received in _exchange("Unmixing", pieces, kind, routes, runner):
            yield Blocks.of(self.blocks[block] for block in blocks), received

    @property
    def returned(self) -> list[int]:
        return [block for blocks, _ in self._routes for block in blocks]


def _form_waves(sizes: Sequence[int], least_rows: int, seed: int) -> list[Wave]:
    count = min(math.ceil(len(sizes) / WAVE_BLOCKS), max(sum(sizes) // least_rows, 1))
    # A random turn within each stretch, since a fixed stride could match a period of the input.
    rng = np.random.default_rng([seed, _WAVE_STREAM])
    turns = np.tile(np.arange(count), (math.ceil(len(sizes) / count), 1))
    wave_of = rng.permuted(turns, axis=1).ravel()[: len(sizes)]
    waves = []
    for index in range(count):
        blocks = np.flatnonzero(wave_of == index).tolist()
        own = tuple(sizes[block] for block in blocks)
        worthwhile = max(sum(own) // _SHORT_ROWS, WAVE_BLOCKS // _BLOCKS_PER_GROUP)
        groups = min(len(blocks), worthwhile, max(sum(own) // least_rows, 1))
        waves.append(Wave(tuple(blocks), own, groups, seed))
    return waves


def _deal(values: Array, block: Block) -> list[_Rows]:
    return [_Rows(values[rows]) for rows in np.split(block.order(), block.bounds()[1:-1])]


def _stack(pieces: list[_Rows]) -> Array:
    return np.concatenate([piece.values for piece in pieces])


def _exchange(
    stage: str,
    pieces: Blocks[list[Record]],
    kind: type[Record],
    routes: Sequence[_Route],
    runner: Runner,
) -> Iterator[tuple[list[int], Blocks[list[Record]]]]:
    """Lots of receivers, and the pieces that each one is sent. With a checkpoint, one lot."""
    inboxes = [
        _Inbox(receiver, senders, slot)
        for senders, receivers in routes
        for slot, receiver in enumerate(receivers)
    ]
    if runner.checkpoint is not None:
        name = stage.lower()
        runner.keep(stage, name, pieces.map(_flatten), tuple)
        received = Blocks.of(inboxes).map(_collect, runner.checkpoint, name, kind)
        yield [inbox.receiver for inbox in inboxes], received
        return
    fitting = math.ceil(_BLOCKS_AT_ONCE * len(inboxes) / len(pieces))
    at_once = max(fitting, _TASKS_PER_THREAD * runner.threads)
    for first in range(0, len(inboxes), at_once):
        lot = inboxes[first : first + at_once]
        yield [inbox.receiver for inbox in lot], _through_graph(stage, pieces, lot)


class _Inbox(NamedTuple):
    receiver: int
    senders: Sequence[int]
    slot: int  # which of each sender's pieces is its own


def _flatten(pieces: list[Record]) -> tuple[Any, ...]:
    return tuple(chain.from_iterable(pieces))


def _collect(
    inbox: _Inbox, checkpoint: Checkpoint, name: str, kind: Callable[..., Record]
) -> list[Record]:
    width = len(kind._fields)  # type: ignore[attr-defined]
    fields = slice(inbox.slot * width, (inbox.slot + 1) * width)
    return [checkpoint.load(sender, name, kind, fields) for sender in inbox.senders]


def _through_graph(
    stage: str, pieces: Blocks[list[Record]], lot: Sequence[_Inbox]
) -> Blocks[list[Record]]:
    wanted: dict[int, list[int]] = {}
    for inbox in lot:
        for sender in inbox.senders:
            wanted.setdefault(sender, []).append(inbox.slot)
    outboxes = name_tasks(stage, pieces.pick(wanted).map(_only, Blocks.of(wanted.values())).nodes)
    outbox_of = dict(zip(wanted, map(TaskRef, outboxes), strict=True))
    graph, received = {**pieces.graph, **outboxes}, []
    for inbox in lot:
        # A task per piece, so that no worker is sent more than it needs.
        parts = [Task(None, getitem, outbox_of[sender], inbox.slot) for sender in inbox.senders]
        graph.update(tasks := name_tasks("piece", parts))
        received.append(List(*map(TaskRef, tasks)))
    return Blocks(tuple(received), graph)


def _only(pieces: list[Record], slots: list[int]) -> dict[int, Record]:
    return {slot: pieces[slot] for slot in slots}
