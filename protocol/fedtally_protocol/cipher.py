"""What the contract, the members and the trustees need from a cipher.

A member seals a vector of integers under one fresh seed for each share. The holders of a share learn its seed, and
answer linear queries with it. One answer from every share opens the query's result and nothing else.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.int64]
Directions = Sequence[NDArray[np.signedinteger[Any]]]
Bytes = bytes | memoryview
"""Large ones are views, since a copy costs more than masking them does."""

SEED_BYTES = 32


class Unopenable(Exception):
    """The answers do not open what was asked."""


@dataclass(frozen=True, slots=True)
class Shape:
    """What is fixed for a whole task."""

    context: bytes
    """Unique to the channel and the task."""
    length: int
    """How many values an update has."""
    bits: int
    """Every value, and every sum that will be asked for, lies strictly between -2^(bits-1) and 2^(bits-1)."""


@dataclass(frozen=True, slots=True)
class Term:
    """One sealed update in a query."""

    weight: int
    sealed: Callable[[slice], Bytes]
    """Reads a range of the sealed update's bytes. A cipher calls it only if it needs the bytes."""
    seed: bytes | None = None
    """A holder's seed for this update. One that did not open is None, and counts as a mask of zero."""


@dataclass(frozen=True, slots=True)
class Probe:
    """What is asked about each update of a round, before any is accepted. Only `masked` opens numbers."""

    challenge: bytes
    """Unknown to everyone until submissions have closed."""
    projections: Sequence[tuple[int, int, int]] = ()
    """(start, stop, count): `count` random projections of that slice of the update."""
    directions: int = 0
    """How many given directions follow the projections."""


class Cipher(Protocol):
    """Built from a `Shape` alone. Every result follows from the arguments alone."""

    @property
    def sealed_size(self) -> int: ...

    def seal(self, values: Vector, seeds: Sequence[bytes]) -> Bytes:
        """Seal an update under one seed for each share. `values` is used up, as fresh memory is dear."""

    def answer_probe(self, share: int, probe: Probe, directions: Directions, updates: Sequence[Term]) -> Bytes:
        """Answer for one share about each update. A direction shorter than an update is padded with zeros."""

    def open_probe(
        self, answers: Sequence[Bytes], probe: Probe, updates: Sequence[Term]
    ) -> list[tuple[int, ...] | None]:
        """Return each update's projections and then its products, or None if it is malformed."""

    def answer_sum(self, share: int, terms: Sequence[Term]) -> Bytes:
        """Answer for one share of a weighted sum. Every such answer of a task has the same length."""

    def open_sum(self, answers: Sequence[Bytes], terms: Sequence[Term]) -> Vector:
        """Return the weighted sum, or raise `Unopenable`."""
