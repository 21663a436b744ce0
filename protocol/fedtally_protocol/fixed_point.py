"""Updates as integers: the bit budget, rounding, and the mean."""

import math
import secrets

import numpy as np
from numpy.typing import NDArray

from fedtally_protocol import slices
from fedtally_protocol.cipher import Vector
from fedtally_protocol.keystream import SlicedKeystream
from fedtally_protocol.record import Record
from fedtally_protocol.stub import require
from fedtally_protocol.terms import Size, Terms

Floats = NDArray[np.float64]

RANDOM_BITS = 5
"""The lowest bits of each value are random, so that opened numbers never give exact equations."""
LEAST_FRACTION = 16
MOST_FRACTION = 30
PACKED_FRACTION = 20
"""Enough where each further bit costs ciphertexts, as it does under `paillier`."""
COEFFICIENT_SUM = 2**12
"""A valuation's coefficients for one member add up to no more than this, or to its weights if those are more."""
LATE_GROWTH = 16
"""How many times more rows than the largest first member a later one may bring."""


class OutOfRange(Exception):
    """An update is longer than the task's range, or not finite."""


class Scale(Record, frozen=True):
    """A task's bit budget. It is fixed when the task starts, so that updates of different rounds can be added."""

    range: int
    fraction: int
    """A value is rounded to 2^-fraction."""
    bits: int
    """The width of any sum that the task can ask for."""
    rows: int
    """Each member scales its update by its own rows over these, the largest first member's."""
    members: int
    """How many members there is room for."""
    direction: int
    """The length of a unit direction."""

    @property
    def unit(self) -> int:
        return 1 << (self.fraction + RANDOM_BITS)

    def check(self, members: int, rows: int) -> None:
        """Refuse a member that does not fit."""
        require(members <= self.members, f"the task's bit budget has room for {self.members} members")
        require(
            self.rows >> self.fraction <= rows <= self.rows * LATE_GROWTH,
            f"a member of {rows:,} rows does not fit the task's bit budget beside one of {self.rows:,}: "
            "admit members of closer sizes, or lower the task's range",
        )

    def limit(self, rows: int) -> int:
        """Bound each value of an honest member's update, in units."""
        return self.range * self.unit * min(rows, self.rows) // self.rows + (2 << RANDOM_BITS)

    def quantise(self, update: Floats, rows: int, noise_key: bytes | None = None) -> Vector:
        """Scale an update by its row count and round it, in its own memory. One out of range is left as it was.

        Nothing is clipped. A `noise_key` must be secret.
        """
        factor = rows / self.rows * 2.0**self.fraction
        values = update.view(np.int64)
        noise = SlicedKeystream("random bits", noise_key or secrets.token_bytes(32))

        def square(place: slice) -> float:
            return float(np.einsum("i,i", update[place], update[place]))

        def write(place: slice) -> None:
            scaled = update[place] * factor
            values[place] = np.rint(scaled, out=scaled)
            values[place] <<= RANDOM_BITS
            values[place] += noise.read(place, 1).view(np.int8) >> (8 - RANDOM_BITS)

        if not sum(slices.each(square, len(update))) <= (self.range / max(1, rows / self.rows)) ** 2:
            raise OutOfRange
        slices.run(write, len(update))
        return values

    def mean(self, total: Vector, weighted_rows: int) -> Vector:
        """Turn a weighted sum, in place, into the mean update in units. One IEEE product is the same on every CPU."""

        def write(place: slice) -> None:
            total[place] = np.rint(total[place] * (self.rows / weighted_rows))

        slices.run(write, len(total))
        return total


def budget(terms: Terms, size: Size, members: int, least_rows: int, most_rows: int) -> Scale:
    """Share out 64 bits so that no sum and no product of the task can wrap, or refuse the task."""
    room = 1 << _bits(max(2 * members, 16))
    direction = _bits(size.parameters) // 2 + 6
    fixed = 1 + _bits(terms.range + 1) + RANDOM_BITS
    summed = _bits(terms.full_weight * max(room, terms.rounds))
    if terms.cipher == "paillier":
        wanted = max(PACKED_FRACTION, LEAST_FRACTION + _bits(most_rows // least_rows))
        fraction = min(wanted, MOST_FRACTION, 63 - fixed - summed)
    else:
        multiplied = direction + _bits(max(COEFFICIENT_SUM, terms.full_weight * terms.rounds))
        fraction = min(MOST_FRACTION, 64 - fixed - max(summed, multiplied))
    require(
        fraction >= LEAST_FRACTION,
        f"range = {terms.range} leaves too few bits for {terms.rounds} rounds of {size.length:,} values: "
        f"lower it to {max(1, terms.range >> max(0, LEAST_FRACTION - fraction))}",
    )
    scale = Scale(terms.range, fraction, fixed + fraction + summed, most_rows, room, 1 << direction)
    scale.check(members, least_rows)
    return scale


def peak(vector: Vector) -> int:
    return max(int(vector.max(initial=0)), -int(vector.min(initial=0)))


def length(vector: Vector) -> int:
    """Return a vector's length from its leading bits, in integers, so that every endorser gets the same number."""
    shift = max(0, peak(vector).bit_length() - 18)
    squares = slices.each(lambda place: int(np.square(vector[place] >> shift).sum()), len(vector))
    return math.isqrt(sum(squares)) << shift


def _bits(count: int) -> int:
    return (count - 1).bit_length()
