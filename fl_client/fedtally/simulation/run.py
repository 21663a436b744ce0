"""`simulate`: from a task file to a model, payouts and a ledger."""

import dataclasses
import hashlib
import logging
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import asdict, replace

from fedtally.auditor import Audit
from fedtally.data import Rows, Schema, read_rows
from fedtally.drafting import draft
from fedtally.errors import AuditFailed, InputError
from fedtally.files import write_whole
from fedtally.keys import HoldOutKeys
from fedtally.learning.model_file import Model
from fedtally.learning.recipe import Factory
from fedtally.learning.runtime import cores
from fedtally.report import write_report
from fedtally.roles.publisher import Draft
from fedtally.simulation import behaviours
from fedtally.simulation.cast import Cast, Player
from fedtally.simulation.compare import Comparison, compare_with, score
from fedtally.simulation.stage import EmbeddedStage, FabricStage
from fedtally.simulation.workers import Workers
from fedtally.simulation.workspace import workspace
from fedtally.summary import Summary, summarise
from fedtally.task_file import MemberKeys, TaskFile, TaskKeys, read_task
from fedtally_chaincode.store import Store, StoreError
from fedtally_gateway.errors import Refused
from fedtally_gateway.ledger_file import write_ledger
from fedtally_protocol.blob import digest
from fedtally_protocol.record import encode
from fedtally_protocol.task import Task
from fedtally_protocol.terms import LEAST_MEMBERS

log = logging.getLogger("fedtally")

MOST_SHARED = 0.5


class Result(Summary, frozen=True, kw_only=True):
    """What `simulate` returns, and writes as result.json. Both figures are the final model's, on the scoring set."""

    accuracy: float | None
    loss: float
    baseline: float | None
    """The accuracy of always predicting the commonest class."""
    comparison: Comparison | None
    audit: Audit


def simulate(
    task: TaskFile | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    fabric: bool = False,
    compare: bool = False,
    rescore: bool = False,
    store: str | None = None,
    watch: Callable[[Task], object] = lambda task: None,
) -> Result:
    """Run every role of a task on this machine, and write its files under `out` once it has ended.

    If it is interrupted, the same call resumes it, unless it runs on Fabric or was given a Python function.
    `compare` also trains each member alone, and on the pooled rows. With `rescore`, the audit is given the
    hold-out's key, and recomputes the committee's results. `watch` is shown the task each time that it moves.
    `store` is the address of the S3 store, for a task that uses one.
    """
    file = task if isinstance(task, TaskFile) else read_task(task)
    bucket = Store(store, "--store")
    if file.keys.store:
        bucket.require(file.origin)
    elif store:
        raise InputError(f"{file.origin} does not use a store. Add store = true to it, or leave out --store.")
    workers = Workers(cores())
    prepared, players = prepare(file, workers)
    validators = file.keys.simulation.validators
    with workspace(Path(out), None if fabric else _fingerprint(prepared, players, validators)) as work:
        if not (resumed := work.resumable):
            FabricStage.stop_abandoned(work.folder)
            work.clear()
            work.folder.mkdir(mode=0o700)
        with closing((FabricStage if fabric else EmbeddedStage)(work.folder, validators, bucket)) as stage:
            try:
                cast = Cast(stage, work.folder, prepared, players, resumed=resumed)
                if resumed:
                    log.warning("Resuming at round %d of %d.", cast.task.round, prepared.terms.rounds)
                else:
                    work.keep()
                with closing(workers):
                    for moved in cast.moves():
                        watch(moved)
            except Refused as refusal:
                if isinstance(refusal.__cause__, StoreError):
                    # This keeps the work so far, to be resumed once the store is back.
                    raise refusal.__cause__ from None
                raise InputError(f"{file.origin}: {refusal}.") from refusal
            try:
                result = _write(file, cast, prepared, work.results, compare=compare, rescore=rescore)
            except AuditFailed:
                # The ledger and the report show what failed.
                work.deliver()
                raise
        work.deliver()
    return result


