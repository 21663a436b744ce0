"""Each check, against a stand-in for a peer. test_local.py runs them against real ones."""

import json
from types import SimpleNamespace

import pytest
from fabric_protos.common import common_pb2, configtx_pb2, policies_pb2
from fabric_protos.orderer import configuration_pb2
from fabric_protos.peer import policy_pb2
from fabric_protos.peer.lifecycle import lifecycle_pb2

from fedtally_gateway.chain.msp import Role
from fedtally_gateway.chain.policy import any_of
from fedtally_gateway.embedded.genesis import Consortium, genesis_envelope
from fedtally_gateway.errors import EvaluateError, ProfileError, Refused, Unreachable
from fedtally_gateway.fabric import Peer
from fedtally_network.check import FOREIGN_IDENTITY, check
from fedtally_protocol.record import PROTOCOL

NOW = 1_800_000_000_000
MAJORITY = policy_pb2.ApplicationPolicy(channel_config_policy_reference="/Channel/Application/Endorsement")


def out_of(needed, *organisations):
    identities = [any_of(name, Role.PEER).identities[0] for name in organisations]
    rule = {"n_out_of": {"n": needed, "rules": [{"signed_by": index} for index in range(len(organisations))]}}
    return policy_pb2.ApplicationPolicy(
        signature_policy=policies_pb2.SignaturePolicyEnvelope(rule=rule, identities=identities)
    )


def give(answer):
    if isinstance(answer, Exception):
        raise answer
    return answer


def findings(
    *, store=None, names="abcd", height=1, answer=None, about=(), policy=MAJORITY, live=None, block=10**6, message=10**6
):
    consortium = Consortium.create("channel", "fedtally", list(names), ())
    envelope = common_pb2.Envelope.FromString(genesis_envelope(consortium, NOW))
    config = configtx_pb2.ConfigEnvelope.FromString(common_pb2.Payload.FromString(envelope.payload).data).config
    size = configuration_pb2.BatchSize(absolute_max_bytes=block)
    config.channel_group.groups["Orderer"].values["BatchSize"].value = size.SerializeToString()

    def evaluate(call):
        if sum(map(len, call.transient.values())) > message:
            raise EvaluateError("message larger than max")
        fields = {"protocol": PROTOCOL, "version": "1.0", "time": NOW, "treasurer": "0" * 32, **dict(about)}
        return give(answer or json.dumps(fields).encode())

    def system(chaincode, call):
        definition = lifecycle_pb2.QueryChaincodeDefinitionResult(validation_parameter=give(policy).SerializeToString())
        return definition.SerializeToString()

    ledger = SimpleNamespace(
        channel="channel",
        profile=SimpleNamespace(peer="peer:7051", chaincode="fedtally", store=store),
        identity=consortium.authorities["a"].issue("user", "client").identity(),
        clock=lambda: NOW,
        height=lambda: give(height),
        channel_config=lambda: config,
        discover=lambda: [Peer(name, "", 1, ("fedtally",) if name in (live or names) else ()) for name in names],
        evaluate=evaluate,
        system=system,
    )
    return check(ledger)


@pytest.mark.parametrize(
    "network",
    [
        {},
        {"policy": out_of(3, *"abcd")},
        {"live": "abd"},
        {"store": "s3://bucket", "about": {"store": True}},
        {"about": {"time": NOW + 30_000}},
        {"names": "abcdefghijklmn"},
    ],
)
def test_a_sound_network_passes(network):
    assert [finding.outcome for finding in findings(**network)] == ["ok"] * 8


@pytest.mark.parametrize(
    ("network", "failed", "words"),
    [
        ({"height": Unreachable("nothing listens there")}, "reach", "nothing listens"),
        ({"height": ProfileError(f"the channel {FOREIGN_IDENTITY}")}, "identity", FOREIGN_IDENTITY),
        ({"about": {"protocol": PROTOCOL - 1}}, "chaincode", "Upgrade the chaincode"),
        ({"about": {"protocol": PROTOCOL + 1}}, "chaincode", "Upgrade the fedtally on this machine"),
        ({"answer": b"hello"}, "chaincode", "does not answer as fedtally does"),
        ({"answer": Refused("no such function")}, "chaincode", "does not answer as fedtally does"),
        ({"answer": Unreachable("cannot reach the service")}, "chaincode", "cannot reach the service"),
        ({"policy": out_of(2, *"abcd")}, "policy", "a, b can endorse without a majority"),
        ({"policy": out_of(2, *"cd")}, "policy", "c, d can endorse"),
        ({"policy": out_of(3, *"ddd")}, "policy", "a, d can endorse"),
        ({"policy": out_of(1, "n"), "names": "abcdefghijklmn"}, "policy", "n can endorse"),
        ({"policy": Refused("namespace fedtally is not defined")}, "policy", "Approve and commit"),
        ({"store": "s3://bucket"}, "store", "Set FEDTALLY_STORE"),
        ({"live": "ab"}, "endorsers", "none of c, d"),
        ({"about": {"time": NOW + 31_000}}, "clock", "31 s behind"),
        ({"about": {"time": NOW - 3_600_000}}, "clock", "3600 s ahead of"),
        ({"block": 999_999}, "size", "AbsoluteMaxBytes"),
        ({"message": 100_000}, "size", "maxRecvMsgSize"),
    ],
)
def test_a_fault_fails_its_own_check_alone(network, failed, words):
    (finding,) = [finding for finding in findings(**network) if finding.outcome == "failed"]
    assert finding.check == failed
    assert words in finding.message


def test_checks_that_cannot_run_are_not_called_ok():
    assert [finding.outcome for finding in findings(height=Unreachable("down"))] == ["failed"] + ["skipped"] * 7
