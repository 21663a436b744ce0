"""A node's health check, metrics and logs."""

import base64
import errno
import logging
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

import fedtally
from fedtally import keys, monitor
from fedtally.client import Client
from fedtally.roles import activity, serving
from fedtally.roles.node import Node
from fedtally_network.waiting import NotYet, patiently
from fedtally_protocol import boxes
from fedtally_protocol.task import Phase
from support.commands import ROOT
from support.tasks import blobs, run_to, small_cast


@pytest.fixture(autouse=True)
def hurried(monkeypatch, caplog):
    monkeypatch.setattr(serving, "PATIENCE", 0.05)
    monkeypatch.setattr(activity, "FAILING_SECONDS", 0.1)
    monkeypatch.setattr(monitor, "HEARTBEAT_SECONDS", 0.02)
    caplog.set_level(logging.DEBUG)


def get(url, path):
    with closing(HTTPConnection(url.removeprefix("http://"), timeout=30)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def metrics(url):
    families = text_string_to_metric_families(get(url, "/metrics")[1])
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def until(condition):
    def met():
        if not (value := condition()):
            raise NotYet("the condition")
        return value

    return patiently(met)


@contextmanager
def serving_node(cast, caplog, organisation="org2"):
    """Serve as one of a cast's nodes. The task then ends at its deadline."""
    client = Client(cast.nodes[organisation].channel.ledger, cast.folders[organisation].path)
    with ThreadPoolExecutor() as pool:
        served = pool.submit(client.serve, cast.name, monitor="0")
        try:
            yield until(lambda: re.search(r"(http://127\.0\.0\.1:\d+)/healthz", caplog.text))[1]
        finally:
            cast.stage.network.down.clear()
            cast.stage.pass_time(cast.task.deadline)
        served.result(60)


def test_health_follows_the_peer_even_while_the_node_is_busy(embedded, tmp_path, caplog, monkeypatch):
    cast = small_cast(embedded, tmp_path, name="Zürich 北京.1")
    run_to(cast, Phase.DRAW)
    busy, free, post = threading.Event(), threading.Event(), Node.post
    monkeypatch.setattr(Node, "post", lambda *args: (busy.set(), free.wait(60), post(*args))[-1])
    with serving_node(cast, caplog) as url:
        try:
            assert busy.wait(60)
            assert get(url, "/healthz") == (200, "ok\n")
            embedded.network.down.add("org2")
            until(lambda: get(url, "/healthz") == (503, "the peer is unreachable\n"))
            assert metrics(url)["fedtally_peer_up",] == metrics(url)["fedtally_healthy",] == 0
            embedded.network.down.clear()
            until(lambda: get(url, "/healthz")[0] == 200)
        finally:
            free.set()
        until(lambda: metrics(url).get(("fedtally_transactions_total", "post_proof")) == 1)
        seen = metrics(url)
        assert (seen["fedtally_tasks",], seen["fedtally_task_step", "Zürich 北京.1"]) == (1, cast.task.step)
        documented = re.findall(r"`(fedtally_\w+)`", (ROOT / "docs/monitoring.md").read_text())
        assert {name for name, *_ in seen if name.startswith("fedtally")} == set(documented)
        assert get(url, "/")[0] == 404


def test_a_full_state_folder_fails_health_until_there_is_room(embedded, tmp_path, caplog, monkeypatch):
    def full(path, *args, **options):
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    cast, write = small_cast(embedded, tmp_path, name="t"), keys.write_whole
    run_to(cast, Phase.KEYS)
    monkeypatch.setattr(keys, "write_whole", full)
    with serving_node(cast, caplog) as url:
        until(lambda: get(url, "/healthz") == (503, "a duty in task t keeps failing\n"))
        assert metrics(url)["fedtally_task_failing", "t"] == 1
        assert caplog.text.count("No space left on device") == 1
        monkeypatch.setattr(keys, "write_whole", write)
        until(lambda: ("fedtally_transactions_total", "post_attempt_key") in metrics(url))
        until(lambda: get(url, "/healthz")[0] == 200)


class Stand:
    def __init__(self, serial):
        self.task_name = f"task {serial}"
        self.task = SimpleNamespace(name=self.task_name, serial=serial, round=1, step=1)


def test_a_fault_counts_only_if_it_repeats_and_only_while_its_task_runs(monkeypatch):
    now = [0]
    monkeypatch.setattr(activity, "time", SimpleNamespace(monotonic=lambda: now[0]))
    record, node, publisher = activity.Activity(), Stand(1), Stand(1)
    record.failed(node, "no")
    now[0] = 1000
    assert record.failing() == set()
    record.succeeded(publisher)
    record.failed(node, "no")
    assert record.failing() == {"task 1"}
    record.serving([])
    assert record.failing() == set()


def test_a_silent_peer_is_unreachable(monkeypatch):
    now = [0]
    monkeypatch.setattr(monitor, "time", SimpleNamespace(monotonic=lambda: now[0]))
    watching = monitor.Monitor(SimpleNamespace(height=lambda: 7), activity.Activity())
    watching.ask_peer()
    assert watching.problems() == []
    now[0] = monitor.SILENT_SECONDS
    assert watching.problems() == ["the peer is unreachable"]


def test_series_are_bounded_and_nodes_share_a_machine():
    ledger, record = SimpleNamespace(height=lambda: 7), activity.Activity()
    record.serving([Stand(serial) for serial in range(500)])
    with monitor.monitored(ledger, record, "0") as url, monitor.monitored(ledger, record, "127.0.0.1:0") as other:
        seen = metrics(other)
        assert (seen["fedtally_tasks",], seen["fedtally_ledger_height",]) == (500, 7)
        assert sum(name == "fedtally_task_round" for name, *_ in seen) == monitor.MOST_TASKS
        for address in (url.rpartition(":")[2], "", ":80", "65536", "http://127.0.0.1:1"):
            with pytest.raises(fedtally.InputError, match="address"), monitor.monitored(ledger, record, address):
                pass


def test_a_whole_tasks_logs_hold_no_key_seed_or_row(embedded, tmp_path, caplog, capfd, monkeypatch):
    made = []
    for name in ("new_key", "derive"):
        make = getattr(boxes, name)
        monkeypatch.setattr(boxes, name, lambda *args, make=make: (key := make(*args), made.append(key))[0])

    def client(organisation, name):
        return Client(embedded.connect(organisation, name).ledger, tmp_path / organisation / name)

    nodes = [client(organisation, "node") for organisation in embedded.organisations]
    members = [client(organisation, "member") for organisation in embedded.organisations[1:]]
    for node in nodes:
        client("org1", "treasurer").wallet.mint(node.wallet.show().account, 2000)
        node.wallet.stake(1000)
    data = [blobs(120, seed) for seed in range(4)]
    name = nodes[0].publish(fedtally.define_task(name="quiet", rounds=2, budget=1000, data={"holdout": data[0]}))
    offer = members[1]._offer

    def offer_and_lose_the_peer(*given):
        """The outage begins before this member's first step, which must not end it."""
        until(lambda: caplog.text.count("Health is at") == 4)
        offer(*given)
        embedded.network.down.add("org3")

    members[1]._offer = offer_and_lose_the_peer
    with ThreadPoolExecutor(7) as pool:
        running = [pool.submit(node.serve, name, monitor="0") for node in nodes]
        running += [pool.submit(member.join, name, rows) for member, rows in zip(members, data[1:], strict=True)]
        try:
            until(lambda: len(nodes[0].offers(name)) == 3 and "is down" in caplog.text)
            embedded.network.down.clear()
            nodes[0].admit(name, list(nodes[0].offers(name)))
            summary = [each.result(60) for each in running][-1]
        finally:
            embedded.network.down.clear()
            embedded.pass_time(embedded.clock() + 10**10)

    logged = caplog.text + "".join(capfd.readouterr())
    assert (summary.refund, "submit_update" in logged, "post_deal" in logged, len(made) > 40) == (0, True, True, True)
    made += [each.channel.ledger.identity.key.private_numbers().private_value.to_bytes(32) for each in nodes + members]
    for key in made:
        spellings = key.hex(), repr(key)[2:], str(int.from_bytes(key)), base64.b64encode(key).decode()
        assert not any(spelling[:16] in logged for spelling in spellings)
    # A row or an update would show as an array, as bytes or as fractions. Addresses and paths have dots too.
    plain = re.sub(r"http://\S+", "", logged)
    assert not re.search(r"\d\.\d|\\x[0-9a-f]{2}|[A-Za-z0-9+/]{40}|PRIVATE KEY", plain)
