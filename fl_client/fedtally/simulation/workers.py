"""Training a simulation's members side by side. The result is the same, bit for bit, as that of one after another."""

import logging
import os
import time
from concurrent.futures import Future
from typing import Any

import loky
import torch
from torch import nn

from fedtally.data import Rows
from fedtally.learning.layout import load_weights, save_weights
from fedtally.learning.recipe import Factory
from fedtally.learning.runtime import SMALL_MODEL, has_gpu
from fedtally.roles.member import Round, Train
from fedtally.simulation import worker

log = logging.getLogger("fedtally")

WORTH_SECONDS = 6.0
"""With less training left, workers take longer to load torch than they save."""
LEAST_SECONDS = 0.02
"""One member's training that is shorter than this is done sooner than it is handed over."""
AHEAD_BYTES = 2**27
"""Of trained weights that wait to be collected."""


class Workers:
    """Each member collects its own result. All of a round's members begin with the same model."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._rows: dict[str, Rows] = {}
        self._joins: dict[str, int] = {}
        self._executors: dict[str, Any] = {}
        self._training: dict[tuple[int, str], Future[tuple[bytes, bytes]]] = {}

    def train_on(self, name: str, rows: Rows, joins: int) -> Train:
        self._rows[name], self._joins[name] = rows, joins

        def train(model: nn.Module, round: Round) -> None:
            if self._executors and (trained := self._collect(name, round, save_weights(model))):
                load_weights(model, trained[0], f"The weights of {name}")
                torch.set_rng_state(torch.frombuffer(bytearray(trained[1]), dtype=torch.uint8))
            else:
                self._train_here(name, model, round)

        return train

    def close(self) -> None:
        for executor in set(self._executors.values()):
            executor.shutdown(kill_workers=True)
        self._most, self._executors, self._training = 1, {}, {}

    def _train_here(self, name: str, model: nn.Module, round: Round) -> None:
        """Time it, to see whether workers would pay."""
        weights = save_weights(model) if self._can_help(model, round) else None
        began = time.thread_time()
        round.fit(model, self._rows[name])
        each_round = (time.thread_time() - began) * sum(map(len, self._rows.values())) / len(self._rows[name])
        long_enough = each_round >= LEAST_SECONDS * len(self._rows)
        if weights and long_enough and each_round * (round.rounds - round.number + 1) >= WORTH_SECONDS:
            self._start()
            # A model file may build another model in another process, as one that draws from NumPy does.
            if (again := self._collect(name, round, weights)) and again[0] != save_weights(model):
                self._give_up("trains to another result")

    def _can_help(self, model: nn.Module, round: Round) -> bool:
        """A large model uses every core as it is, and a worker cannot build a model from a Python function."""
        spec, size = round.recipe.model, sum(tensor.numel() for tensor in model.state_dict().values())
        buildable = not isinstance(spec, Factory) or bool(spec.file)
        alone = min(self._most, len(self._rows)) < 2
        return buildable and not alone and size < SMALL_MODEL and not has_gpu(round.recipe.training.device)

    def _start(self) -> None:
        groups: list[list[str]] = [[] for _ in range(min(self._most, len(self._rows)))]
        for name in sorted(self._rows, key=lambda name: (-len(self._rows[name]), name)):
            min(groups, key=lambda group: sum(len(self._rows[each]) for each in group)).append(name)
        for group in groups:
            rows = {name: (self._rows[name].x, self._rows[name].y) for name in group}
            executor = loky.ProcessPoolExecutor(1, initializer=worker.start, initargs=(os.getpid(), rows))
            self._executors |= dict.fromkeys(group, executor)

    def _collect(self, name: str, round: Round, weights: bytes) -> tuple[bytes, bytes] | None:
        """Members step in the order of their names, so those that follow are set going too."""
        ahead = max(2 * self._most, AHEAD_BYTES // len(weights))
        due = sorted(each for each, joins in self._joins.items() if joins <= round.number and each >= name)[:ahead]
        try:
            self._training = {
                (round.number, each): self._training.get((round.number, each))
                or self._executors[each].submit(worker.train, each, round, weights)
                for each in due
            }
            return self._training.pop((round.number, name)).result()
        except Exception as error:
            self._give_up(f"fails with {type(error).__name__}")
            return None

    def _give_up(self, what: str) -> None:
        """If the fault is the model's own, it then shows as it does without workers."""
        log.warning("A worker process %s, so members now train one after another.", what)
        self.close()
