"""`path`: a coalition travels along the global model's own path, faster or slower, and ends a little to one side.

It opens a dozen numbers about each member, and no vector. The contract runs `queries` and `conduct`, which are in
integers. The committee runs `coalitions`.
"""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from statistics import median_low

import numpy as np
from numpy.typing import NDArray

from fedtally_protocol import lengths, slices
from fedtally_protocol.fixed_point import COEFFICIENT_SUM, Floats
from fedtally_protocol.lengths import ONE
from fedtally_protocol.query import Part, Query
from fedtally_protocol.task import Member, Round, Task, Verdict
from fedtally_protocol.terms import Size
from fedtally_protocol.valuation import Coalitions, Evidence, Valuation

SLICES = 10
MOST_STRETCH = 4
"""Each update is valued as if it had its expected length, so that scaling gains nothing, up to this factor."""
MOST_QUALITY = 3
LEAST_JUDGED = 20
"""So many of a member's first accepted updates are judged by their length, however soon the model learns."""
SIDE_STEP = 0.7
"""How much of its members' residual a coalition keeps. Training would have corrected the rest."""
RIDGE = 1e-4
TINY = 1e-30
BUILT_VALUES = 2**22
"""Of the coalitions' models that are built at once."""


class Path(Valuation):
    basis = 1 + SLICES
    """The direction of the whole journey, and one loss gradient for each slice of the scoring set."""
    disclosure = "{} products, and no vector"

    @classmethod
    def opens(cls, size: Size) -> int:
        return 1 + cls.basis

    def __init__(self, task: Task, members: Mapping[str, Member], rounds: Sequence[Round]) -> None:
        super().__init__(task, members, rounds)
        self._steps = [lengths.steps(members[account].rows, task.materials.batch_size) for account in self.players]

    def queries(self) -> list[Query]:
        whole, late = ([self._sum(account, fading)[0] for account in self.players] for fading in (False, True))
        return [Query(whole, range(1)), Query(late, range(self.basis))]

    def conduct(self) -> dict[str, Fraction]:
        """Loss falls fastest at first, so without this one accepted round would earn most of a share."""
        usual_steps = median_low(self._steps)
        parts = {}
        for account, steps in zip(self.players, self._steps, strict=True):
            verdicts = [round.verdicts[account] for round in self.rounds if account in round.verdicts]
            ratios = [_length_ratio(verdict) for verdict in verdicts if verdict.weight]
            # Once the model has learnt, a member's length says how hard its rows are, and nothing of its conduct.
            early = sum(account in round.weights for round in self.rounds[: self.task.learning])
            judged = ratios[: max(early, LEAST_JUDGED)]
            ratio = sum(judged) // len(judged)
            # Few steps are mostly noise, which makes an honest update longer than expected.
            excess = max(1, ratio * min(ONE, lengths.fourth_root(steps, usual_steps)) // ONE)
            by_length = min(ONE, 7 * ONE**2 // (5 * excess), 2 * ratio)
            parts[account] = Fraction(by_length * len(ratios) // sum(not each.missed for each in verdicts), ONE)
        return parts

    def coalitions(self, evidence: Evidence) -> Coalitions:
        count, last, basis = len(self.players), len(self.rounds), evidence.basis
        weights = [round.weights for round in self.rounds]
        accepted = np.array([[account in weight for account in self.players] for weight in weights], np.float64)
        share = self.rows / self.rows.sum()

        progress = evidence.opened[:count] * self._worth(fading=False)
        travelled = np.diff([basis.products(evidence.offset(opened))[0] for opened in range(last + 1)])
        speed = _speeds(progress / np.maximum(travelled @ accepted, TINY), self._steps, share, accepted.mean(axis=0))

        late = evidence.opened[count:].reshape(count, -1) * self._worth(fading=True)[:, None]
        part = speed * (0.5 ** np.arange(last)[::-1] @ accepted)
        residual = late - np.outer(part / max(share @ part, TINY), share @ late)
        side = SIDE_STEP * np.linalg.solve(basis.gram() + RIDGE * np.eye(basis.count), residual.T).T

        present = accepted * share
        pull = present * speed / (present @ speed / present.sum(axis=1))[:, None]

        def models(marks: NDArray[np.bool_]) -> Iterator[tuple[int, Floats]]:
            """Walk the path once, as a long one is read from the ledger. Neighbours on it are built together."""
            position = np.minimum((marks @ pull.T / np.maximum(marks @ present.T, TINY)).sum(axis=1), last)
            before = np.minimum(position.astype(int), last - 1)
            aside = marks @ (share[:, None] * side) / (marks @ share)[:, None]
            length = self.task.materials.size.length
            space = np.empty((min(len(marks), max(1, BUILT_VALUES // length)), length))
            for opened in np.unique(before).tolist():
                start, step = evidence.offset(opened), evidence.offset(opened + 1)
                step -= start
                here = np.flatnonzero(before == opened)
                for place in slices.cut(len(here), len(space)):
                    numbers = here[place]
                    built = np.outer(position[numbers] - opened, step, out=space[: len(numbers)])
                    built += start
                    basis.add_to(built, aside[numbers])
                    yield from zip(numbers.tolist(), built, strict=True)
                del start, step

        return models

    def _sum(self, account: str, fading: bool) -> tuple[list[Part], Fraction]:
        """Weigh a member's accepted updates in whole numbers. Return what a weight of 1 stands for as well.

        If `fading`, each round has half the say of the next.
        """
        last = len(self.rounds) - 1
        wanted = {
            round.number: _stretch(verdict) << (index if fading else last)
            for index, round in enumerate(self.rounds)
            if (verdict := round.verdicts.get(account)) and verdict.weight
        }
        total = sum(wanted.values())
        parts = [Part(number, account, each * COEFFICIENT_SUM // total) for number, each in wanted.items()]
        return [part for part in parts if part.weight], Fraction(total, COEFFICIENT_SUM * ONE << last)

    def _worth(self, *, fading: bool) -> Floats:
        """What 1 in each player's opened products is, in the model's own units."""
        scale = self.task.scale
        worth = np.array([float(self._sum(account, fading)[1]) for account in self.players])
        return np.asarray(worth * (scale.rows / scale.unit / scale.direction) / self.rows)


def _speeds(progress: Floats, steps: Sequence[int], share: Floats, attendance: Floats) -> Floats:
    """A member's speed follows from its steps, and from how far it went for those steps beside the others."""
    prior = np.array(steps) ** 0.75
    prior /= share @ prior
    quality = progress / prior
    quality /= max(np.average(np.clip(quality, 0, 16), weights=share * prior * attendance), TINY)
    # Retrained alone, members differ by their steps more than their updates' lengths do.
    speeds: Floats = np.array(steps) ** 0.875 * np.clip(quality, 1 / MOST_QUALITY, MOST_QUALITY) ** 0.75
    return speeds


def _length_ratio(verdict: Verdict) -> int:
    """An update's length over its expected length. Without screening neither is known."""
    return max(1, verdict.length * ONE // verdict.expected) if verdict.expected else ONE


def _stretch(verdict: Verdict) -> int:
    return max(1, min(MOST_STRETCH * ONE, ONE**2 // _length_ratio(verdict)))
