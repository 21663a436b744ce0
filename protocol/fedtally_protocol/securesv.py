"""SecureSV (Xu et al. 2023): a coalition's model is the initial one plus the mean of its members' summed updates."""

from collections import Counter

import numpy as np

from fedtally_protocol.query import Part, Query
from fedtally_protocol.task import Round
from fedtally_protocol.terms import Size
from fedtally_protocol.valuation import Coalitions, Evidence, Valuation

LEAST_ALIKE = 3


class SecureSV(Valuation):
    basis = 0
    disclosure = "its update summed over the rounds ({:,} values), which shows its mix of labels"

    @classmethod
    def opens(cls, size: Size) -> int:
        return size.length

    def usable(self, opened: list[Round]) -> list[Round]:
        """Keep rounds whose weights recur, or these sums and the rounds' own could be solved for a single update."""
        alike = Counter(frozenset(round.weights.items()) for round in opened)
        return [round for round in opened if alike[frozenset(round.weights.items())] >= LEAST_ALIKE]

    def queries(self) -> list[Query]:
        weights = {round.number: round.weights for round in self.rounds}
        rows = [
            [Part(number, account, weight[account]) for number, weight in weights.items() if account in weight]
            for account in self.players
        ]
        return [Query(rows)]

    def coalitions(self, evidence: Evidence) -> Coalitions:
        scale, parameters = self.task.scale, self.task.materials.size.parameters
        totals = evidence.opened.reshape(len(self.players), -1) * (
            scale.rows / scale.unit / self.task.terms.full_weight
        )
        # A buffer's changes are relative to each round's own statistics and do not add up, so all take the final ones.
        totals[:, parameters:] = np.outer(self.rows, evidence.offset(self.task.opened)[parameters:])
        return lambda marks: enumerate(inside @ totals / (inside @ self.rows) for inside in marks)
