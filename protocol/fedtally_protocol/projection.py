"""Random projections of 64-bit words, exact modulo 2^64.

Eight entries of a column of the matrix form one of only 3^8 patterns. Adding each word to its pattern's bucket
therefore does the work of eight projections in one addition, and the buckets are combined at the end of a slice.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fedtally_protocol.keystream import SlicedKeystream

Words = NDArray[np.uint64]

PATTERNS = 3**8

# Two random bits give an entry of 0, +1, -1 or 0. With no zeros, two words of 2^63 would cancel in every projection.
# A pattern's digits in base 3 are its entries plus one, the first entry lowest.
_PATTERN_OF_BYTE = np.array([1, 2, 0, 1])[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3] @ 3 ** np.arange(4)
_PATTERN_OF_TWO_BYTES = (81 * _PATTERN_OF_BYTE[:, None] + _PATTERN_OF_BYTE).ravel().astype(np.int32)
_ENTRIES = (np.arange(81)[:, None] // 3 ** np.arange(4) % 3 - 1).astype(np.uint64)


@lru_cache(8)
def _frame(passes: int, columns: int) -> tuple[Words, NDArray[np.int32], NDArray[np.int32]]:
    """Of a matrix with a 1 for each pass in each column: its entries, their passes' first rows, and columns' starts."""
    firsts = np.tile(np.arange(passes, dtype=np.int32) * PATTERNS, columns)
    return np.ones(len(firsts), np.uint64), firsts, np.arange(columns + 1, dtype=np.int32) * passes


class Projection:
    """`count` projections of the columns `start` to `stop`, as far as they lie in one slice.

    A keystream gives the matrix, column by column.
    """

    def __init__(self, stream: SlicedKeystream, place: slice, start: int, stop: int, count: int) -> None:
        # The contract imports this module too, and projects nothing.
        from scipy.sparse import csc_array

        self._columns = slice(max(start - place.start, 0), max(stop - place.start, 0))
        self._count = count
        passes = -(-count // 8)
        codes = stream.read(place, 2 * passes).view(np.uint16).reshape(-1, passes)[self._columns]
        buckets = _PATTERN_OF_TWO_BYTES.take(codes.ravel(), mode="wrap")
        ones, firsts, starts = _frame(passes, len(codes))
        buckets += firsts
        # Unlike `numpy.add.at`, a sparse product lets other threads run.
        self._sorter = csc_array((ones, buckets, starts), shape=(passes * PATTERNS, len(codes)))

    def of(self, words: Words) -> Words:
        buckets = (self._sorter @ words[self._columns]).reshape(-1, 81, 81)
        by_byte = np.stack([np.einsum("kij->kj", buckets), np.einsum("kij->ki", buckets)], axis=1)
        projections: Words = (by_byte @ _ENTRIES).ravel()
        return projections[: self._count]
