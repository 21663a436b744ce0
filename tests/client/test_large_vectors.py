"""Models of several slices, among roles that share nothing, as those of a real task do."""

import tracemalloc
from contextlib import closing

import pytest

from fedtally.learning import workbench
from fedtally.learning.workbench import Workbenches
from fedtally.roles.node import Node
from fedtally_chaincode.answers import sender
from fedtally_chaincode.flow import advance, show_progress
from fedtally_protocol import path
from fedtally_protocol.blob import CHUNK_BYTES, split
from fedtally_protocol.task import Phase
from support.stages import StrictStage
from support.tasks import audit_with_keys, finish, payouts, remove, run_to, small_cast

WIDE = {"model": {"hidden": [600, 600]}, "rounds": 1}


def apart(cast):
    cast.nodes = {
        name: Node(node.channel, cast.name, cast.folders[name], Workbenches()) for name, node in cast.nodes.items()
    }
    return cast


def test_another_holder_works_an_answer_out_again_if_its_sender_is_away(embedded, tmp_path):
    cast = apart(small_cast(embedded, tmp_path, **WIDE))
    task = run_to(cast, Phase.SUM)
    remove(cast, cast.nodes[sender(task, 1)])
    summary = finish(cast)
    assert (summary.note, summary.failed_rounds) == (None, {})
    audit_with_keys(cast, tmp_path)


def test_seven_trustees_do_not_hold_all_their_answers_at_once(tmp_path):
    with closing(StrictStage(7)) as stage:
        cast = apart(small_cast(stage, tmp_path, screening="off", **WIDE))
        task = run_to(cast, Phase.SUM)
        name = min(task.trustees, key=lambda name: [sender(task, share) for share in range(21)].count(name))
        tracemalloc.start()
        try:
            answers = cast.nodes[name].answers(task)
            held = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
    assert len(answers) == 15
    assert held < 5 * 8 * task.materials.size.length


def test_a_simulation_does_not_hold_every_members_update(embedded, tmp_path, monkeypatch):
    monkeypatch.setattr("fedtally.simulation.cast.SENT_VALUES", 0)
    cast = small_cast(embedded, tmp_path, ["honest"] * 20, screening="off", **WIDE)
    tracemalloc.start()
    try:
        task = run_to(cast, Phase.SUM)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 16 * 8 * task.materials.size.length


def test_a_large_model_gets_more_time_and_patience(embedded, tmp_path):
    cast = small_cast(embedded, tmp_path, screening="off", times={"phase": 10, "skew": 1}, **WIDE)
    task = run_to(cast, Phase.SUM)
    cast.channel.submit(advance, task.name, task.step)
    allowed = cast.channel.query(show_progress, task.name).expires - cast.channel.state.clocks.need(
        task.name, task.step
    )
    # Four updates and four answers of 3 MB each, at 10 MB a second.
    assert allowed == 1000 * (10 + 2 + 2)
    waits = [role.patience for role in cast.roles()]
    assert min(waits) > 1.3
    assert len(set(waits)) == len(waits)


@pytest.mark.parametrize("start", [0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, 2 * CHUNK_BYTES + 5])
def test_a_range_of_a_blob_is_read_from_its_own_chunks(embedded, tmp_path, start):
    cast = small_cast(embedded, tmp_path, **WIDE)
    state, blob = cast.channel.state, cast.task.materials.weights
    whole = state.read(blob)
    assert split(whole)[0] == blob
    for stop in (start, start + 1, start + CHUNK_BYTES, len(whole), None):
        assert state.read(blob, slice(start, stop)) == whole[start:stop]


def test_coalitions_are_worth_the_same_when_the_path_does_not_fit_in_memory(embedded, tmp_path, monkeypatch):
    kept = payouts(finish(small_cast(embedded, tmp_path / "kept")))
    monkeypatch.setattr(path, "BUILT_VALUES", 0)
    monkeypatch.setattr(workbench, "KEPT_VALUES", 0)
    monkeypatch.setattr(workbench, "READ_VALUES", 1000)
    assert payouts(finish(small_cast(embedded, tmp_path / "walked"))) == kept


def test_nodes_that_share_a_bench_under_fresh_challenges_each_send_their_answers(embedded, tmp_path):
    cast = small_cast(embedded, tmp_path)
    cast.benches.repeatable = False
    assert finish(cast).failed_rounds == {}