def prepare(file: TaskFile, workers: Workers | None = None) -> tuple[Draft, dict[str, Player]]:
    """Read and check all of the task's files, before anything is written."""
    members = file.keys.simulation.members
    first = sum(member.joins == 1 for member in members.values())
    if first < LEAST_MEMBERS:
        raise InputError(
            f"{file.origin}: a task needs {LEAST_MEMBERS} members from its first round, and [simulation.members] "
            f'names {first}. Add lines like north = "north.csv".'
        )
    for name, member in members.items():
        if member.joins > file.keys.rounds:
            raise InputError(f"{file.origin}: {name} joins in round {member.joins}, after the last. Lower `joins`.")
    prepared = draft(file)
    terms = replace(prepared.terms, requires=replace(prepared.terms.requires, members=first))
    workers = workers or Workers(1)
    players = {name: _player(file, name, member, prepared, workers) for name, member in members.items()}
    return dataclasses.replace(prepared, terms=terms), players


def member_rows(file: TaskFile, name: str, schema: Schema) -> Rows:
    member = file.keys.simulation.members[name]
    if name in TaskKeys.__struct_fields__ and isinstance(member.data, str) and not (file.folder / member.data).exists():
        raise InputError(
            f"{file.origin}: `{name}` does not belong under [simulation.members]. Move it above the first table."
        )
    return read_rows(file.source(member.data, f"simulation.members.{name}"), schema, member)


def _player(file: TaskFile, name: str, member: MemberKeys, prepared: Draft, workers: Workers) -> Player:
    schema = prepared.recipe.schema
    rows = member_rows(file, name, schema)
    if (shared := prepared.scoring.found_in(rows)) > MOST_SHARED:
        log.warning(
            "%s holds %.0f%% of the scoring set's rows, so the scores flatter it. Remove them.", name, 100 * shared
        )
    if member.train is not None and not callable(member.train):
        raise InputError(f"{file.origin}: `train` of {name} is a function, and can only be given from Python.")
    if member.behaviour == "label-flip":
        rows = behaviours.relabel(rows, schema)
    train = behaviours.behaving(member.behaviour, member.train or workers.train_on(name, rows, member.joins))
    fingerprint = None if member.train else f"{member.behaviour} {member.joins} {_digest(rows)}"
    return Player(len(rows), train, member.joins, member.behaviour == "echo", fingerprint)


def _digest(rows: Rows) -> str:
    return "".join(hashlib.sha256(np.ascontiguousarray(array).data).hexdigest() for array in (rows.x, rows.y))


def _fingerprint(prepared: Draft, players: Mapping[str, Player], validators: int) -> str | None:
    """Of all that the result follows from. Nothing tells whether a Python function is the one that it was."""
    members, model = sorted((name, player.fingerprint) for name, player in players.items()), prepared.recipe.model
    if not all(known for _, known in members) or (isinstance(model, Factory) and not model.file):
        return None
    materials = digest(prepared.weights), _digest(prepared.screening), _digest(prepared.scoring)
    return digest(encode([version("fedtally"), prepared.terms, prepared.recipe, materials, members, validators]))


def _write(file: TaskFile, cast: Cast, prepared: Draft, folder: Path, *, compare: bool, rescore: bool) -> Result:
    state, task, recipe = cast.channel.state, cast.task, prepared.recipe
    ledger, key = folder / "ledger", folder / "holdout.key"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    write_ledger(ledger, cast.channel.ledger.blocks())
    HoldOutKeys.load(cast.folders["publisher"].holdout_path(task)).save(key)
    bench = cast.benches.of(state, task)
    model = Model(bench.copy_at(task.opened), recipe)
    model.save(folder / "model.safetensors")
    audit = write_report(ledger, holdout_key=key if rescore else None, store=state.store.address)
    scores, comparison = score(model.module, prepared), None
    if compare:
        members = {name: member_rows(file, name, recipe.schema) for name in cast.players}
        comparison = compare_with(scores, bench, prepared, members)
    y = prepared.scoring.y
    result = Result(
        **asdict(summarise(state, task)),
        accuracy=scores.accuracy,
        loss=scores.loss,
        baseline=None if scores.accuracy is None else float(np.bincount(y).max() / len(y)),
        comparison=comparison,
        audit=audit,
    )
    write_whole(folder / "result.json", msgspec.json.format(msgspec.json.encode(result)) + b"\n")
    return result
