import hashlib
import tracemalloc

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fedtally_protocol.cipher import Probe, Shape, Term, Unopenable
from fedtally_protocol.masked import Masked
from support.sealed_round import SealedRound, random_updates

SLICE = 2**16


def cipher_of(length):
    return Masked(Shape(b"task", length, 63))


def aes_ctr(each, length, *parts):
    """So many bytes for each value, from a stream for each slice."""
    key = algorithms.AES(hashlib.sha256(b"".join(len(part).to_bytes(8) + part for part in parts)).digest())
    streams = (Cipher(key, modes.CTR(n.to_bytes(12) + (2).to_bytes(4))) for n in range(length // SLICE + 1))
    return b"".join(stream.encryptor().update(bytes(each * SLICE)) for stream in streams)[: each * length]


def matrix(probe, index):
    """A probe's projections written out plainly, one to a row."""
    start, stop, count = probe.projections[index]
    width = 2 * -(-count // 8)
    data = aes_ctr(width, stop, b"fedtally projection", probe.challenge, index.to_bytes(8))
    bits = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little").astype(np.int8)
    return (bits[::2] - bits[1::2]).reshape(stop, 4 * width).T[:count, start:]


def dot(first, second):
    """The inner product in Python's integers, then as a signed 64-bit word."""
    return (sum(map(int.__mul__, first.tolist(), second.tolist())) + 2**63) % 2**64 - 2**63


def test_a_sealed_update_is_the_values_plus_an_aes_ctr_mask_for_each_share():
    update, seeds = random_updates(1, 400_000, 64)[0], [b"a" * 32, b"b" * 32]
    masks = [np.frombuffer(aes_ctr(8, 400_000, b"fedtally mask", b"task", seed), "<i8") for seed in seeds]
    assert cipher_of(400_000).seal(update.copy(), seeds) == (update + sum(masks)).tobytes()


@pytest.mark.parametrize("length", [1, SLICE - 1, SLICE, SLICE + 1, 5 * SLICE + 3])
def test_sums_and_probes_are_exact_for_any_words_at_lengths_around_a_slice(length):
    updates = random_updates(3, length, 64)
    updates[1], updates[2] = -1, -(2**63)
    sealed = SealedRound(cipher_of(length), updates, [16, 1, 3])
    assert np.array_equal(sealed.open_sum(), sealed.weights @ updates)

    probe = Probe(b"challenge", [(0, length, 32), (length // 3, length - length // 4, 6), (length, length, 2)], 2)
    directions = [updates[0], updates[0, : length // 2] >> 44]
    for update, opened in zip(updates, sealed.open_probe(probe, directions), strict=True):
        projections = [matrix(probe, i) @ update[start:stop] for i, (start, stop, _) in enumerate(probe.projections)]
        assert opened == (*np.concatenate(projections).tolist(), *(dot(update, way) for way in directions))


def test_all_updates_meet_the_same_matrix_so_projections_add():
    updates = random_updates(40, 500)
    updates[-1] = updates[:-1].sum(axis=0)
    *parts, whole = SealedRound(cipher_of(500), updates).open_probe(Probe(b"challenge", [(0, 500, 13)]))
    assert tuple(np.sum(parts, axis=0)) == whole


def test_projections_estimate_the_length():
    update = random_updates(1, 2000)
    [projections] = SealedRound(cipher_of(2000), update).open_probe(Probe(b"challenge", [(0, 2000, 32)] * 40))
    assert 2 * np.mean(np.square(projections, dtype=float)) == pytest.approx(dot(update[0], update[0]), rel=0.15)


@pytest.mark.parametrize("planted", [2, 4, 100])
def test_words_of_two_to_the_63_cannot_cancel_in_the_projections(planted):
    update = random_updates(1, 100)
    update[0, :planted] ^= -(2**63)
    sealed = SealedRound(cipher_of(100), update)
    for challenge in range(20):
        [projections] = sealed.open_probe(Probe(bytes([challenge]), [(0, 100, 32)]))
        assert sum(abs(projection) > 2**62 for projection in projections) >= 4


@pytest.mark.parametrize("share", range(4))
def test_without_one_share_the_sum_is_noise(share):
    sealed = SealedRound(cipher_of(4000), np.zeros((3, 4000), np.int64), shares=4)
    answers = sealed.sum_answers()
    del answers[share]
    bits = np.unpackbits(sealed.cipher.open_sum(answers, sealed.terms()).view(np.uint8)).reshape(4000, 64)
    assert np.abs(bits.mean(axis=0) - 0.5).max() < 0.04


def test_a_seed_that_did_not_open_is_a_mask_of_zero():
    cipher, [update] = cipher_of(9), random_updates(1, 9)
    sealed = cipher.seal(update.copy(), [bytes(32)])
    answers = [
        cipher.answer_sum(share, [Term(3, sealed.__getitem__, seed)]) for share, seed in enumerate([None, bytes(32)])
    ]
    assert np.array_equal(cipher.open_sum(answers, []), 3 * update)


def test_only_share_zero_reads_sealed_updates():
    cipher, probe = cipher_of(9), Probe(b"challenge", [(0, 9, 3)])
    terms = [Term(1, lambda place: pytest.fail("read a sealed update"), bytes(32))]
    assert cipher.open_sum([cipher.answer_sum(1, terms)], terms).all()
    assert None not in cipher.open_probe([cipher.answer_probe(1, probe, [], terms)], probe, terms)


def test_products_of_weighted_rows():
    cipher, updates, weights = cipher_of(300_000), random_updates(5, 300_000, 64), np.array([4096, 1, 0, 77, 2048])
    sealed, rows = SealedRound(cipher, updates, weights), [slice(0, 3), slice(3, 3), slice(2, 5)]
    directions = [updates[0], updates[1, :100], updates[1, :0]]
    answers = [cipher.answer_products(s, directions, [sealed.terms(s)[row] for row in rows]) for s in sealed.shares]
    expected = [tuple(dot(weights[row] @ updates[row], way) for way in directions) for row in rows]
    assert cipher.open_products(answers, 3, 3) == expected
    with pytest.raises(Unopenable):
        cipher.open_products(answers, 3, 2)


def test_empty_probes():
    assert SealedRound(cipher_of(9), random_updates(2, 9)).open_probe(Probe(b"challenge")) == [(), ()]
    assert SealedRound(cipher_of(9), []).open_probe(Probe(b"challenge", [(0, 9, 3)])) == []


def test_directions_must_match_the_probe():
    with pytest.raises(ValueError, match="2 directions"):
        cipher_of(9).answer_probe(0, Probe(b"challenge", directions=2), [], [])


def test_memory_does_not_grow_with_the_members():
    # Two slices are worked on in turn, so the peak does not depend on how threads overlap.
    cipher, probe = cipher_of(2**17), Probe(b"challenge", [(0, 2**17, 8)])
    sealed = bytes(cipher.sealed_size)

    def peak(members):
        terms = [Term(1, sealed.__getitem__, bytes(32))] * members
        tracemalloc.start()
        try:
            cipher.answer_probe(0, probe, [], terms)
            cipher.answer_sum(0, terms)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)  # This one imports and fills caches.
    assert peak(30) < 1.1 * peak(3)


@pytest.mark.parametrize("change", [lambda data: data[:-1], lambda data: data + b"0", lambda data: data[: 8 * SLICE]])
def test_a_wrong_length_shows_in_any_slice(change):
    sealed = SealedRound(cipher_of(6 * SLICE), random_updates(2, 6 * SLICE))
    sealed.sealed[0] = change(sealed.sealed[0])
    assert sealed.open_probe(Probe(b"challenge")) == [None, ()]
    with pytest.raises(Unopenable):
        sealed.open_sum()
