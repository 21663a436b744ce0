"""The floating-point results of a task. The leader proposes them; the committee and the auditor check them."""

from collections.abc import Iterable
from statistics import median_low
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedtally.data import Rows
from fedtally.learning import directions, metrics, training
from fedtally.learning.runtime import threads_for
from fedtally.learning.scorer import Scorer
from fedtally.learning.workbench import Workbench
from fedtally_chaincode.review import direction_bytes
from fedtally_chaincode.state import State
from fedtally_protocol import boxes, slices
from fedtally_protocol.blob import Blob, from_vector, to_vector
from fedtally_protocol.bundle import Bundle
from fedtally_protocol.cipher import Bytes
from fedtally_protocol.fixed_point import Floats
from fedtally_protocol.task import Half, Subject, Task
from fedtally_protocol.valuation import UTILITY_UNIT, Coalitions, Evidence

DIRECTION_TOLERANCE = 0.05
"""How far a proposed unit direction may lie from one's own."""
UNLIKE_ERRORS = 8
"""In standard errors, so that chance does not cost an honest publisher its payout."""
KEPT_UTILITIES = 2**16


def recorded(utilities: NDArray[np.floating[Any]]) -> Bytes:
    return from_vector(np.rint(utilities * UTILITY_UNIT).astype(np.int64))


