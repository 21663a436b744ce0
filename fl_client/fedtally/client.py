"""What one identity does on a consortium's channel. Methods that train import torch when they are called."""

import logging
import operator
import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Self

from fedtally.channel import Channel
from fedtally.data import ReadOptions, Rows, Source, read_rows
from fedtally.errors import InputError, TaskError
from fedtally.keys import StateFolder
from fedtally.learning.privacy_budget import MARK, Budget, Promise
from fedtally.learning.recipe import read_recipe
from fedtally.market import Listing, listings
from fedtally.plan import Plan, plan_of
from fedtally.roles.activity import Activity
from fedtally.roles.publisher import Publisher, publish
from fedtally.roles.role import Role
from fedtally.roles.serving import serve
from fedtally.summary import Summary, summarise
from fedtally.task_file import TaskFile, read_task
from fedtally.wallet import Wallet
from fedtally_chaincode import recruiting
from fedtally_chaincode.flow import show_progress
from fedtally_chaincode.store import NO_STORE, Store
from fedtally_gateway.ledger import Ledger
from fedtally_gateway.ledger_file import write_ledger
from fedtally_protocol.task import Member

if TYPE_CHECKING:
    from fedtally.learning.model_file import Model
    from fedtally.roles.member import Train

log = logging.getLogger("fedtally")


def connect(profile: str | os.PathLike[str]) -> "Client":
    """Connect to the peer that a profile names, as its identity."""
    from fedtally_gateway.fabric import FabricLedger, Profile

    loaded = Profile.load(profile)
    store = Store(loaded.store, f"`store` in {loaded.path}")
    return Client(FabricLedger(loaded), loaded.state, store)


