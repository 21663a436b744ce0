"""The channel's tasks as a member sees them: what each asks, what it pays, and whether the member's data fits."""

from functools import cache
from pathlib import Path

from fedtally.data import ReadOptions, Schema, Source, read_rows
from fedtally.errors import InputError
from fedtally.learning.recipe import read_recipe
from fedtally_chaincode.recruiting import unmet
from fedtally_chaincode.state import State
from fedtally_protocol.record import Record
from fedtally_protocol.task import Phase, Task
from fedtally_protocol.terms import Requirements, Rewards


class Listing(Record, frozen=True):
    name: str
    phase: Phase
    round: int
    rounds: int
    open: bool
    """Whether it still takes offers."""
    data: str
    requires: Requirements
    members: int
    pool: int
    """What the members share if every round is opened."""
    average: int
    """What one more member would be paid if all were worth the same, for the rounds that are left."""
    rewards: Rewards
    deposit: int
    fits: bool | None = None
    """Whether the task would take an offer of the member's data. None if no data was given."""
    why_not: str | None = None

    @property
    def asks(self) -> str:
        rows, reputation = self.requires.rows, self.requires.reputation
        asked = {
            f"{rows:,} rows": rows > 1,
            f"reputation {reputation:g}": reputation > -1,
            f"deposit {self.deposit:,}": self.deposit > 0,
        }
        return ", ".join([*self.requires.resources, *filter(asked.get, asked)])


def listings(
    state: State, account: str, data: Source | None = None, options: ReadOptions | None = None, resources: str = ""
) -> list[Listing]:
    """List every task or, given data, the open ones: those that it fits first, and the best paid first among them."""
    tasks = sorted(state.tasks.under().values(), key=lambda task: task.serial)
    if data is None:
        return [_listing(state, task) for task in tasks]
    if isinstance(data, str | Path) and not Path(data).is_file():
        raise InputError(f"{data}: there is no such file. Check the path.")
    record = state.accounts.get(account)

    @cache
    def rows_for(schema: Schema) -> int:
        return len(read_rows(data, schema, options))

    def judged(task: Task) -> Listing:
        try:
            why_not = unmet(task, record, rows_for(read_recipe(state, task).schema), resources)
        except InputError as error:
            why_not = str(error)
        return _listing(state, task, why_not is None, why_not)

    found = [judged(task) for task in tasks if task.takes_offers]
    return sorted(found, key=lambda listing: (not listing.fits, -listing.average))


def _listing(state: State, task: Task, fits: bool | None = None, why_not: str | None = None) -> Listing:
    terms = task.terms
    pool = terms.budget * terms.fees.members // 100
    left = terms.rounds - task.round if task.takes_offers else 0
    return Listing(
        name=task.name,
        phase=task.phase,
        round=min(task.round, terms.rounds),
        rounds=terms.rounds,
        open=task.takes_offers,
        data=_data(state, task),
        requires=terms.requires,
        members=task.admitted,
        pool=pool,
        average=pool * left // terms.rounds // max(task.admitted + 1, terms.requires.members),
        rewards=terms.rewards,
        deposit=terms.deposit,
        fits=fits,
        why_not=why_not,
    )


def _data(state: State, task: Task) -> str:
    try:
        schema = read_recipe(state, task).schema
    except InputError:
        return "unreadable"
    if schema.kind == "table":
        return f"table of {len(schema.columns)} columns, for {schema.target}"
    target = f"{len(schema.classes)} classes" if schema.classes else "a number"
    return f"{schema.inputs} of shape {'x'.join(map(str, schema.input_shape))}, for {target}"
