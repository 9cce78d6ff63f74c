"""Seeded hashes: what breaks ties and draws samples, so that position decides nothing."""

from typing import Any

import numpy as np
import scipy.sparse

from scalable_pot._numerics.jit import kernel, step
from scalable_pot._types import Array, Floats, Ints

_BITS = 52  # what a float64 in [0, 1) holds exactly
_MASK = np.uint64(2**_BITS - 1)
_ODD = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = (np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB), _ODD)


def lottery(rows: Ints, seed: int, stream: int = 0) -> Floats:
    """A ticket in [0, 1) for each row number. No two rows hold the same one."""
    salt = np.random.SeedSequence([seed, stream]).generate_state(1, np.uint64)[0]
    return _tickets(rows.astype(np.uint64), salt)


@kernel
def _tickets(rows: Array, salt: np.uint64) -> Floats:
    tickets = np.empty(len(rows))
    for i in range(len(rows)):
        h = (rows[i] + salt) & _MASK
        for odd in _ROUNDS:  # each step is a bijection on 52 bits
            h = ((h ^ (h >> np.uint64(26))) * odd) & _MASK
        tickets[i] = h / 2.0**_BITS
    return tickets


@kernel
def mix(h: np.uint64, word: np.uint64) -> np.uint64:
    h = (h ^ word) * _ODD
    return h ^ (h >> np.uint64(29))


def row_hashes(values: Any) -> Array:
    """A uint64 for each row of a dense or CSR matrix, which depends on the row's values alone."""
    if not scipy.sparse.issparse(values):
        return _hash_rows(_words(np.add(values, 0, dtype=np.float64)))
    if not values.has_canonical_format:
        values = values.copy()
        values.sum_duplicates()
    words = _words(np.add(values.data, 0, dtype=np.float64)[:, None]).ravel()
    return _hash_sparse_rows(values.indptr.astype(np.int64), values.indices.astype(np.int64), words)


def distinct_rows(values: Array) -> tuple[Ints, Ints]:
    """The first copy of each distinct row, and for each row its index among those."""
    words = _words(values + 0)  # adding 0 turns -0.0 into 0.0
    return _distinct(words, _hash_rows(words))


@kernel
def _hash_rows(words: Array) -> Array:
    hashes = np.empty(len(words), np.uint64)
    for i in range(len(words)):
        h = np.uint64(0)
        for k in range(words.shape[1]):
            h += _hash_cell(k, words[i, k])
        hashes[i] = mix(h, h >> np.uint64(32))
    return hashes


@kernel
def _hash_sparse_rows(start: Ints, column: Ints, words: Array) -> Array:
    hashes = np.empty(len(start) - 1, np.uint64)
    for i in range(len(hashes)):
        h = np.uint64(0)
        for entry in range(start[i], start[i + 1]):
            h += _hash_cell(column[entry], words[entry])
        hashes[i] = mix(h, h >> np.uint64(32))
    return hashes


@step
def _hash_cell(column: int, word: np.uint64) -> np.uint64:
    """Cells are hashed apart and summed, so several go at once, and a zero can be left out."""
    return mix(mix(np.uint64(column) * _ODD, word), _ODD) if word else np.uint64(0)


@kernel
def _distinct(words: Array, hashes: Array) -> tuple[Ints, Ints]:
    n, size = len(words), 4
    while size < 2 * n:
        size *= 2
    table = np.full(size, -1, np.int32)
    first, group = np.empty(n, np.int32), np.empty(n, np.int32)
    count = 0
    for i in range(n):
        slot = np.int64(hashes[i] >> np.uint64(1)) & (size - 1)
        while table[slot] >= 0:
            seen = first[table[slot]]
            if hashes[seen] == hashes[i] and _same_row(words, seen, i):
                break
            slot = (slot + 1) & (size - 1)
        if table[slot] < 0:
            table[slot], first[count] = count, i
            count += 1
        group[i] = table[slot]
    return first[:count], group


@kernel
def _same_row(words: Array, a: int, b: int) -> bool:
    differences = 0
    for k in range(words.shape[1]):
        differences += words[a, k] != words[b, k]
    return differences == 0


def fingerprint(values: Array) -> int:
    """Notices a changed input, at the speed of memory. It is no defence against a forger."""
    return int(_fold_words(_words(values).ravel()))


@kernel
def _fold_words(words: Array) -> np.uint64:
    h = np.uint64(len(words))
    for word in words:
        h = mix(h, word)
    return h


def _words(values: Array) -> Array:
    """The bits of each row, as 64-bit words."""
    word = np.uint64 if values.shape[1] * values.itemsize % 8 == 0 else f"u{values.itemsize}"
    return np.require(np.ascontiguousarray(values).view(word), np.uint64, "W")
