"""A task whose chunks are in a real S3 store."""

import json
import os
import secrets
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import boto3
import numpy as np
import pytest
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import ClientError

from fedtally.auditor import audit
from fedtally.channel import Action, Channel
from fedtally.client import Client
from fedtally.errors import AuditFailed, InputError
from fedtally.roles import serving
from fedtally.roles.node import Node
from fedtally.roles.publisher import publish
from fedtally.simulation.run import simulate
from fedtally.simulation.stage import EmbeddedStage
from fedtally.task_file import define_task
from fedtally_chaincode import answers, flow, rounds
from fedtally_chaincode.contract import Tally
from fedtally_chaincode.store import NO_STORE, BadChunk, Store, StoreError
from fedtally_gateway.errors import Refused
from fedtally_protocol.blob import CHUNK_BYTES, split
from fedtally_protocol.task import Phase
from support.commands import blocks
from support.fabric import require_programs
from support.s3 import s3_server
from support.tasks import blobs, export, final_vector, finish, payouts, run_to, small_cast, small_draft, stakes


@pytest.fixture(scope="module")
def owner(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as owner:
        yield owner


@pytest.fixture
def bucket(owner):
    name = f"test-{secrets.token_hex(4)}"
    # The manual's own lines, after those that connect.
    making = blocks("docs/store.md", "python")[0].replace("fedtally", name)
    exec(making[making.index("rights =") :], {"json": json, "s3": owner})
    address = f"{owner.meta.endpoint_url}/{name}"

    def spoil(digest, how):
        """Return a function that restores the chunk."""
        where = {"Bucket": name, "Key": digest}
        data = owner.get_object(**where)["Body"].read()
        for version in owner.list_object_versions(Bucket=name, Prefix=digest)["Versions"]:
            owner.delete_object(**where, VersionId=version["VersionId"])
        if how != "missing":
            owner.put_object(**where, Body=bytes(len(data)))
        return lambda: owner.put_object(**where, Body=data)

    return SimpleNamespace(name=name, address=address, store=Store(address, "--store"), spoil=spoil)


@pytest.fixture
def stage(bucket, tmp_path):
    with closing(EmbeddedStage(tmp_path, 4, bucket.store)) as stage:
        yield stage


def update_of(cast, name):
    return cast.channel.state.submissions.need(cast.name, cast.task.round, cast.members[name].channel.account).update


def test_the_store_changes_no_result_and_the_audit_checks_every_chunk(stage, bucket, owner, tmp_path, monkeypatch):
    # So few that this small model's answers go ahead of their post.
    monkeypatch.setattr("fedtally.channel.MOST_CHECKED", 1)
    cast = small_cast(stage, tmp_path / "outside", rounds=2, store=True)
    summary, state = finish(cast), cast.channel.state
    held = [each["Key"] for each in owner.list_objects_v2(Bucket=bucket.name)["Contents"]]
    assert sorted(held) == list(state.sizes(cast.task.terms).under())
    assert not any(cast.channel.get(f"chunk/{digest}") for digest in held)

    ledger, key = export(cast, tmp_path), cast.folders["publisher"].holdout_path(cast.task)
    with pytest.raises(InputError, match="set --store to s3://"):
        audit(ledger)
    assert "scores" in audit(ledger, store=bucket.address, holdout_key=key).checked
    # The contract never opens a sealed update under `masked`.
    [digest] = next(iter(state.submissions.under(cast.name, 1).values())).update.chunks
    for how in ("missing", "corrupt"):
        restore = bucket.spoil(digest, how)
        with pytest.raises(AuditFailed, match=f"chunk {digest} is {how}"):
            audit(ledger, store=bucket.address)
        restore()

    # This one has the same initial weights, which must not count as being on the ledger already.
    stage.store = NO_STORE
    stage.network.contract = Tally(stage.treasurer().account)
    plain = small_cast(stage, tmp_path / "plain", rounds=2)
    assert plain.task.materials.weights == cast.task.materials.weights
    assert payouts(finish(plain)) == payouts(summary)
    assert np.array_equal(final_vector(plain), final_vector(cast))


def test_endorsers_refuse_an_update_that_the_store_does_not_hold(stage, bucket, tmp_path):
    cast = small_cast(stage, tmp_path, store=True)
    task, member = run_to(cast, Phase.PROPOSE), cast.members["m0"]
    submission, chunks = member.sealed(task, np.zeros(task.materials.size.length, np.int64))
    [digest] = chunks
    with pytest.raises(Refused, match=f"chunk {digest} is missing"):
        member.channel.submit(rounds.submit_update, cast.name, 1, submission)
    with pytest.raises(Refused, match=f"chunk {digest} is corrupt"):
        action = Action.of(rounds.submit_update, cast.name, 1, submission)
        member.channel.send(action.carrying({digest: b"other bytes"}, cast.name))


def test_a_lost_update_costs_its_round_and_no_stake(stage, bucket, tmp_path, monkeypatch, caplog):
    cast = small_cast(stage, tmp_path, store=True)
    task, before = run_to(cast, Phase.PROBE), stakes(cast)
    [digest] = update_of(cast, "m0").chunks
    bucket.spoil(digest, "missing")
    monkeypatch.setattr(serving, "PATIENCE", 0)

    def roles():
        stage.pass_time(stage.clock() + 2000)
        return cast.nodes.values() if cast.task.step == task.step else None

    serving.serve(cast.channel, roles)
    assert f"chunk {digest} is missing" in caplog.text
    summary = finish(cast)
    assert (summary.failed_rounds, summary.incidents, stakes(cast)) == ({1: rounds.UNANSWERED}, [], before)


@pytest.mark.parametrize("restored", [True, False])
def test_a_lost_answer_holds_the_task_until_it_is_restored_or_the_deadline(stage, bucket, tmp_path, restored):
    cast = small_cast(stage, tmp_path, rounds=1, store=True)
    task = run_to(cast, Phase.SUM)
    for node in cast.nodes.values():
        node.finish(node.channel.send(node.post(task)))
    [digest] = answers.agreed(cast.channel.state, task, task.step)[0].chunks
    restore = bucket.spoil(digest, "corrupt")
    with pytest.raises(Refused, match=f"chunk {digest} is corrupt"):
        cast.channel.submit(flow.advance, cast.name, task.step)
    if restored:
        restore()
    else:
        stage.pass_time(task.deadline)
    summary = finish(cast)
    assert (summary.refund, summary.incidents) == (0 if restored else summary.budget, [])


def test_a_simulation_resumes_once_its_endorsers_reach_the_store_again(bucket, tmp_path, caplog):
    members = {name: blobs(150, seed) for seed, name in enumerate("abc", 1)}
    task = define_task(name="t", rounds=1, store=True, data={"holdout": blobs(240)}, simulation={"members": members})

    def down(store, names):
        raise StoreError("it is down")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(StoreError, match="it is down"):
        simulate(
            task, tmp_path, store=bucket.address, watch=lambda now: now.round and patch.setattr(Store, "sizes", down)
        )
    assert simulate(task, tmp_path, store=bucket.address).refund == 0
    assert "Resuming" in caplog.text


def test_under_the_manuals_policy_a_member_cannot_take_a_chunk_away(owner, bucket):
    data = os.urandom(3 * CHUNK_BYTES + 5)
    blob, chunks = split(data)
    store, first = Store(f"{bucket.address}/a/folder/", "--store"), blob.chunks[0]
    store.write({first: b"before its writer"})
    with pytest.raises(BadChunk, match="corrupt"):
        store.read([first])
    store.write(chunks)
    store.write(dict.fromkeys(chunks, b"after its writer"))

    member = boto3.Session().client("s3", endpoint_url=owner.meta.endpoint_url)
    versions = member.list_object_versions(Bucket=bucket.name, Prefix=f"a/folder/{first}")["Versions"]
    assert len(versions) == 3
    for version in versions:
        with pytest.raises(ClientError, match="AccessDenied"):
            member.delete_object(Bucket=bucket.name, Key=version["Key"], VersionId=version["VersionId"])
    owner.delete_object(Bucket=bucket.name, Key=f"a/folder/{blob.chunks[1]}")
    assert b"".join(store.read(blob.chunks)) == data


def test_under_the_manuals_policy_an_outsider_reads_nothing(owner, bucket):
    bucket.store.write({"model": b"weights"})
    outsider = boto3.client("s3", endpoint_url=owner.meta.endpoint_url, config=Config(signature_version=UNSIGNED))
    with pytest.raises(ClientError, match="AccessDenied"):
        outsider.get_object(Bucket=bucket.name, Key="model")


def test_whoever_lacks_the_setting_is_told_before_committing(stage, tmp_path):
    cast = small_cast(stage, tmp_path, store=True)
    task, height = run_to(cast, Phase.DRAW), cast.channel.ledger.height()
    newcomer = Client(stage.connect("org2", "newcomer").ledger, tmp_path / "newcomer")
    node = Node(Channel(cast.nodes["org2"].channel.ledger), cast.name, cast.folders["org2"])
    for act in (
        lambda: newcomer.join(cast.name, blobs(50)),
        lambda: publish(Channel(cast.channel.ledger), cast.folders["publisher"], small_draft(store=True)),
        node.step,
    ):
        with pytest.raises(StoreError, match="set `store` in the profile"):
            act()
    stage.network.contract = Tally(None)
    with pytest.raises(Refused, match="set FEDTALLY_STORE"):
        publish(cast.channel, cast.folders["publisher"], small_draft(store=True))
    assert (cast.task, cast.channel.ledger.height()) == (task, height)


def test_a_store_that_cannot_be_used_is_not_mistaken_for_a_bad_chunk(owner, bucket, monkeypatch):
    def fails(address, words):
        with pytest.raises(StoreError, match=words) as caught:
            Store(address, "--store").read(["0" * 64])
        assert not isinstance(caught.value, BadChunk)

    fails(f"{owner.meta.endpoint_url}/test-none", "Check that it is up")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    fails(bucket.address, "AWS credentials")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    fails(bucket.address, "Unable to locate credentials")


@pytest.mark.parametrize("address", ["", "bucket", "s3://", "http://127.0.0.1", "http://me:hunter2@127.0.0.1/bucket"])
def test_a_malformed_address(address):
    with pytest.raises(StoreError, match="--store is not a store's address: write s3://BUCKET") as caught:
        Store(address, "--store")
    assert "hunter2" not in str(caught.value)


def test_nothing_imports_the_s3_library_until_a_store_is_used():
    code = (
        "import sys, fedtally.auditor, fedtally.client, fedtally_chaincode.__main__; print('botocore' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize("ledger", [[], pytest.param(["--fabric"], marks=pytest.mark.fabric)])
def test_the_commands(fedtally, bucket, tmp_path, ledger):
    if ledger:
        require_programs()
    for seed, name in enumerate(["holdout", "a", "b", "c"]):
        x, y = blobs(150, seed)
        np.savez(tmp_path / name, x=x, y=y)
    members = "\n".join(f'{name} = "{name}.npz"' for name in "abc")
    rest = f'[model]\nhidden = [256, 256]\n[data]\nholdout = "holdout.npz"\n[simulation.members]\n{members}'
    for name, keys in {"plain": "", "task": "store = true"}.items():
        (tmp_path / f"{name}.toml").write_text(f'name = "large"\nrounds = 1\n{keys}\n{rest}')
    store = "--store", bucket.address
    for args, words in {("task.toml",): "set --store", ("plain.toml", *store): "Add store = true"}.items():
        refused = fedtally("simulate", *args)
        assert (refused.status, words in refused.err) == (2, True)

    run = fedtally("simulate", "task.toml", "--out", "run", *store, *ledger)
    assert run.status == 0, run.err
    result = json.loads((tmp_path / "run/result.json").read_text())
    assert (result["refund"], result["note"]) == (0, None)
    # The model has 68,867 values, so the round's three updates and four answers alone would take 3.9 MB.
    assert (tmp_path / "run/ledger").stat().st_size < 1_500_000
    assert fedtally("audit", "run/ledger").status == 2
    assert fedtally("audit", "run/ledger", *store).status == 0
    assert fedtally("task", "explain", "large", "--ledger", "run/ledger", *store).status == 0
