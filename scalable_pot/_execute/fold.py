"""A fold in a fixed binary tree over block numbers, which any split into tasks reproduces.

A run of blocks reduces to the few whole subtrees that it covers. Neighbouring runs then complete
each other's, so floating-point sums come out the same, bit for bit, on any cluster.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple

Combine = Callable[[Any, Any], Any]


class Subtree(NamedTuple):
    first: int  # block
    size: int  # a power of two, which divides `first`
    value: Any


def join(combine: Combine, *runs: Iterable[Subtree]) -> list[Subtree]:
    """The largest subtrees that these neighbours make up."""
    stack: list[Subtree] = []
    for right in chain(*runs):
        while stack and stack[-1].size == right.size and stack[-1].first % (2 * right.size) == 0:
            left = stack.pop()
            right = Subtree(left.first, 2 * left.size, combine(left.value, right.value))
        stack.append(right)
    return stack


def total(combine: Combine, *runs: Iterable[Subtree]) -> Any:
    """The fold of runs that cover all blocks."""
    return reduce(combine, (subtree.value for subtree in join(combine, *runs)))