class Client:
    def __init__(self, ledger: Ledger, state_folder: Path, store: Store = NO_STORE) -> None:
        self.channel = Channel(ledger, store)
        self._state = self.channel.state
        self._folder = StateFolder(state_folder)
        self.wallet = Wallet(self.channel, self._folder)

    def tasks(
        self, data: Source | None = None, options: ReadOptions | None = None, *, resources: str = ""
    ) -> list[Listing]:
        """Every task or, given data, the open ones and whether it fits each. Nothing is sent."""
        return listings(self._state, self.channel.account, data, options, resources)

    def awaited(self, task: str) -> list[str]:
        """Who has yet to act in the task's present phase."""
        return self.channel.query(show_progress, task).awaited

    def summary(self, task: str) -> Summary:
        return summarise(self._state, self._state.task(task))

    def plan(self, task: str) -> Plan:
        record = self._state.task(task)
        return plan_of(record, self._state.admitted(record) | self.offers(task))

    def model(self, task: str) -> "Model":
        """The task's latest global model."""
        from fedtally.learning.model_file import Model
        from fedtally.learning.workbench import Workbenches

        record = self._state.task(task)
        if record.opened < record.terms.rounds:
            log.warning("This model has had %d of the task's %d rounds.", record.opened, record.terms.rounds)
        bench = Workbenches().of(self._state, record)
        return Model(bench.copy_at(record.opened).eval(), bench.recipe)

    def export(self, path: str | os.PathLike[str]) -> int:
        """Write the channel's blocks as one file, for `audit`. Return how many there are."""
        return write_ledger(Path(path), self.channel.ledger.blocks())

    def publish(self, task: TaskFile | str | os.PathLike[str]) -> str:
        """Post a task and escrow its budget. `serve` must then run, to give the committee the hold-out's keys."""
        from fedtally.drafting import draft

        file = task if isinstance(task, TaskFile) else read_task(task)
        if callable(file.keys.model.factory):
            raise InputError('Other organisations need the model as a file. Set factory = "model.py:build".')
        publish(self.channel, self._folder, draft(file))
        return file.keys.name

    def holdout_key(self, task: str) -> Path:
        """The publisher's file of a task's hold-out keys, for an auditor."""
        return self._folder.holdout_path(self._state.task(task))

    def offers(self, task: str) -> dict[str, Member]:
        """The offers that wait for the publisher, by account."""
        return self._state.offers.under(self._state.task(task).name)

    def admit(self, task: str, members: Iterable[str]) -> None:
        """Admit members, each by its name or its account."""
        offers = self.offers(task)
        chosen = {}
        for name in members:
            found = [name] if name in offers else [account for account, offer in offers.items() if offer.name == name]
            if len(found) != 1:
                waiting = ", ".join(repr(offer.name) for offer in list(offers.values())[:20]) or "none"
                raise InputError(
                    f"{'Several' if found else 'None'} of the offers that wait in task {task} is named {name!r}; "
                    f"there are {waiting}. `fedtally task show` lists each with its account, which also names it."
                )
            chosen[found[0]] = offers[found[0]].rows
        self.channel.submit(recruiting.admit, task, chosen)

    def cancel(self, task: str) -> None:
        self.channel.submit(recruiting.cancel_task, task)

    def read(self, task: str, data: Source, options: ReadOptions | None = None) -> Rows:
        """Encode a member's data by a task's schema. Nothing is sent."""
        return read_rows(data, read_recipe(self._state, self._state.task(task)).schema, options)

    def check(
        self, task: str, rows: int, *, resources: str = "", epsilon: float | None = None, delta: float | None = None
    ) -> Promise | None:
        """Refuse what `join` would refuse, or else return the promise of privacy. Nothing is sent or written."""
        record, account = self._state.task(task), self.channel.account
        promise = None if epsilon is None and delta is None else Promise.of(epsilon, delta, rows)
        if record.ended:
            return promise
        if record.terms.store:
            self._state.store.require(f"task {task}")
        seat = self._state.members.get(task, account) or self._state.offers.get(task, account)
        admitted = seat and seat.first_round
        if not admitted and (cause := recruiting.unmet(record, self._state.accounts.get(account), rows, resources)):
            raise InputError(f"You cannot join: {cause}.")
        rounds = range(seat.first_round, record.round + 1) if seat and seat.first_round else ()
        submissions = (self._state.submissions.get(task, round, account) for round in rounds)
        Budget(self._folder.path, record.context).check(
            promise,
            marked=bool(seat and seat.resources.endswith(MARK)),
            sent=any(submission and submission.update for submission in submissions),
        )
        if promise:
            from fedtally.learning.privacy import check_model
            from fedtally.learning.workbench import Workbenches

            bench = Workbenches().of(self._state, record)
            check_model(bench.copy_at(0), bench.recipe)
        return promise

    def join(
        self,
        task: str,
        data: Source | Rows | None = None,
        *,
        rows: int | None = None,
        train: "Train | None" = None,
        name: str | None = None,
        resources: str = "",
        epsilon: float | None = None,
        delta: float | None = None,
    ) -> Summary:
        """Offer to train, and take part until the task ends. After a restart, the same call resumes.

        Give `data` to train as the task says, or `rows` and your own `train`.
        With `epsilon`, all that this member sends in the task is (epsilon, delta)-differentially private for each row.
        """
        from fedtally.learning.workbench import Workbenches
        from fedtally.roles import member

        if data is not None and rows is None and train is None:
            encoded = data if isinstance(data, Rows) else self.read(task, data)
            rows, train = len(encoded), member.train_on(encoded)
        elif data is not None or rows is None or train is None:
            raise InputError("`join` takes either `data`, or both `rows` and `train`.")
        elif epsilon is not None or delta is not None:
            raise InputError("fedtally cannot make your own `train` private. Give `data`, or leave out `epsilon`.")
        rows = operator.index(rows)
        promise = self.check(task, rows, resources=resources, epsilon=epsilon, delta=delta)
        record, benches = self._state.task(task), Workbenches()
        budget = Budget(self._folder.path, record.context)
        if not record.ended:
            # A model that is not approved must stop this member before it makes an offer.
            benches.of(self._state, record)
            if promise:
                from fedtally.learning.privacy import train_privately

                train, resources = train_privately(encoded, promise, budget), f"{resources} {MARK}".lstrip()
            role = member.Member(self.channel, task, train, benches)
            self._offer(task, name, rows, resources)
            serve(self.channel, lambda: None if role.task.ended else [role])
        budget.erase_results(before=record.terms.rounds + 1)
        return self.summary(task)

    def _offer(self, task: str, name: str | None, rows: int, resources: str) -> None:
        seat = self._state.members.get(task, self.channel.account)
        if seat is None:
            name = name or self.wallet.show().label[: recruiting.MAX_NAME].strip()
            self.channel.submit(recruiting.offer, task, name, rows, resources)
            log.info("%s offers %s rows, and waits for the publisher to admit it.", name, f"{rows:,}")
        elif seat.rows != rows:
            raise TaskError(
                f"{seat.name} was admitted to {task} with {seat.rows:,} rows, not {rows:,}. Use the same data."
            )

    def serve(self, task: str | None = None, *, monitor: str | None = None) -> None:
        """Do what is due from this identity as validator and as publisher: for ever, or until `task` ends.

        `monitor` is the PORT, or HOST:PORT, of a health check and metrics.
        """
        from fedtally.monitor import monitored
        from fedtally.roles.node import Node

        roles: dict[str, list[Role]] = {}

        def roles_in(name: str) -> list[Role]:
            record = self._state.task(name)
            seat = record.candidates.get(self.channel.organisation)
            found: list[Role] = []
            if seat and seat.operator == self.channel.account:
                found.append(Node(self.channel, name, self._folder))
            if record.publisher == self.channel.account:
                found.append(Publisher(self.channel, name, self._folder))
            return found

        def current() -> list[Role] | None:
            running = self._state.running.under()
            for name in roles.keys() - running.keys():
                if roles.pop(name):
                    log.info("Task %s has ended.", name)
            for name in running.keys() - roles.keys():
                roles[name] = roles_in(name)
            for secret in self._folder.secrets():
                record = None if secret.task in running else self._state.tasks.get(secret.task)
                if record and record.ended:
                    self._folder.erase(record)
            if task and task not in running and self._state.task(task).ended:
                return None
            return [role for name in running for role in roles[name]]

        if task:
            self._state.task(task)
        self.wallet.check_vrf_key()
        activity = Activity()
        with ExitStack() as stack:
            if monitor is not None:
                url = stack.enter_context(monitored(self.channel.ledger, activity, monitor))
                log.info("Health is at %s/healthz, and metrics at %s/metrics", url, url)
            serve(self.channel, current, activity)

    def close(self) -> None:
        self.channel.ledger.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
