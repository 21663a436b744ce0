"""A simulation that is stopped, and a disk that is full."""

import json
import resource
import signal
import subprocess
from contextlib import contextmanager
from itertools import count

import numpy as np
import pytest

import fedtally as api
from fedtally.client import Client
from fedtally.keys import StateFolder
from fedtally.roles.publisher import publish
from fedtally.simulation import run, stage
from fedtally.simulation.workspace import NAME
from fedtally_chaincode import accounts
from fedtally_gateway.errors import LedgerError
from fedtally_gateway.ledger import system_clock
from support.commands import FEDTALLY
from support.tasks import MIXED_MEMBERS, blobs, export, finish, small_cast, small_draft, write_mixed_task

RESULTS = {"holdout.key", "ledger", "model.safetensors", "report.html", "result.json"}
TASK = """\
name = "stopped"
rounds = 4
screening = "off"
model = { architecture = "linear" }
data = { holdout = "holdout.npz" }
[simulation]
validators = 3
"""
TASK += MIXED_MEMBERS


def write_task(folder):
    return write_mixed_task(folder, TASK)


def outcome(out):
    assert {path.name for path in out.iterdir()} == RESULTS
    result = json.loads((out / "result.json").read_text())
    kept = {key: result[key] for key in ("members", "curve", "refund", "note", "incidents")}
    return kept, (out / "model.safetensors").read_bytes()


@pytest.fixture
def file(tmp_path):
    return write_task(tmp_path)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    api.simulate(write_task(folder), folder / "run")
    return outcome(folder / "run")


def stop(task, out, round=2):
    def watch(moved):
        if moved.round == round:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        api.simulate(task, out, watch=watch)


def first_round(task, out):
    seen = []
    api.simulate(task, out, watch=lambda moved: seen.append(moved.round))
    return seen[0]


