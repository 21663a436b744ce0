"""The `masked` cipher against Flower's SecAgg+, TenSEAL's CKKS, and the floor set by AES and SHA-256."""

import argparse
from collections.abc import Callable

import numpy as np
from stopwatch import Seconds, Stopwatch, compare, pin, run_peer
from workloads import error, float_updates

from fedtally_protocol import blob, boxes, fixed_point, probes, sharing, slices
from fedtally_protocol.cipher import Shape, Term
from fedtally_protocol.keystream import SlicedKeystream
from fedtally_protocol.masked import Masked
from fedtally_protocol.terms import Size, Terms

TRUSTEES, COLLUDING = ("a", "b", "c", "d"), 1
HOLDERS = sharing.holders(TRUSTEES, COLLUDING)
SHARES = range(len(HOLDERS))
ROWS = 1000
TERMS = Terms(name="benchmark")


class OurRounds:
    """Every party's cryptography for a round, with no ledger between them."""

    def __init__(self, members: int, values: int) -> None:
        self.watch, self.updates, self.size = Stopwatch(), float_updates(members, values), Size(values)
        self.scale = fixed_point.budget(TERMS, self.size, members, ROWS, ROWS)
        self.cipher = Masked(Shape(b"benchmark", values, self.scale.bits))
        self.keys = [boxes.new_key() for _ in SHARES]
        self.public_keys = [boxes.public_key(key) for key in self.keys]
        self.directions = [
            np.random.default_rng(i).integers(-100, 100, values, np.int32) for i in range(probes.DIRECTIONS)
        ]

    def seal(self, update: np.ndarray) -> tuple[bytes, list[bytes]]:
        # A member takes its update in float64, as the difference of two models.
        update = update.astype(np.float64)
        with self.watch("quantise"):
            values = self.scale.quantise(update, ROWS)
        with self.watch("box seeds"):
            seeds = [boxes.new_key() for _ in SHARES]
            boxed = [boxes.box(seed, key, b"seed") for seed, key in zip(seeds, self.public_keys, strict=True)]
        with self.watch("mask"):
            sealed = self.cipher.seal(values, seeds)
        with self.watch("name"):
            blob.split(sealed)
        return sealed, boxed

    def receive(self, sent: list[bytes], step: str) -> None:
        """An endorser checks each chunk against its digest."""
        with self.watch(step):
            for data in sent:
                blob.split(data)

    def ask(self, step: str, answer: Callable[[int], object]) -> list:
        answers = []
        for share in SHARES:
            with self.watch(f"{step} {share}"):
                answers.append(answer(share))
        return answers

    def run(self) -> float:
        """Run one round, and return the error of its mean."""
        cipher, submitted = self.cipher, [self.seal(update) for update in self.updates]
        self.receive([sealed for sealed, _ in submitted], "check updates")

        def terms_of(share: int) -> list[Term]:
            seeds = [boxes.unbox(boxed[share], self.keys[share], b"seed") for _, boxed in submitted]
            return [
                Term(TERMS.full_weight, sealed.__getitem__, seed)
                for (sealed, _), seed in zip(submitted, seeds, strict=True)
            ]

        def answer_sum(share: int) -> bytes:
            answer = cipher.answer_sum(share, terms[share])
            blob.split(answer)
            return answer

        terms = self.ask("open seeds", terms_of)
        probe = probes.probe(TERMS, self.size, boxes.new_key())
        answers = self.ask("probe", lambda share: cipher.answer_probe(share, probe, self.directions, terms[share]))
        with self.watch("open probe"):
            assert None not in cipher.open_probe(answers, probe, terms[0])
        answers = self.ask("sum", answer_sum)
        self.receive(answers, "check answers")
        with self.watch("open sum"):
            mean = self.scale.mean(cipher.open_sum(answers, terms[0]), TERMS.full_weight * ROWS * len(submitted))
        return error(mean / self.scale.unit, self.updates)

    def steps(self, *steps: str) -> Seconds:
        return sum(map(self.watch.median, steps))

    def slowest_trustee(self, *steps: str) -> Seconds:
        held = ([share for share in SHARES if trustee in HOLDERS[share]] for trustee in TRUSTEES)
        return np.max([self.steps(*(f"{step} {share}" for step in steps for share in own)) for own in held], axis=0)


def floor(values: int) -> Seconds:
    """Time the masks' AES and the sealed update's SHA-256 alone, on slices that stay in the cache."""
    watch, masks = Stopwatch(), [SlicedKeystream("mask", boxes.new_key()) for _ in SHARES]
    for _ in range(5):
        with watch("floor"):
            slices.run(lambda place: blob.digest([mask.read(place) for mask in masks][-1].data), values)
    return watch.median("floor")


def report(python: str, members: int, values: int, repeats: int, with_tenseal: bool) -> None:
    ours = OurRounds(members, values)
    our_error = max(ours.run() for _ in range(repeats))
    seal = ours.steps("quantise", "box seeds", "mask", "name")
    opening = ours.slowest_trustee("open seeds", "sum") + ours.steps("open sum")
    checking = ours.steps("check updates", "check answers")
    screening = ours.slowest_trustee("probe") + ours.steps("open probe")
    size = ours.cipher.sealed_size + len(SHARES) * boxes.BOX_BYTES

    print(f"{values:,} parameters, {members} members; our largest error is {our_error:.1e}")
    print("  ms of CPU time:", ", ".join(f"{step} {1e3 * ours.watch.median(step)[1]:.1f}" for step in ours.watch.laps))
    del ours
    compare("sealing, against AES and SHA-256 alone", seal, floor(values))

    flower = run_peer(python, "flower_round", members, values, repeats)
    print(f"  {flower['name']}, whose largest error is {flower['error']:.1e}")
    compare("sealing, against the client's four stages", seal, flower["client"])
    compare("sealing, against the client's masking stage", seal, flower["masking"])
    compare("critical path, screening off", seal + checking + opening, flower["path"])
    compare("critical path, screening on", seal + checking + opening + screening, flower["path"])
    compare("the same without endorsers' digest checks, off", seal + opening, flower["path"])
    compare("the same without endorsers' digest checks, on", seal + opening + screening, flower["path"])

    if with_tenseal:
        ckks = run_peer(python, "tenseal_round", members, values)
        print(f"  {ckks['name']}, whose largest error is {ckks['error']:.1e}")
        compare("sealing", seal, ckks["seal"])
        compare("adding and opening", checking + opening, ckks["open"])
        compare("both", seal + checking + opening, np.add(ckks["seal"], ckks["open"]))
        print(f"  a sealed update has {size:,} bytes against {ckks['size']:,}: 1/{ckks['size'] / size:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="an interpreter that has flwr and tenseal")
    parser.add_argument("--members", type=int, default=10)
    parser.add_argument("--values", type=int, nargs="+", default=[10**6, 10**7], help="TenSEAL runs only the least")
    parser.add_argument("--cores", type=int, default=1, help="how many cores each side may use")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    pin(options.cores)
    for values in options.values:
        report(options.peer_python, options.members, values, options.repeats, values == min(options.values))


if __name__ == "__main__":
    main()
