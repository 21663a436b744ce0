"""PoSap through the contract: honest, hostile and silent nodes."""

import numpy as np
import pytest
from msgspec.structs import replace

from fedtally.auditor import audit
from fedtally.channel import Action
from fedtally.errors import AuditFailed
from fedtally.learning.reviewer import Reviewer
from fedtally.learning.sampler import Sampler
from fedtally.plan import plan_of
from fedtally.report import write_report
from fedtally.simulation.cast import Cast
from fedtally_chaincode import sampling
from fedtally_gateway.errors import Refused
from fedtally_protocol import posap, vrf
from fedtally_protocol.blob import from_vector, split, to_vector
from fedtally_protocol.permutations import Permutations
from fedtally_protocol.posts import Checks, Sample
from fedtally_protocol.task import Phase
from support.stages import StrictStage
from support.tasks import (
    UNSCREENED,
    audit_with_keys,
    export,
    finish,
    payouts,
    player,
    remove,
    run_to,
    small_draft,
    stakes,
)

NODES = ["org1", "org2", "org3", "org4"]


def crowd(stage, folder, members=13, **keys):
    prepared = small_draft(members, rounds=1, **UNSCREENED | keys)
    return Cast(stage, folder, prepared, {f"m{index:02}": player(prepared, index, rows=30) for index in range(members)})


def at_sampling(stage, folder, members=13, **keys):
    """The members have nothing more to do, so the passes leave them out."""
    cast = crowd(stage, folder, members, **keys)
    run_to(cast, Phase.SAMPLE)
    remove(cast, *cast.members.values())
    return cast


@pytest.fixture
def play(monkeypatch):
    """Put a game in place of the models' utilities. It takes one coalition to a row."""

    def play(game):
        monkeypatch.setattr(Reviewer, "worth", lambda self, coalitions: game(np.array(list(coalitions))) * 1.0)

    play(lambda inside: np.sqrt(inside @ np.arange(1, inside.shape[1] + 1)))
    return play


def bend(node, change, batches):
    """Have a node post `change(task, its right utilities)` in these batches."""

    class Bent(Sampler):
        def utilities(self, seed):
            right = to_vector(super().utilities(seed))
            return from_vector(change(self._task, right) if self._task.sampling.batch in batches else right)

    node.sampler = lambda task: Bent(node.reviewer(task, "scoring"), node.state, task)


def test_thirteen_members_are_sampled_by_themselves_and_pass_the_audit(stage, tmp_path):
    cast = at_sampling(stage, tmp_path)
    summary = finish(cast)
    task, members = cast.task, summary.members.values()
    assert (summary.note, summary.refund, summary.incidents) == (None, 0, [])
    assert all(0 < member.error < 0.05 * abs(summary.curve[0] - summary.curve[1]) for member in members)
    assert sum(member.shapley for member in members) == pytest.approx(summary.curve[0] - summary.curve[1], rel=0.02)
    assert summary.fees == {node: 2500 + 4500 + 2000 * (node == task.sampling.winner) for node in NODES}
    assert cast.channel.state.difficulty.get() == posap.retarget(task.sampling.difficulty, task.sampling.won_at)
    assert "are sampled until" in plan_of(task, cast.channel.state.admitted(task)).costs[-1]
    if isinstance(stage, StrictStage):
        assert "scores" in audit_with_keys(cast, tmp_path).checked
        # The learning curve, the basis and each node's samples.
        assert f"{2 + 4 * task.sampling.batch} results" in audit(tmp_path / "ledger").vouched[1]
        write_report(tmp_path / "ledger")
        assert f"{task.sampling.winner}</bdi> won the bonus" in (tmp_path / "report.html").read_text()


def test_a_game_in_which_all_values_are_zero_returns_the_members_pool(embedded, tmp_path, play):
    play(lambda inside: np.full(len(inside), 0.5))
    cast = at_sampling(embedded, tmp_path)
    summary = finish(cast)
    assert {(member.shapley, member.error, member.payout) for member in summary.members.values()} == {(0, 0, 0)}
    assert (summary.note, summary.refund, cast.task.sampling.batch) == (None, 70_000, posap.LEAST_BATCHES)


def test_the_glove_game_among_twenty_null_players(embedded, tmp_path, play):
    play(lambda inside: inside[:, 2] & (inside[:, 0] | inside[:, 1]))
    summary = finish(at_sampling(embedded, tmp_path, 23))
    left, other, right, *null = payouts(summary).values()
    assert (left, other, right) == pytest.approx((70_000 / 6, 70_000 / 6, 70_000 * 2 / 3), abs=1500)
    assert (summary.note, left + other + right, null) == (None, 70_000, [0] * 20)


def copied(cast, task, right):
    theirs = Permutations(b"another node's", task.sampling.players)
    utilities = cast.nodes["org1"].reviewer(task, "scoring").worth(map(theirs.coalition, range(len(theirs))))
    return np.resize(np.rint(utilities * 1e9).astype(np.int64), len(right))


def invented(cast, task, right):
    return np.random.default_rng(0).integers(right.max(), size=len(right))


def shaded(cast, task, right):
    proof = vrf.prove(cast.folders["org2"].vrf_key(), task.sample_input)
    own = Permutations(vrf.output(proof), task.sampling.players)
    return right + [10**7 * own.coalition(number)[0] for number in range(len(own))]


