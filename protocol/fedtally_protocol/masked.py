"""The `masked` cipher: an update plus one AES-CTR mask for each share, modulo 2^64.

A share's *part* of an update is minus its mask, and for share 0 the sealed update as well. The parts add up to the
update, so each holder applies a linear query to its part, and the contract only adds the answers. Words are
little-endian.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import iadd

import numpy as np

from fedtally_protocol import slices
from fedtally_protocol.cipher import Bytes, Directions, Probe, Shape, Term, Unopenable, Vector
from fedtally_protocol.cipher_checks import check_update, checked
from fedtally_protocol.keystream import SlicedKeystream
from fedtally_protocol.projection import Projection, Words


class _Part:
    def __init__(self, shape: Shape, share: int, term: Term) -> None:
        self._length = shape.length
        self._mask = None if term.seed is None else _mask(shape, term.seed)
        self._sealed = None if share else term.sealed
        self.unopened = term.seed is None
        self.wrong_size = False

    def negated(self, place: slice) -> Words:
        """Return minus a slice, which is one pass cheaper than the slice itself."""
        count = place.stop - place.start
        words = np.zeros(count, np.uint64) if self._mask is None else self._mask.read(place).view(np.uint64)
        if self._sealed:
            sealed = self._sealed(slice(8 * place.start, 8 * place.stop if place.stop < self._length else None))
            if len(sealed) == words.nbytes:
                words -= np.frombuffer(sealed, np.uint64)
            else:
                self.wrong_size = True
        return words


class Masked:
    """All work goes slice by slice, so no sealed update is ever whole in a trustee's memory."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape

    @property
    def sealed_size(self) -> int:
        return 8 * self._shape.length

    def seal(self, values: Vector, seeds: Sequence[bytes]) -> Bytes:
        check_update(self._shape, values, seeds)
        masks, sealed = [_mask(self._shape, seed) for seed in seeds], values.view(np.uint64)

        def write(place: slice) -> None:
            for mask in masks:
                sealed[place] += mask.read(place).view(np.uint64)

        slices.run(write, len(values))
        return sealed.data.cast("B")

    def answer_probe(self, share: int, probe: Probe, directions: Directions, updates: Sequence[Term]) -> Bytes:
        """Each update's answer is a word that is 1 if it is malformed, then its projections, then its products."""
        if len(directions) != probe.directions:
            raise ValueError(f"the probe has {probe.directions} directions, but {len(directions)} were given")
        parts = [_Part(self._shape, share, term) for term in updates]
        streams = [SlicedKeystream("projection", probe.challenge, i.to_bytes(8)) for i in range(len(probe.projections))]

        def probed(place: slice) -> Words:
            projections = [
                Projection(stream, place, *extent) for stream, extent in zip(streams, probe.projections, strict=True)
            ]
            products = _products(directions, place)
            table = np.zeros((len(parts), _columns(probe)), np.uint64)
            for part, row in zip(parts, table, strict=True):
                words = part.negated(place)
                row[1:] -= np.concatenate([*(projection.of(words) for projection in projections), products(words)])
            return table

        table = self._added(probed)
        table[:, 0] = [part.unopened or part.wrong_size for part in parts]
        return table.tobytes()

    def open_probe(
        self, answers: Sequence[Bytes], probe: Probe, updates: Sequence[Term]
    ) -> list[tuple[int, ...] | None]:
        return [None if row[0] else row[1:] for row in _add_tables(answers, len(updates), _columns(probe))]

    def answer_sum(self, share: int, terms: Sequence[Term]) -> Bytes:
        total, weigh = np.empty(self._shape.length, np.uint64), self._weigher(share, terms)
        slices.run(lambda place: weigh(place, total[place]), len(total))
        return total.data.cast("B")

    def open_sum(self, answers: Sequence[Bytes], terms: Sequence[Term]) -> Vector:
        return _add(answers, self._shape.length)

    def answer_products(self, share: int, directions: Directions, rows: Sequence[Sequence[Term]]) -> Bytes:
        """Answer for one share about each row's weighted sum: its inner product with each direction."""
        weighers = [self._weigher(share, row) for row in rows]

        def multiplied(place: slice) -> Words:
            products, total = _products(directions, place), np.empty(place.stop - place.start, np.uint64)
            table = np.empty((len(rows), len(directions)), np.uint64)
            for weigh, row in zip(weighers, table, strict=True):
                weigh(place, total)
                row[:] = products(total)
            return table

        return self._added(multiplied).tobytes()

    def open_products(self, answers: Sequence[Bytes], count_rows: int, count_directions: int) -> list[tuple[int, ...]]:
        return _add_tables(answers, count_rows, count_directions)

    def _added(self, work: Callable[[slice], Words]) -> Words:
        return reduce(np.add, slices.each(work, self._shape.length))

    def _weigher(self, share: int, terms: Sequence[Term]) -> Callable[[slice, Words], None]:
        """Return what writes a slice of the weighted sum of this share's parts. Parts of one weight are added first."""
        by_weight = defaultdict(list)
        for term in terms:
            if term.weight:
                by_weight[np.uint64(int(term.weight) % 2**64)].append(_Part(self._shape, share, term))

        def weigh(place: slice, total: Words) -> None:
            total[:] = 0
            for weight, parts in by_weight.items():
                subtotal = reduce(iadd, (part.negated(place) for part in parts))
                if any(part.wrong_size for part in parts):
                    raise Unopenable(f"a sealed update does not have {self.sealed_size} bytes")
                subtotal *= weight
                total -= subtotal

        return weigh


def _mask(shape: Shape, seed: bytes) -> SlicedKeystream:
    return SlicedKeystream("mask", shape.context, seed)


def _columns(probe: Probe) -> int:
    return 1 + sum(count for _, _, count in probe.projections) + probe.directions


def _products(directions: Directions, place: slice) -> Callable[[Words], Words]:
    """Return what multiplies a slice with the same slice of each direction."""
    pieces = np.zeros((len(directions), place.stop - place.start), np.int64)
    for piece, direction in zip(pieces, directions, strict=True):
        np.copyto(piece[: len(direction[place])], direction[place], casting="safe")
    return partial(np.einsum, "ij,j->i", pieces.view(np.uint64))


def _add(answers: Sequence[Bytes], length: int) -> Vector:
    def add(vector: Vector, place: slice) -> None:
        total[place] += vector[place]

    vectors = (np.frombuffer(answer, np.int64) for answer in checked(answers, 8 * length))
    total = np.zeros(length, np.int64)
    for vector in vectors:
        slices.run(partial(add, vector), length)
    return total


def _add_tables(answers: Sequence[Bytes], rows: int, columns: int) -> list[tuple[int, ...]]:
    return [tuple(row) for row in _add(answers, rows * columns).reshape(rows, columns).tolist()]
