"""Linear algebra on a few long vectors, in float64, with no float64 copy of them all."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedtally_protocol import slices
from fedtally_protocol.fixed_point import Floats

PIECE = 2**12
"""So many values of each of a dozen vectors stay in the cache."""


class Bundle:
    """The vectors are the rows of an array of any type, over `unit`."""

    def __init__(self, rows: NDArray[Any], unit: float = 1) -> None:
        self._rows, self._unit = rows, unit
        self.count, self.length = rows.shape

    def gram(self) -> Floats:
        """Each vector's product with each."""
        return sum((piece @ piece.T for _, piece in self._pieces()), np.zeros((self.count, self.count)))

    def products(self, vector: Floats) -> Floats:
        """Each vector's product with the leading values of another."""
        return sum((piece @ vector[place] for place, piece in self._pieces()), np.zeros(self.count))

    def add_to(self, vector: Floats, weights: Floats) -> None:
        """Add a weighted sum of the vectors to the leading values of another, or a sum to each of several."""
        for place, piece in self._pieces():
            vector[..., place] += weights @ piece

    def _pieces(self) -> Iterator[tuple[slice, Floats]]:
        for place in slices.cut(self.length, PIECE):
            yield place, np.divide(self._rows[:, place], self._unit, dtype=np.float64)