class Reviewer:
    """Works from one half of the hold-out. Building one raises `WrongKey` or `InputError` if that half is unusable."""

    def __init__(self, bench: Workbench, state: State, task: Task, half: Half, key: bytes) -> None:
        self._bench, self._state, self._task, self._key = bench, state, task, key
        self.rows = bench.remember(
            half,
            key,
            lambda: Rows.from_bytes(
                boxes.decrypt(state.read(task.materials.holdout(half).rows), key, boxes.label(half)),
                bench.recipe.schema,
            ),
        )

    def result(self, subject: Subject, index: int) -> NDArray[np.floating[Any]]:
        with threads_for(self._bench.layout.size.length):
            return self._bench.remember("result", (self._key, subject, index), lambda: self._compute(subject, index))

    def proposal(self, subject: Subject, index: int) -> Bytes:
        """Directions are encrypted one by one, so that a reader never holds several copies of them all."""
        result = self.result(subject, index)
        if result.ndim == 1:
            return recorded(result)
        encrypted = np.empty((len(result), direction_bytes(self._task)), np.uint8)
        rounded = np.empty(result.shape[1], "<i4")
        for number, direction in enumerate(result):
            for place in slices.cut(len(rounded)):
                rounded[place] = np.rint(direction[place].astype(np.float32) * self._task.scale.direction)
            boxes.encrypt_into(encrypted[number].data, rounded.data.cast("B"), self._key, self._label(number))
        return encrypted.ravel().data

    def agrees(self, subject: Subject, index: int, proposal: Blob) -> bool:
        own = self.result(subject, index)
        if own.ndim == 1:
            return bool(self.deviations(to_vector(self._state.read(proposal)) / UTILITY_UNIT, own).max() <= 1)

        def distance(number: int) -> float:
            difference = self._direction(proposal, number) / self._task.scale.direction
            difference -= own[number]
            # BLAS would start its threads for this, and they would then spin.
            return float(np.sqrt(np.einsum("i,i", difference, difference)))

        try:
            return all(distance(number) <= DIRECTION_TOLERANCE for number in range(len(own)))
        except boxes.WrongKey:
            return False

    def deviations(self, utilities: Floats, own: NDArray[np.floating[Any]]) -> Floats:
        """How many tolerances each utility lies from one's own."""
        tolerance = metrics.tolerance(self._task.terms.metric, self.rows.y)
        return np.asarray(abs(utilities - own) / np.maximum(1, abs(own)) / tolerance)

    def worth(self, coalitions: Iterable[NDArray[np.bool_]]) -> Floats:
        """Return the utility of each coalition, given as which players are in it."""
        with threads_for(self._bench.layout.size.length):
            models, known = self._bench.remember("game", self._key, self._game)
            marks = np.array(list(coalitions))
            asked = [np.packbits(inside).tobytes() for inside in marks]
            worths = {each: known[each] for each in asked if each in known}
            new = {each: number for number, each in enumerate(asked) if each not in worths}
            if new:
                worths.update(zip(new, self._utilities(models(marks[list(new.values())])), strict=True))
            # Every sample holds the smallest and the largest coalitions again.
            if len(known) < KEPT_UTILITIES:
                known |= worths
            return np.array([worths[each] for each in asked])

    def understates(self, screening: "Reviewer") -> bool:
        """Whether training gained plainly less on this half than on the other, which halves of one hold-out do not.

        A publisher could otherwise keep the model and its budget, with a scoring set on which nothing improves.
        """
        own, other = self._gains(), screening._gains()
        error = np.sqrt(own.var() / len(own) + other.var() / len(other))
        return bool(other.mean() - own.mean() > max(UNLIKE_ERRORS * error, other.mean() / 4))

    def _gains(self) -> Floats:
        bench, rows = self._bench, self.rows
        models = (bench.at(bench.offset(opened)) for opened in (0, self._task.opened))
        outputs = [training.predict(model, rows.x, bench.recipe.schema) for model in models]
        return metrics.losses(outputs[0], rows.y, bench.recipe) - metrics.losses(outputs[1], rows.y, bench.recipe)

    def directions(self, blob: Blob | None) -> NDArray[np.int32]:
        """Decrypt accepted directions, one to a row. They take the place of this node's own."""

        def read() -> NDArray[np.int32]:
            count = blob.size // direction_bytes(self._task) if blob else 0
            rows = np.empty((count, self._task.materials.size.parameters), np.int32)
            for number in range(count):
                assert blob is not None
                rows[number] = self._direction(blob, number)
            return rows

        return self._bench.remember("result", (self._key, blob), read)

    def _direction(self, blob: Blob, number: int) -> NDArray[np.int32]:
        size = direction_bytes(self._task)
        encrypted = self._state.read(blob, slice(number * size, (number + 1) * size))
        return np.frombuffer(boxes.decrypt(encrypted, self._key, self._label(number)), "<i4")

    def _label(self, number: int) -> bytes:
        return self._task.label("direction", number)

    def _compute(self, subject: Subject, index: int) -> NDArray[np.floating[Any]]:
        bench, state, task = self._bench, self._state, self._task
        if subject is Subject.DIRECTIONS:
            counts = [member.rows for member in state.admitted(task).values() if (member.first_round or 0) <= index]
            return directions.for_round(bench, self.rows, index, median_low(counts))
        if subject is Subject.CURVE:
            return np.array(self._utilities(enumerate(map(bench.offset, range(task.opened + 1)))))
        valuation = state.valuation(task)
        if subject is Subject.BASIS:
            return directions.for_valuation(bench, self.rows, task.opened, valuation.basis)
        bits = np.arange(len(valuation.players))
        return self.worth((mask >> bits & 1) > 0 for mask in valuation.batch(index))

    def _game(self) -> tuple[Coalitions, dict[bytes, float]]:
        """Return what builds models, and the utilities that are known, by packed marks: at first the empty one's."""
        task = self._task
        assert task.opening is not None
        basis = Bundle(self.directions(task.directions), task.scale.direction)
        evidence = Evidence(to_vector(self._state.read(task.opening)), basis, self._bench.offset)
        valuation = self._state.valuation(task)
        nobody = np.packbits(np.zeros(len(valuation.players), bool)).tobytes()
        return valuation.coalitions(evidence), {nobody: self._utilities([(0, self._bench.offset(0))])[0]}

    def _utilities(self, models: Iterable[tuple[int, Floats]]) -> list[float]:
        """Return the utilities of numbered models, in the order of their numbers."""
        bench = self._bench
        scorer = bench.remember("scorer", self._key, lambda: Scorer(bench, self.rows, self._task.terms.metric))
        return [utility for _, utility in sorted(scorer.utilities(models).items())]
