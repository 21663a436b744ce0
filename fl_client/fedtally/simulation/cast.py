"""The roles of one simulated task, and the loop over their steps."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from fedtally.channel import Action, Channel, Sent
from fedtally.errors import SitOut
from fedtally.keys import StateFolder
from fedtally.learning.workbench import Workbenches
from fedtally.roles.member import Member, Train
from fedtally.roles.node import Node
from fedtally.roles.publisher import Draft, Publisher, publish
from fedtally.roles.role import Role
from fedtally.simulation.stage import Stage
from fedtally_chaincode import accounts, recruiting, validators
from fedtally_chaincode.flow import advance, show_progress
from fedtally_chaincode.settlement import MOST_MOVES
from fedtally_protocol import boxes, vrf
from fedtally_protocol.task import Task
from fedtally_protocol.terms import Terms

STAKE = 1000
SENT_VALUES = 2**23
"""A member holds its sealed update until it is committed, so no more than this is sent before waiting."""


@dataclass(frozen=True)
class Player:
    rows: int
    train: Train
    joins: int = 1
    remembers: bool = False
    """Whether `train` keeps the model that its last round began with."""
    fingerprint: str | None = None
    """Of all that `train` depends on, where that is known."""


class Cast:
    """Sets up validators with equal stakes, publishes the task, and has each member make its offer.

    With `resumed`, the stage and the folder hold all that already, and the task goes on from where it stands.
    """

    def __init__(
        self, stage: Stage, folder: Path, draft: Draft, players: Mapping[str, Player], *, resumed: bool = False
    ) -> None:
        self.stage, self.players, self.name = stage, players, draft.terms.name
        self.benches = Workbenches(repeatable=True)
        self.folders = {name: StateFolder(folder / name) for name in ("publisher", *stage.organisations)}
        self.channel = stage.connect(stage.organisations[0], "publisher")
        operators = {name: stage.connect(name, "node") for name in stage.organisations}
        if not resumed:
            self._fund({self.channel: draft.terms.budget} | dict.fromkeys(operators.values(), STAKE))
            self._stake(operators, draft.recipe.seed)
            publish(self.channel, self.folders["publisher"], draft)
            stage.level()

        self.publisher = Publisher(self.channel, self.name, self.folders["publisher"])
        self.nodes = {name: Node(each, self.name, self.folders[name], self.benches) for name, each in operators.items()}
        self.members = {}
        for index, name in enumerate(sorted(players)):
            channel = stage.connect(stage.organisations[index % len(operators)], f"member-{index + 1}")
            self.members[name] = Member(channel, self.name, players[name].train, self.benches)
        self._waiting = set(players)
        if resumed:
            self._catch_up(self.task)
        else:
            self._offer(draft.terms)

    def _offer(self, terms: Terms) -> None:
        if terms.deposit:
            self._fund({member.channel: terms.deposit for member in self.members.values()})
        resources = ", ".join(terms.requires.resources)
        self._together(
            {
                member.channel: Action.of(recruiting.offer, self.name, name, self.players[name].rows, resources)
                for name, member in self.members.items()
            }
        )

    def _catch_up(self, task: Task) -> None:
        """Note who is admitted, and let each player that remembers train its last round again, to no other end."""
        state = self.channel.state
        for account, seat in state.admitted(task).items():
            self._waiting.remove(seat.name)
            sent = (round for round in range(task.round, 0, -1) if state.submissions.get(self.name, round, account))
            if self.players[seat.name].remembers and (last := next(sent, None)):
                then = replace(task, round=last, opened=self.benches.of(state, task).opened_before(last))
                with suppress(SitOut):
                    self.members[seat.name].update(state, then, seat)

    def _fund(self, needs: Mapping[Channel, int]) -> None:
        treasurer = self.stage.treasurer()
        self._together(dict.fromkeys(needs, Action.of(accounts.open_account)))
        for channel, amount in needs.items():
            treasurer.submit(accounts.mint, channel.account, amount)
        self.stage.level()

    def _stake(self, operators: Mapping[str, Channel], seed: int) -> None:
        """VRF keys fix the sampled permutations and seal nothing, so here they follow from the seed."""
        keys = {name: self.folders[name].vrf_key(boxes.derive(b"", boxes.label(seed, name))) for name in operators}
        self._together(
            {each: Action.of(validators.stake, STAKE, vrf.public_key(keys[name])) for name, each in operators.items()}
        )

    def _together(self, actions: Mapping[Channel, Action]) -> None:
        for channel, sent in [(channel, channel.send(action)) for channel, action in actions.items()]:
            channel.finish(sent)
        self.stage.level()

    @property
    def task(self) -> Task:
        return self.channel.state.task(self.name)

    def roles(self) -> list[Role]:
        return [*self.members.values(), *self.nodes.values(), self.publisher]

    def moves(self) -> Iterator[Task]:
        """Loop until the task ends, and yield it before each pass over the roles."""
        while not (task := self.task).ended:
            yield task
            self._admit(task)
            if not self._step_all() and not self._step_one_stalled():
                self.stage.pass_time(min(task.deadline, self.channel.query(show_progress, self.name).expires or 0))
        # The nodes see that the task has ended, and erase its keys.
        self._step_all()

    def _admit(self, task: Task) -> None:
        due = [name for name in self._waiting if self.players[name].joins <= task.round + 1]
        for first in range(0, len(due), MOST_MOVES):
            offers = {self.members[name].channel.account: self.players[name].rows for name in due[first:][:MOST_MOVES]}
            self._together({self.channel: Action.of(recruiting.admit, self.name, offers)})
        self._waiting.difference_update(due)

    def _step_all(self) -> bool:
        """Everyone sends before anyone waits, as on a real network, so a phase's posts share a block."""
        at_once = max(1, SENT_VALUES // self.publisher.task.materials.size.length)
        sending, acted = [], False
        for role in self.roles():
            if sent := role.step():
                sending.append((role, sent))
                acted = True
                # Fabric could commit this before the rest have stepped, and a phase would then pass unseen.
                if sent.call.function == advance.name:
                    break
                if isinstance(role, Member) and len(sending) >= at_once:
                    self._finish(sending)
        self._finish(sending)
        if acted:
            self.stage.level()
        return acted

    @staticmethod
    def _finish(sending: list[tuple[Role, Sent]]) -> None:
        for role, sent in sending:
            role.finish(sent)
        sending.clear()

    def _step_one_stalled(self) -> bool:
        for role in reversed(self.roles()):
            if sent := role.step(stalled=True):
                role.finish(sent)
                self.stage.level()
                return True
        return False
