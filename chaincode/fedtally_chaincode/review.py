"""Floating-point results differ between CPUs, so the leader proposes them and the committee votes."""

from typing import Literal

from msgspec.structs import replace

from fedtally_chaincode.context import Context
from fedtally_chaincode.posting import post
from fedtally_chaincode.rounds import skip_round
from fedtally_chaincode.settlement import settle
from fedtally_chaincode.state import State
from fedtally_chaincode.transaction import transaction
from fedtally_chaincode.validators import earn, note, slash
from fedtally_chaincode.valuing import begin_valuation, score_coalitions
from fedtally_protocol import boxes, probes
from fedtally_protocol.blob import Blob, to_vector
from fedtally_protocol.posts import Proposal, Vote
from fedtally_protocol.stub import require
from fedtally_protocol.task import Phase, Review, Subject, Task
from fedtally_protocol.valuation import learning_rounds

Outcome = Literal["accepted", "wrong", "undecided", "silent"]


@transaction
def propose(ctx: Context, name: str, step: int, proposal: Proposal) -> None:
    task = post(ctx, name, step, proposal, Phase.PROPOSE)
    size = proposal_size(ctx, task)
    require(
        proposal.result.size == size,
        f"a proposal of the {task.subject} takes {size:,} bytes, not {proposal.result.size:,}",
    )
    ctx.take(task.terms, proposal.result, f"the {task.subject}")

    ctx.put(ctx.tasks, task.enter(Phase.VOTE), name)


def proposal_size(state: State, task: Task) -> int:
    if task.subject is Subject.CURVE:
        return 8 * (task.opened + 1)
    if task.subject is Subject.UTILITIES:
        return 8 * len(state.valuation(task).batch(task.review_index))
    count = probes.DIRECTIONS if task.subject is Subject.DIRECTIONS else state.valuation(task).basis
    return count * direction_bytes(task)


def direction_bytes(task: Task) -> int:
    return 4 * task.materials.size.parameters + boxes.ENCRYPTION_OVERHEAD


@transaction
def post_vote(ctx: Context, name: str, step: int, vote: Vote) -> None:
    post(ctx, name, step, vote, Phase.VOTE)


def proposed(state: State, task: Task) -> Blob:
    return state.posts(Proposal).need(task.name, task.step - 1, task.leader).result


def count(state: State, task: Task) -> tuple[Outcome, dict[str, bool]]:
    """The proposal is the leader's own vote."""
    posted = state.posts(Vote).under(task.name, task.step)
    votes = {task.leader: True} | {seat: vote.agrees for seat, vote in posted.items()}
    agreeing = sum(votes.values())
    if agreeing >= task.majority:
        return "accepted", votes
    return "wrong" if len(votes) - agreeing >= task.majority else "undecided", votes


def close_propose(ctx: Context, task: Task) -> Task:
    _log(ctx, task, None, {}, "silent")
    note(ctx, task, task.leader, f"proposed no {task.subject}, and was replaced as leader")
    return _replace_leader(ctx, task)


def close_vote(ctx: Context, task: Task) -> Task:
    outcome, votes = count(ctx, task)
    proposal = proposed(ctx, task)
    _log(ctx, task, proposal, votes, outcome)
    if outcome == "undecided":
        note(ctx, task, task.leader, f"found no majority for its {task.subject}, and was replaced as leader")
        return _replace_leader(ctx, task)
    with_majority = [seat for seat, agrees in votes.items() if agrees == (outcome == "accepted")]
    task = earn(task, with_majority, "valuation" if task.valuing else "aggregation")
    if outcome == "wrong":
        slash(ctx, task, task.leader, f"was voted wrong on the {task.subject}, and was replaced as leader")
        return _replace_leader(ctx, task)
    task = replace(task, failures=0)
    if task.subject is Subject.CURVE:
        learning = learning_rounds(to_vector(ctx.read(proposal)).tolist())
        return begin_valuation(ctx, replace(task, curve=proposal, learning=learning, subject=None))
    if task.subject is Subject.UTILITIES:
        return score_coalitions(ctx, replace(task, utilities=(*task.utilities, proposal)))
    return task.enter(Phase.VALUE if task.valuing else Phase.SUBMIT, directions=proposal, subject=None)


def _log(ctx: Context, task: Task, proposal: Blob | None, votes: dict[str, bool], outcome: Outcome) -> None:
    assert task.subject is not None
    review = Review(task.subject, task.review_index, task.leader, proposal, votes, outcome)
    ctx.put(ctx.reviews, review, task.name, task.step)


def _replace_leader(ctx: Context, task: Task) -> Task:
    task = replace(task, replaced=task.replaced + 1, failures=task.failures + 1)
    if task.failures < len(task.committee):
        return task.enter(Phase.PROPOSE)
    failure = f"the committee could not agree on the {task.subject}"
    return settle(ctx, task, failure) if task.valuing else skip_round(ctx, task, failure)
