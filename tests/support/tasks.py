"""Small tasks, and what should hold of every one."""

import secrets

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector

from fedtally.auditor import audit
from fedtally.data import read_rows
from fedtally.drafting import draft
from fedtally.roles.member import train_on
from fedtally.simulation.behaviours import behaving, relabel
from fedtally.simulation.cast import Cast, Player
from fedtally.summary import summarise
from fedtally.task_file import define_task
from fedtally_gateway.ledger_file import write_ledger

PAPER = {"preset": "paper", "model": {"architecture": "linear"}}
UNSCREENED = {"screening": "off", "model": {"architecture": "linear"}}
CIPHERS = {"masked": {}, "paillier": PAPER}
SGD = {"optimizer": "sgd", "learning_rate": 0.1, "epochs": 1}
QUICK = {"phase": 1, "training": 1, "recruiting": 1, "skew": 3}
MIXED_MEMBERS = """\
[simulation.members]
a = "a.npz"
b = { data = "b.npz", behaviour = "noise" }
echo = { data = "a.npz", behaviour = "echo" }
leaver = { data = "b.npz", behaviour = "drop-out" }
late = { data = "c.npz", joins = 3 }
"""


def blobs(rows, seed=0, features=8):
    """Three classes that a few rounds can learn."""
    centres = np.random.default_rng(99).normal(size=(3, features)) * 1.5
    random = np.random.default_rng(seed)
    y = np.arange(rows) % 3
    return (centres[y] + random.normal(size=(rows, features))).astype(np.float32), y


def write_mixed_task(folder, task, growth=0):
    """The task ends in MIXED_MEMBERS. Each of their files has `growth` more rows than the last."""
    for seed, name in enumerate(["holdout", "a", "b", "c"]):
        x, y = blobs(120 + growth * seed, seed)
        np.savez(folder / f"{name}.npz", x=x, y=y)
    (folder / "task.toml").write_text(task)
    return folder / "task.toml"


def small_draft(members=4, **keys):
    defaults = {"name": f"task-{secrets.token_hex(4)}", "rounds": 3, "times": QUICK, "requires": {"members": members}}
    return draft(define_task(**defaults | {"data": {"holdout": blobs(240)}, "training": SGD} | keys))


def player(prepared, seed, behaviour="honest", rows=150, joins=1):
    schema = prepared.recipe.schema
    data = read_rows(blobs(rows, seed), schema)
    data = relabel(data, schema) if behaviour == "label-flip" else data
    return Player(rows, behaving(behaviour, train_on(data)), joins)


def small_cast(stage, folder, behaviours=("honest",) * 4, **keys):
    prepared = small_draft(len(behaviours), **keys)
    players = {f"m{index}": player(prepared, index + 1, each) for index, each in enumerate(behaviours)}
    return Cast(stage, folder, prepared, players)


def adding(update):
    """A training function that adds a given vector to the trainable parameters."""

    def train(model, round):
        parameters = [each for each in model.parameters() if each.requires_grad]
        values = torch.split(torch.as_tensor(update), [each.numel() for each in parameters])
        with torch.no_grad():
            for parameter, part in zip(parameters, values, strict=True):
                parameter += part.view_as(parameter).to(parameter.dtype)

    return train


def run_to(cast, phase, **fields):
    for task in cast.moves():
        if task.phase == phase and all(getattr(task, name) == value for name, value in fields.items()):
            return task
    raise AssertionError(f"the task ended before its {phase} phase")


def finish(cast):
    for _ in cast.moves():
        pass
    state = cast.channel.state
    summary = summarise(state, cast.task)
    paid = sum(member.payout for member in summary.members.values()) + sum(summary.fees.values())
    assert paid + summary.refund == summary.budget
    assert_conserved(state)
    return summary


def remove(cast, *gone):
    present = [role for role in cast.roles() if role not in gone]
    cast.roles = lambda: present


def escrow(state, task):
    """The budget and the deposits or, while a large task is being paid, what is still owed to its members."""
    if settlement := state.settlements.get(task.name):
        return sum(payout.credits + task.terms.deposit for payout in list(settlement.members.values())[task.paid :])
    return task.terms.budget + task.terms.deposit * task.admitted


def assert_conserved(state):
    accounts = state.accounts.under()
    held = sum(account.balance for account in accounts.values())
    staked = sum(seat.stake for seat in state.validators.under().values())
    escrowed = sum(escrow(state, state.task(name)) for name in state.running.under())
    treasury = state.treasury.get()
    assert held + staked + escrowed == (treasury.minted if treasury else 0)
    for name, account in accounts.items():
        assert account.balance == sum(entry.amount for entry in state.entries.under(name).values()) >= 0


def stakes(cast):
    return {name: seat.stake for name, seat in cast.channel.state.validators.under().items()}


def final_model(cast):
    task = cast.task
    return cast.benches.of(cast.channel.state, task).copy_at(task.opened)


def final_vector(cast):
    return parameters_to_vector(final_model(cast).parameters()).detach().double().numpy()


def export(cast, folder):
    write_ledger(folder / "ledger", cast.channel.ledger.blocks())
    return folder / "ledger"


def audit_with_keys(cast, folder):
    return audit(export(cast, folder), holdout_key=cast.folders["publisher"].holdout_path(cast.task))


def payouts(summary):
    return {name: member.payout for name, member in summary.members.items()}
