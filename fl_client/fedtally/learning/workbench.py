"""A task's model on this machine, at any point of its training."""

import copy
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
from torch import nn

from fedtally.errors import InputError
from fedtally.learning.layout import Layout, load_weights
from fedtally.learning.models import build_model
from fedtally.learning.recipe import read_recipe
from fedtally_chaincode.state import State
from fedtally_protocol import slices
from fedtally_protocol.blob import Blob, to_vector
from fedtally_protocol.cipher import Vector
from fedtally_protocol.fixed_point import Floats
from fedtally_protocol.task import Task

T = TypeVar("T")

KEPT_VALUES = 2**24
"""How much of the trajectory stays in memory. The rest is read from the ledger again."""
READ_VALUES = 2**21
"""How much of an update is read at a time."""


class Workbench:
    """Everything here follows from the ledger, so it can be thrown away and made again."""

    def __init__(self, state: State, task: Task) -> None:
        self.recipe = read_recipe(state, task)
        self._model = build_model(self.recipe)
        load_weights(self._model, state.read(task.materials.weights), f"The initial weights of task {task.name}")
        self.layout = Layout(self._model, self.recipe.schema)
        if self.layout.size != task.materials.size:
            raise InputError(f"The model of task {task.name} is not of the size that it states. Ask its publisher.")
        self._initial = self.layout.flatten(self._model.state_dict())
        self._updates: list[Blob | None] = []
        self._offsets: dict[int, Vector] = {}
        self._buffers = [np.zeros(self.layout.size.buffers)]
        self._memo: dict[str, tuple[Hashable, Any]] = {}

    def follow(self, state: State, task: Task) -> None:
        """Note the rounds that have ended."""
        self._state, self._unit = state, task.scale.unit
        for number in range(len(self._updates) + 1, task.round):
            self._updates.append(state.rounds.need(task.name, number).update)

    def opened_before(self, round: int) -> int:
        return sum(update is not None for update in self._updates[: round - 1])

    def offset(self, opened: int) -> Floats:
        """The global model after so many opened rounds, less the initial weights."""
        offset = self._summed(opened) / self._unit
        if self.layout.size.buffers:
            offset[self.layout.size.parameters :] = self._buffers_after(opened)
        return offset

    def mean_update(self, opened: int, place: slice | None = None) -> Vector:
        """The update of the round that was opened in this place, from 1, in units; or a range of its values."""
        update = [update for update in self._updates if update][opened - 1]
        return to_vector(self._state.read(update, slice(8 * place.start, 8 * place.stop) if place else slice(None)))

    def _buffers_after(self, opened: int) -> Floats:
        """A buffer's change is in units of the round's own statistics, so the rounds are taken in order."""
        first = self.layout.size.parameters
        for number in range(len(self._buffers), opened + 1):
            start = self._initial.copy()
            start[first:] += self._buffers[-1]
            change = self.mean_update(number)[first:] / self._unit * self.layout.buffer_units(start)
            self._buffers.append(self._buffers[-1] + change)
        return self._buffers[opened]

    def _summed(self, opened: int) -> Vector:
        if opened not in self._offsets:
            known = min([0, *self._offsets], key=lambda count: abs(count - opened))
            total = self._offsets[known].copy() if known else np.zeros(len(self._initial), np.int64)
            if len(self._offsets) >= KEPT_VALUES // len(total) and self._offsets:
                del self._offsets[next(iter(self._offsets))]
            move = np.add if opened > known else np.subtract
            for number in range(min(known, opened) + 1, max(known, opened) + 1):
                for place in slices.cut(len(total), READ_VALUES):
                    move(total[place], self.mean_update(number, place), out=total[place])
            self._offsets[opened] = total
        return self._offsets[opened]

    def at(self, offset: Floats, model: nn.Module | None = None) -> nn.Module:
        """Set a model to `offset`, which is used up. By default, lend this bench's own, which must not be trained."""
        model = self._model if model is None else model
        offset += self._initial
        self.layout.fill(model, offset)
        return model

    def copy_at(self, opened: int) -> nn.Module:
        return copy.deepcopy(self.at(self.offset(opened)))

    def train(self, opened: int, train: Callable[[nn.Module], None]) -> Floats:
        """Return the update that `train` makes to a copy of the global model."""
        model = self.copy_at(opened).train()
        train(model)
        return self.layout.difference(model, self._model)

    def remember(self, slot: str, key: Hashable, compute: Callable[[], T]) -> T:
        """Keep each slot's latest result."""
        if slot not in self._memo or self._memo[slot][0] != key:
            # The old result goes first, as it can be most of a node's memory.
            self.forget(slot)
            self._memo[slot] = key, compute()
        result: T = self._memo[slot][1]
        return result

    def forget(self, slot: str) -> None:
        self._memo.pop(slot, None)


class Workbenches:
    """The roles of a simulation share these, so that what they would all compute alike is computed once."""

    def __init__(self, *, repeatable: bool = False) -> None:
        self.repeatable = repeatable
        """Whether the same task gives the same model and payouts each time, as a simulation should.

        Challenges then follow from the task's seed, which would let a real member foresee them. An update's random
        bits follow from the update itself, and so are still its owner's secret. Keys are fresh either way.
        """
        self._benches: dict[str, Workbench] = {}

    def of(self, state: State, task: Task) -> Workbench:
        if task.context not in self._benches:
            self._benches[task.context] = Workbench(state, task)
        bench = self._benches[task.context]
        bench.follow(state, task)
        return bench