def test_stopping_after_every_pass_for_months_changes_nothing(file, unbroken, tmp_path, monkeypatch):
    for stops in range(200):
        monkeypatch.setattr(stage, "system_clock", lambda stops=stops: system_clock() + stops * 40 * 86_400_000)
        passes = count()

        def watch(moved, passes=passes):
            if next(passes):
                raise KeyboardInterrupt

        try:
            api.simulate(file, tmp_path / "run", watch=watch)
        except KeyboardInterrupt:
            continue
        break
    assert stops > 20
    assert outcome(tmp_path / "run") == unbroken


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_command_resumes(fedtally, file, unbroken, tmp_path, caplog, signum):
    command = [*FEDTALLY, "simulate", file, "--out", tmp_path / "run"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert "round 2 of 4\n" in process.stderr
        process.send_signal(signum)
        said = process.stderr.read()
    assert ("Traceback" in said, "again to resume" in said) == (False, signum == signal.SIGTERM)
    assert fedtally("simulate", file, "--out", "run").status == 0
    assert "Resuming at round" in caplog.text
    assert outcome(tmp_path / "run") == unbroken


def test_stopping_while_the_results_are_written_trains_nothing_again(file, unbroken, tmp_path, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(run, "score", interrupt)
        api.simulate(file, tmp_path / "run")
    api.simulate(file, tmp_path / "run", watch=interrupt)
    assert outcome(tmp_path / "run") == unbroken


@pytest.mark.parametrize(
    ("old", "new", "round"),
    [
        ("rounds = 4", "rounds = 4  # only a comment", 2),
        ("rounds = 4", "rounds = 3", 0),
        ("rounds = 4", "rounds = 4\ntraining = { epochs = 1 }", 0),
        ('"noise"', '"scale"', 0),
        ("joins = 3", "joins = 2", 0),
        ("validators = 3", "validators = 4", 0),
        ("a.npz", None, 0),
        ("holdout.npz", None, 0),
    ],
)
def test_a_changed_task_or_data_starts_afresh(file, tmp_path, old, new, round):
    stop(file, tmp_path / "run")
    if new:
        file.write_text(TASK.replace(old, new))
    else:
        arrays = dict(np.load(tmp_path / old))
        arrays["y"][:2] = arrays["y"][1::-1].copy()
        np.savez(tmp_path / old, **arrays)
    assert first_round(file, tmp_path / "run") == round


def test_bad_input_keeps_the_unfinished_work(fedtally, file, tmp_path):
    stop(file, tmp_path / "run")
    file.write_text(TASK.replace("c.npz", "absent.npz"))
    assert fedtally("simulate", file, "--out", "run").status == 2
    file.write_text(TASK)
    assert first_round(file, tmp_path / "run") == 2


def test_a_python_function_is_never_resumed(tmp_path):
    members = {"a": blobs(120, 1), "b": blobs(120, 2), "c": {"data": blobs(120, 3), "train": lambda model, round: None}}
    stop(api.define_task(name="t", data={"holdout": blobs(120)}, simulation={"members": members}), tmp_path / "a/b", 1)
    assert not list(tmp_path.iterdir())


def test_two_simulations_do_not_share_a_folder(file, unbroken, tmp_path):
    def watch(moved):
        if moved.step == 3:
            with pytest.raises(api.InputError, match="Another simulation"):
                api.simulate(file, tmp_path / "run")
            refused.append(moved)

    refused = []
    api.simulate(file, tmp_path / "run", watch=watch)
    assert refused
    assert outcome(tmp_path / "run") == unbroken


@contextmanager
def room(size):
    """Python ignores SIGXFSZ, so a write past this size fails as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("size", [0, 40_000, 200_000, 3_000_000])
def test_a_simulation_on_a_full_disk_exits_2_and_goes_on_later(fedtally, file, unbroken, tmp_path, size):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/result.json").write_text("earlier")
    with room(size):
        done = fedtally("simulate", file, "--out", "run")
    assert (done.status, "make room" in done.err.lower()) == (2, True), done.err
    assert (tmp_path / "run/result.json").read_text() == "earlier"
    assert (tmp_path / "run" / NAME).exists() == (size > 10**6)
    assert fedtally("simulate", file, "--out", "run").status == 0
    assert outcome(tmp_path / "run") == unbroken


def test_the_embedded_ledger_goes_on_once_there_is_room(tmp_path):
    embedded = stage.EmbeddedStage(tmp_path, 3)
    channel = embedded.connect("org1", "user")
    with room(0), pytest.raises(LedgerError, match="make room"):
        channel.submit(accounts.open_account)
    assert channel.state.accounts.get(channel.account) is None
    embedded.treasurer().submit(accounts.open_account)
    assert channel.state.accounts.need(channel.account).balance == 0
    embedded.close()


def test_a_file_that_does_not_fit_leaves_the_earlier_one(fedtally, embedded, tmp_path, monkeypatch):
    cast = small_cast(embedded, tmp_path / "state")
    finish(cast)
    ledger = export(cast, tmp_path)
    monkeypatch.setattr("fedtally.client.connect", lambda _: Client(embedded.treasurer().ledger, tmp_path / "state"))
    (tmp_path / "out").mkdir()
    (tmp_path / "out/file").write_text("earlier")
    for command in (
        ["ledger", "export", "--profile", "p", "--out"],
        ["task", "model", cast.name, "--profile", "p", "--out"],
        ["account", "statement", "--profile", "p", "--csv"],
        ["report", ledger, "--out"],
    ):
        with room(10):
            done = fedtally(*command, "out/file")
        assert (done.status, "make room" in done.err.lower()) == (2, True), done.err
        assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["earlier"]


def test_no_credit_moves_on_keys_that_could_not_be_kept(embedded, tmp_path):
    client = Client(embedded.treasurer().ledger, tmp_path)
    client.wallet.mint(client.wallet.show().account, 200_000)
    prepared = small_draft()
    with room(10):
        with pytest.raises(OSError, match=r"vrf\.key"):
            client.wallet.stake(1000)
        with pytest.raises(OSError, match="holdout-"):
            publish(client.channel, StateFolder(tmp_path), prepared)
    assert (client.wallet.show().balance, list(tmp_path.iterdir())) == (200_000, [])
