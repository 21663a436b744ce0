"""What the contract and the committee need from a way of valuing members."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from fedtally_protocol.bundle import Bundle
from fedtally_protocol.cipher import Vector
from fedtally_protocol.fixed_point import Floats
from fedtally_protocol.query import Query
from fedtally_protocol.task import Member, Round, Task
from fedtally_protocol.terms import Size

UTILITY_UNIT = 10**9
"""Utilities are recorded as whole billionths."""
BATCH = 1024
"""How many coalitions the leader scores in one proposal."""
MOST_EXACT = 12
"""With more players, the values are sampled."""
LEARNT_PERCENT = 95


def learning_rounds(curve: Sequence[int]) -> int:
    """Count the opened rounds until the utility had made nearly all of its greatest gain."""
    needed = LEARNT_PERCENT * (max(curve) - curve[0])
    return next(opened for opened, utility in enumerate(curve) if 100 * (utility - curve[0]) >= needed)


Coalitions = Callable[[NDArray[np.bool_]], Iterator[tuple[int, Floats]]]
"""Given a row for each coalition that marks its players, at least one, it yields each row's number and model.

A model is given less the initial weights, and lasts until the next. They come in whatever order costs least.
"""


@dataclass(frozen=True)
class Evidence:
    """What the committee has to build coalitions' models from."""

    opened: Vector
    basis: Bundle
    """The verified directions, each of length 1 or 0."""
    offset: Callable[[int], Floats]
    """The global model after so many opened rounds, less the initial weights."""


class Valuation(ABC):
    basis: ClassVar[int]
    """How many directions the committee must verify before the trustees answer."""
    disclosure: ClassVar[str]
    """What is opened about one member, in words, with a place for how many numbers that is."""

    @classmethod
    @abstractmethod
    def opens(cls, size: Size) -> int:
        """How many numbers are opened about one member."""

    def __init__(self, task: Task, members: Mapping[str, Member], rounds: Sequence[Round]) -> None:
        self.task = task
        self.rounds = self.usable([round for round in rounds if round.update])
        accepted = {account for round in self.rounds for account in round.weights}
        self.players = sorted(accepted, key=lambda account: members[account].name)
        self.rows = np.array([members[account].rows for account in self.players], np.float64)

    def usable(self, opened: list[Round]) -> list[Round]:
        return opened

    def batch(self, index: int) -> range:
        """The coalitions of one proposal, as bit masks over the players. Past the last batch there are none."""
        return range(1 << len(self.players))[index * BATCH : (index + 1) * BATCH]

    def conduct(self) -> dict[str, Fraction]:
        """The part of its Shapley value that each player is paid for, from the rounds' verdicts alone."""
        return dict.fromkeys(self.players, Fraction(1))

    @abstractmethod
    def queries(self) -> list[Query]:
        """All that this valuation opens."""

    @abstractmethod
    def coalitions(self, evidence: Evidence) -> Coalitions: ...
