"""A member: trains on data that never leaves its machine, and submits a sealed update each round."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from torch import nn

from fedtally.channel import Action, Channel, Sent
from fedtally.data import Rows
from fedtally.errors import SitOut
from fedtally.learning import training
from fedtally.learning.recipe import Recipe
from fedtally.learning.runtime import seeded, threads_for
from fedtally.learning.workbench import Workbenches
from fedtally.roles.role import Role
from fedtally_chaincode.rounds import submit_update
from fedtally_chaincode.state import State
from fedtally_protocol import task as records
from fedtally_protocol.blob import Chunks, split
from fedtally_protocol.cipher import Vector
from fedtally_protocol.ciphers import seal
from fedtally_protocol.fixed_point import OutOfRange
from fedtally_protocol.posts import Submission
from fedtally_protocol.task import Task

log = logging.getLogger("fedtally")


@dataclass(frozen=True)
class Round:
    """What a member's training function is told."""

    number: int
    """From 1."""
    rounds: int
    recipe: Recipe
    """The task's schema and training settings."""

    def fit(self, model: nn.Module, rows: Rows) -> None:
        """Train as the task says."""
        training.fit(model, rows, self.recipe)


Train = Callable[[nn.Module, Round], None]
"""Trains the model in place. It may raise `SitOut` to send nothing this round."""


def train_on(rows: Rows) -> Train:
    return lambda model, round: round.fit(model, rows)


def seeded_for(name: str, round: Round) -> AbstractContextManager[None]:
    return seeded(round.recipe.seed, "member", name, round.number)


class Member(Role):
    def __init__(self, channel: Channel, task_name: str, train: Train, benches: Workbenches | None = None) -> None:
        super().__init__(channel, task_name)
        self._train = train
        self._benches = benches or Workbenches()
        self._seat: records.Member | None = None
        self._submission: tuple[int, Action | None] = 0, None

    def takes_part(self, task: Task) -> bool:
        if self._seat is None:
            self._seat = self.state.members.get(task.name, self.channel.account)
        return self._seat is not None

    def duty(self, task: Task, stalled: bool) -> Action | None:
        if not task.takes_updates or self._submission == (task.round, None) or not self.takes_part(task):
            return None
        assert self._seat and self._seat.first_round
        if self._seat.first_round > task.round or self._on_ledger(task):
            self._submission = task.round, None
        elif self._submission[0] != task.round:
            # It is kept until the ledger shows it, so that a dropped connection costs no second training.
            self._submission = task.round, self._submit(task, self._seat)
        return self._submission[1]

    def finish(self, sent: Sent) -> None:
        super().finish(sent)
        if sent.call.function == submit_update.name and self._on_ledger(self.task):
            self._submission = self.task.round, None

    def _on_ledger(self, task: Task) -> bool:
        return self.state.submissions.get(task.name, task.round, self.channel.account) is not None

    def _submit(self, task: Task, seat: records.Member) -> Action:
        try:
            submission, chunks = self.sealed(task, self.update(self.state, task, seat))
        except SitOut as reason:
            log.warning("%s sits out round %d of %s: %s", seat.name, task.round, task.name, reason)
            submission, chunks = Submission(), {}
        return Action.of(submit_update, task.name, task.round, submission).carrying(chunks, task.name)

    def update(self, state: State, task: Task, seat: records.Member) -> Vector:
        bench = self._benches.of(state, task)
        round = Round(task.round, task.terms.rounds, bench.recipe)
        with threads_for(bench.layout.size.length), seeded_for(seat.name, round):
            update = bench.train(task.opened, lambda model: self._train(model, round))
        try:
            return task.scale.quantise(
                update, seat.rows, hashlib.sha256(update.data).digest() if self._benches.repeatable else None
            )
        except OutOfRange:
            name, length = bench.layout.worst(update)
            if not np.isfinite(length):
                raise SitOut(
                    f"tensor {name!r} holds NaN or infinity. Check the data, or lower the learning rate."
                ) from None
            raise SitOut(
                f"tensor {name!r} moved by {length:.3g}, which takes the update past the task's range of "
                f"{task.scale.range}. Lower the learning rate, scale the inputs, or ask for a wider `range`."
            ) from None

    def sealed(self, task: Task, values: Vector) -> tuple[Submission, Chunks]:
        data, seeds = seal(task, self.channel.account, values)
        blob, chunks = split(data)
        return Submission(blob, seeds), chunks
