"""Before anyone commits: what a task opens, who together could read an update, and what it costs."""

import os
from collections.abc import Iterator, Mapping, Sequence

from fedtally.task_file import read_task
from fedtally_protocol import fixed_point, posap, probes, sharing
from fedtally_protocol.cipher import Shape
from fedtally_protocol.ciphers import CIPHERS
from fedtally_protocol.permutations import Permutations, pairs_in_batch
from fedtally_protocol.record import Record
from fedtally_protocol.task import Member, Task
from fedtally_protocol.terms import Size, Terms
from fedtally_protocol.valuation import MOST_EXACT
from fedtally_protocol.valuations import VALUATIONS


class Plan(Record, frozen=True):
    opens: list[str]
    trusts: list[str]
    costs: list[str]
    numbers_opened: int
    """About one member, over the whole task."""
    ledger_bytes: int


def plan_of(task: Task, members: Mapping[str, Member]) -> Plan:
    own = sorted(member.name for member in members.values() if member.organisation == task.publisher_organisation)
    publisher = f"The publisher belongs to {task.publisher_organisation}, " + (
        f"and so do these members: {', '.join(own)}." if own else "which has no member in the task so far."
    )
    return plan(task.terms, task.materials.size, len(members), list(task.candidates), task.trustees, publisher)


def plan_file(path: str | os.PathLike[str], validators: Sequence[str] | None = None) -> Plan:
    """Plan a task file, for these validators or else for those of its simulation."""
    from fedtally.drafting import draft

    file = read_task(path)
    prepared, simulation = draft(file), file.keys.simulation
    if validators is None:
        validators = [f"org{number + 1}" for number in range(simulation.validators)]
    return plan(prepared.terms, prepared.size, len(simulation.members), validators)


def plan(
    terms: Terms, size: Size, members: int, validators: Sequence[str], trustees: Sequence[str] = (), *notes: str
) -> Plan:
    members = max(members, terms.requires.members)
    seats = sharing.seating(terms, len(validators))
    projections = sum(probes.projections(terms, size))
    each_round = projections + probes.DIRECTIONS if projections else 0
    valuation = VALUATIONS[terms.valuation]
    valued = terms.rewards == "shapley"
    at_end = valuation.opens(size) if valued else 0
    opens = [
        "To the whole channel: the schema, each round's global model, and each member's row count, weights and payout.",
        f"About each member, each round: {projections} random projections and {probes.DIRECTIONS} products."
        if each_round
        else "Nothing about a member in the rounds. Without screening, one member can spoil the model.",
        f"About each member, at the end: {valuation.disclosure.format(at_end) if valued else 'nothing more'}.",
        "To the committee's organisations: the hold-out's rows.",
        "A sum hides a member only among other honest members of comparable weight. Only differential privacy "
        "(`join --epsilon`) limits what the global models show of single rows.",
    ]
    among = (
        f"the trustees {', '.join(trustees)}"
        if trustees
        else f"the {seats.trustees} trustees, who are drawn from {', '.join(validators)},"
    )
    trusts = [
        f"Any {seats.colluding + 1} of {among} could together read an update. Fewer cannot.",
        f"The scores are right if most of the committee of {seats.committee} is honest; an audit with the hold-out's "
        "key shows it if not.",
        "All this assumes that most of the channel's organisations are honest. Row counts are the members' own word.",
        *([] if seats.trustees > 3 * seats.colluding else ["The loss of one trustee can stop the task."]),
        *notes,
    ]

    scale = fixed_point.budget(terms, size, members, 1, 1)
    cipher = CIPHERS[terms.cipher](Shape(b"", size.length, scale.bits))
    shares = len(sharing.holders([str(seat) for seat in range(seats.trustees)], seats.colluding))
    answer = shares * len(cipher.answer_sum(0, []))
    directions = 4 * size.parameters
    per_round = (
        members * cipher.sealed_size + answer + 8 * size.length + bool(each_round) * probes.DIRECTIONS * directions
    )
    valuing = valuation.basis * directions if valuation.basis else members * (answer + 8 * size.length)
    total = terms.rounds * per_round + valued * valuing + 4 * size.length
    phases = terms.rounds * (6 if each_round else 4 if terms.cipher == "paillier" else 2) + (14 if valued else 9)
    costs = [
        f"A member sends {_bytes(cipher.sealed_size)} a round, for a model of {size.length:,} values.",
        f"With {members} members, vectors add about {_bytes(total)} to "
        + (
            "the S3 store, which each role and endorser needs the address of."
            if terms.store
            else "each peer's blocks, beside the task's records, and as much to its state."
        ),
        f"Beside its training, the task takes about {phases} phases of two blocks each: "
        f"{phases * 4 / 60:.0f} minutes at Fabric's default batch timeout of 2 s.",
        f"It waits up to {terms.times.training:,} s a round for a member, and ends within "
        f"{terms.times.deadline / 86_400:g} days whatever happens.",
        *_payment(terms, members, seats.committee),
    ]
    return Plan(opens, trusts, costs, terms.rounds * each_round + at_end, total)


def _payment(terms: Terms, members: int, committee: int) -> Iterator[str]:
    if terms.rewards == "fifl":
        yield (
            f"Members are paid each round by reputation times contribution. Each puts up a deposit of "
            f"{terms.deposit:,} credits when it is admitted, and negative scores are charged to that."
        )
    elif members > MOST_EXACT:
        least = max(posap.LEAST_BATCHES, -(-posap.LEAST_PAIRS // (committee * pairs_in_batch(members))))
        yield (
            f"With more than {MOST_EXACT} members, Shapley values are sampled until their errors add up to "
            f"{terms.sampling.tolerance:.1%} of them. That takes {min(least, terms.sampling.batches)} to "
            f"{terms.sampling.batches} batches of two more phases, and in each a node scores about "
            f"{len(Permutations(b'', members)):,} models."
        )


def _bytes(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:,.0f} kB"
