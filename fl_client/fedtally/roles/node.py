"""A validator's node: stands in the draw, and serves as committee member, leader and trustee."""

import logging
from collections.abc import Callable
from functools import cached_property

from msgspec import Raw

from fedtally.approvals import NotApproved
from fedtally.channel import Action, Channel, Sent
from fedtally.errors import InputError, TaskError
from fedtally.keys import StateFolder
from fedtally.learning.reviewer import Reviewer
from fedtally.learning.sampler import Sampler
from fedtally.learning.workbench import Workbenches
from fedtally.roles.keyring import Keyring
from fedtally.roles.role import Role
from fedtally.roles.trustee import answerer
from fedtally_chaincode import answers, committee, handover, review, rounds, sampling, valuing
from fedtally_chaincode.posting import ANSWERING, posters
from fedtally_chaincode.state import Contents
from fedtally_protocol import boxes, vrf
from fedtally_protocol.blob import Blob, Chunks, from_vector, joined, split
from fedtally_protocol.cipher import Bytes
from fedtally_protocol.posts import Answers, AttemptKey, Checks, DrawProof, Proposal, Rechecks, Sample, Vote
from fedtally_protocol.task import Half, Phase, Task

log = logging.getLogger("fedtally")


class Node(Role):
    def __init__(
        self, channel: Channel, task_name: str, folder: StateFolder, benches: Workbenches | None = None
    ) -> None:
        super().__init__(channel, task_name)
        self._folder = folder
        self._benches = benches or Workbenches()
        self._me = channel.organisation
        self._posted = -1

    @cached_property
    def keys(self) -> Keyring:
        """Made on first use, so that a state folder that cannot be written fails this task's steps and no other's."""
        return Keyring(self.state, self._me, self._folder.task_secret(self.task))

    def takes_part(self, task: Task) -> bool:
        return self._me in task.candidates and task.candidates[self._me].operator == self.channel.account

    def drives(self, task: Task) -> bool:
        return self._me == (task.leader if task.ranking else next(iter(task.candidates)))

    def step(self, *, stalled: bool = False) -> Sent | None:
        try:
            sent = super().step(stalled=stalled)
        except boxes.WrongKey:
            raise TaskError(
                f"The keys in {self._folder.path} do not open what task {self.task_name} sent to {self._me}. "
                "Restore the state folder that the task began with."
            ) from None
        except (RuntimeError, ValueError, MemoryError) as error:
            # A publisher chooses the model and its settings, and must not be able to stop a node with them.
            raise TaskError(f"The model of task {self.task_name} fails: {type(error).__name__}: {error}") from error
        if self.task.ended:
            self._folder.erase(self.task)
        return sent

    def duty(self, task: Task, stalled: bool) -> Action | None:
        if task.terms.store:
            self.state.store.require(f"task {task.name}")
        if task.phase is Phase.RECORD and (stalled or self.drives(task)):
            return self._store_opening(task)
        if task.phase is Phase.PROPOSE and self._me in task.committee and task.subject:
            # No answer is due now, and this phase takes the most memory.
            bench = self._benches.of(self.state, task)
            for share in task.shares_of(self._me):
                bench.forget(f"answer {share}")
            # Work alongside the leader, so that the vote need not wait.
            self.reviewer(task, task.working_half).result(task.subject, task.review_index)
        if self._me not in posters(task):
            return None
        if self._posted != task.step and self.state.posts(Raw).get(task.name, task.step, self._me) is None:
            return self.post(task)
        self._posted = task.step
        return self._store_answers(task) if stalled and task.phase in ANSWERING else None

    def post(self, task: Task) -> Action:
        name, step = task.name, task.step
        match task.phase:
            case Phase.DRAW:
                proof = vrf.prove(self._folder.vrf_key(), task.draw_input)
                return Action.of(committee.post_proof, name, step, DrawProof(proof))
            case Phase.KEYS:
                public = boxes.public_key(self.keys.attempt_key(task))
                return Action.of(committee.post_attempt_key, name, step, AttemptKey(public))
            case Phase.DEAL:
                return Action.of(committee.post_deal, name, step, self.keys.deal(task))
            case Phase.CONFIRM:
                return Action.of(committee.post_confirmation, name, step, self.keys.confirmation(task))
            case Phase.RECEIPT:
                return Action.of(handover.post_receipt, name, step, Vote(self._usable(task)))
            case Phase.PROPOSE:
                blob, chunks = split(self.proposal(task))
                return Action.of(review.propose, name, step, Proposal(blob)).carrying(chunks, name)
            case Phase.VOTE:
                assert task.subject is not None
                reviewer = self.reviewer(task, task.working_half)
                agrees = reviewer.agrees(task.subject, task.review_index, review.proposed(self.state, task))
                return Action.of(review.post_vote, name, step, Vote(agrees))
            case Phase.SAMPLE:
                proof = vrf.prove(self._folder.vrf_key(), task.sample_input)
                blob, chunks = split(self.sampler(task).utilities(vrf.output(proof)))
                return Action.of(sampling.post_sample, name, step, Sample(proof, blob)).carrying(chunks, name)
            case Phase.CHECK:
                return Action.of(sampling.post_checks, name, step, self.checks(task))
            case Phase.RECHECK:
                votes = list(map(self.sampler(task).agrees, sampling.disputes(self.state, task)))
                return Action.of(sampling.post_rechecks, name, step, Rechecks(votes))
        given = self.answers(task)
        sent = joined(chunks for share, (_, chunks) in given.items() if answers.sender(task, share) == self._me)
        posted = Answers({share: blob for share, (blob, _) in given.items()})
        return Action.of(answers.post_answers, name, step, posted).carrying(sent, name)

    def reviewer(self, task: Task, half: Half) -> Reviewer:
        return Reviewer(self._benches.of(self.state, task), self.state, task, half, self.keys.holdout_key(task, half))

    def sampler(self, task: Task) -> Sampler:
        return Sampler(self.reviewer(task, task.scoring_half), self.state, task)

    def checks(self, task: Task) -> Checks:
        samples, sampler = sampling.samples(self.state, task), self.sampler(task)
        proof = vrf.prove(self._folder.vrf_key(), task.check_input(samples))
        seed = vrf.output(proof)
        found = {node: sampler.mismatch(samples[node], seed + node.encode()) for node in samples if node != self._me}
        return Checks(proof, {node: number for node, number in found.items() if number is not None})

    def proposal(self, task: Task) -> Bytes:
        assert task.subject is not None
        return self.reviewer(task, task.working_half).proposal(task.subject, task.review_index)

    def answers(self, task: Task) -> dict[int, tuple[Blob, Chunks]]:
        """Name each share's answer. Of a large one, only its sender keeps the bytes."""
        bench, answer = self._benches.of(self.state, task), self._answerer(task)

        def named(share: int, key: bytes) -> tuple[Blob, Chunks]:
            kept = self._benches.repeatable or answers.sender(task, share) == self._me

            def work() -> tuple[Blob, Chunks]:
                blob, chunks = answer(share, key)
                return blob, chunks if kept else {}

            return bench.remember(f"answer {share}", (key, task.step, kept), work)

        return {share: named(share, key) for share, key in self.keys.share_keys(task).items()}

    def _answerer(self, task: Task) -> Callable[[int, bytes], tuple[Blob, Chunks]]:
        if task.phase is Phase.CHALLENGE and self._benches.repeatable:
            seed = self._benches.of(self.state, task).recipe.seed
            return lambda share, key: split(boxes.derive(b"", boxes.label(seed, task.round, share)))
        needed = task.directions and task.phase in (Phase.PROBE, Phase.VALUE)
        directions = list(self.reviewer(task, task.working_half).directions(task.directions)) if needed else []
        answer = answerer(self.state, task, directions)
        return lambda share, key: split(answer(share, key))

    def _usable(self, task: Task) -> bool:
        try:
            reviewer = self.reviewer(task, task.half_due)
            if task.valuing and reviewer.understates(self.reviewer(task, "screening")):
                raise InputError("It is plainly unlike the screening set.")
        except NotApproved:
            raise
        except (boxes.WrongKey, InputError) as error:
            log.warning("Cannot use the %s set of %s. %s", task.half_due, task.name, str(error) or "Its key is wrong.")
            return False
        return True

    def _store_answers(self, task: Task) -> Action | None:
        """Send the bytes that another holder was to send."""
        for share, (blob, chunks) in self.answers(task).items():
            if not self.state.stored(task.terms, blob):
                return self._store(task, chunks or self._answerer(task)(share, self.keys.share_keys(task)[share])[1])
        return None

    def _store_opening(self, task: Task) -> Action | None:
        if task.opening is None or self.state.stored(task.terms, task.opening):
            return None
        counted = answers.agreed(self.state, task, task.step - 1) or []
        open_them = valuing.open_evidence if task.valuing else rounds.open_mean
        _, chunks = split(from_vector(open_them(self.state, task, Contents(self.state, counted))))
        return self._store(task, chunks)

    def _store(self, task: Task, chunks: Chunks) -> Action | None:
        return Action.storing(chunks, task.name) if chunks else None
