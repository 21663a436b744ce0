"""Members' updates sealed under a cipher, and the trustees' honest answers about them."""

import random

import numpy as np

from fedtally_protocol.cipher import SEED_BYTES, Term


def random_updates(members, length, bits=24):
    return np.random.default_rng(length).integers(1 - 2 ** (bits - 1), 2 ** (bits - 1), (members, length))


class SealedRound:
    """A test may change `sealed[member]` and `seeds[member][share]` before it asks."""

    def __init__(self, cipher, updates, weights=None, shares=3):
        rng = random.Random(0)
        self.cipher, self.shares = cipher, range(shares)
        self.weights = [1] * len(updates) if weights is None else weights
        self.seeds = [[rng.randbytes(SEED_BYTES) for _ in self.shares] for _ in updates]
        self.sealed = [
            bytes(cipher.seal(update.copy(), seeds)) for update, seeds in zip(updates, self.seeds, strict=True)
        ]

    def terms(self, share=None):
        """The terms as a share's holder sees them, or with no share as the contract does."""
        return [
            Term(weight, sealed.__getitem__, None if share is None else seeds[share])
            for weight, sealed, seeds in zip(self.weights, self.sealed, self.seeds, strict=True)
        ]

    def sum_answers(self):
        return [bytes(self.cipher.answer_sum(share, self.terms(share))) for share in self.shares]

    def open_sum(self):
        return self.cipher.open_sum(self.sum_answers(), self.terms())

    def probe_answers(self, probe, directions=()):
        return [self.cipher.answer_probe(share, probe, directions, self.terms(share)) for share in self.shares]

    def open_probe(self, probe, directions=()):
        return self.cipher.open_probe(self.probe_answers(probe, directions), probe, self.terms())