@pytest.mark.parametrize("cheat", [copied, invented, shaded])
def test_a_cheat_loses_its_stake_and_all_its_work_and_moves_no_payout(stage, tmp_path, play, cheat):
    cast = at_sampling(stage, tmp_path / "cheat")
    before = stakes(cast)
    bend(cast.nodes["org2"], lambda task, right: cheat(cast, task, right), batches=[2])
    summary = finish(cast)
    assert [(each.organisation, each.slashed) for each in summary.incidents] == [("org2", before["org2"] // 10)]
    assert summary.fees["org2"] == 2500

    absent = at_sampling(StrictStage(), tmp_path / "absent")
    remove(absent, absent.nodes["org2"])
    assert payouts(summary) == payouts(finish(absent))
    absent.stage.close()
    if isinstance(stage, StrictStage):
        audit_with_keys(cast, tmp_path)


def test_a_false_accuser_is_slashed_and_the_accused_is_paid(stage, tmp_path, play):
    cast = at_sampling(stage, tmp_path)
    before, checks = stakes(cast), cast.nodes["org3"].checks
    cast.nodes["org3"].checks = lambda task: replace(checks(task), mismatches={"org1": 5, "org2": 0})
    summary = finish(cast)
    assert stakes(cast) == before | {"org3": before["org3"] - before["org3"] // 10}
    assert sorted(cast.task.sampling.verified) == ["org1", "org2", "org4"]
    assert (summary.note, summary.fees["org3"]) == (None, 2500)


def test_a_lie_at_the_edge_of_the_tolerance_traps_no_checker(embedded, tmp_path, play):
    play(lambda inside: inside.mean(axis=1))
    cast = at_sampling(embedded, tmp_path)
    bend(cast.nodes["org2"], lambda task, right: right + 100_000 + np.arange(len(right)) % 3 - 1, batches=[1, 2, 3])
    assert finish(cast).incidents == []


@pytest.mark.parametrize(("phase", "gone"), [(Phase.SAMPLE, 1), (Phase.CHECK, 1), (Phase.SAMPLE, 4), (Phase.CHECK, 2)])
def test_silent_nodes_keep_their_stake_and_the_task_ends(embedded, tmp_path, play, phase, gone):
    cast = at_sampling(embedded, tmp_path)
    next(task for task in cast.moves() if task.phase is phase and task.sampling.batch == 2)
    before = stakes(cast)
    remove(cast, *(cast.nodes[name] for name in NODES[:gone]))
    summary = finish(cast)
    assert (stakes(cast), summary.refund) == (before, 0)
    assert summary.note == (None if gone == 1 else "too few of the committee took part in the sampling")
    assert all(member.shapley > 0 and member.error > 0 for member in summary.members.values())


def test_a_dispute_that_no_majority_decides_drops_the_sample_and_costs_no_stake(embedded, tmp_path, play):
    cast = at_sampling(embedded, tmp_path)
    before = stakes(cast)
    bend(cast.nodes["org2"], lambda task, right: right * 2, batches=[1])
    task, everyone = run_to(cast, Phase.RECHECK), cast.roles
    remove(cast, cast.nodes["org1"], cast.nodes["org2"])
    run_to(cast, Phase.SAMPLE)
    cast.roles = everyone
    finish(cast)
    assert stakes(cast) == before
    assert [node for node in NODES if task.sampling.step not in cast.task.sampling.verified[node]] == ["org2"]


def test_sampling_ends_at_its_bound_and_pays_by_what_it_has(embedded, tmp_path, play):
    summary = finish(at_sampling(embedded, tmp_path, sampling={"tolerance": 1e-9, "batches": 4}))
    assert summary.note == "sampling ended after 4 batches, short of the task's tolerance"
    assert list(payouts(summary).values()) == sorted(payouts(summary).values())
    assert summary.refund == 0


@pytest.mark.parametrize("fault", ["unchecked lie", "framed"])
def test_an_audit_with_the_key_finds_what_a_hostile_committee_let_through(embedded, tmp_path, play, monkeypatch, fault):
    cast = at_sampling(embedded, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(Sampler, "mismatch", lambda *_: None)
        if fault == "framed":
            checks = cast.nodes["org3"].checks
            cast.nodes["org3"].checks = lambda task: replace(
                checks(task), mismatches={"org2": 5} if task.sampling.batch == 1 else {}
            )
            patch.setattr(Sampler, "agrees", lambda *_: False)
        else:
            bend(cast.nodes["org2"], lambda task, right: right + 10**7 * (np.arange(len(right)) == 7), batches=[3])
        finish(cast)
    audit(export(cast, tmp_path))
    with pytest.raises(AuditFailed, match="org2.* is right, but" if fault == "framed" else "org2's sample .* is wrong"):
        audit_with_keys(cast, tmp_path)


def test_the_contract_refuses_what_a_node_may_not_choose(embedded, tmp_path, play):
    cast = at_sampling(embedded, tmp_path)
    task, node = cast.task, cast.nodes["org2"]
    own, other = (vrf.prove(cast.folders[name].vrf_key(), task.sample_input) for name in ("org2", "org1"))
    size = len(Permutations(vrf.output(own), 13))

    def refused(message, rule, post, chunks=None):
        with pytest.raises(Refused, match=message):
            node.channel.send(Action.of(rule, task.name, cast.task.step, post).carrying(chunks or {}, task.name))

    for message, proof, utilities in [
        ("does not match the VRF key", other, np.zeros(size)),
        ("this sample takes", own, np.zeros(size - 1)),
        ("beyond any metric's range", own, np.full(size, -(2**63))),
    ]:
        blob, chunks = split(from_vector(utilities))
        refused(message, sampling.post_sample, Sample(proof, blob), chunks)
    proof = node.checks(run_to(cast, Phase.CHECK)).proof
    refused("does not match the VRF key", sampling.post_checks, Checks(own, {}))
    refused("another node's sample", sampling.post_checks, Checks(proof, {"org2": 0}))
    refused("has no coalition", sampling.post_checks, Checks(proof, {"org1": 10**6}))
