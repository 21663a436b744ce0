"""Whether a network, seen through one profile, is fit to run tasks."""

import itertools
import math
import random
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import msgspec
from fabric_protos.orderer import configuration_pb2
from fabric_protos.peer.lifecycle import lifecycle_pb2

from fedtally_gateway.chain.channel import Channel
from fedtally_gateway.chain.lifecycle import LIFECYCLE
from fedtally_gateway.chain.msp import Role
from fedtally_gateway.chain.policy import Policy
from fedtally_gateway.errors import LedgerError, Refused
from fedtally_gateway.fabric import FabricLedger
from fedtally_gateway.ledger import Call
from fedtally_network.errors import NetworkError
from fedtally_network.topology import LEAST_BLOCK_BYTES
from fedtally_protocol.account import account_id
from fedtally_protocol.blob import CHUNK_BYTES
from fedtally_protocol.record import PROTOCOL
from fedtally_protocol.terms import MAX_SKEW_SECONDS

MOST_SKEW_MS = MAX_SKEW_SECONDS * 1000 // 2
"""Half of what an endorser allows, which leaves the other half for the other organisations' endorsers."""
MOST_MINORITIES = 2000
"""Every minority is tried on a channel of up to 13 organisations, and a sample on a larger one."""
SIGNERS_EACH = 4
"""An organisation can make many identities, so a policy that counts signers without their organisations is weak."""
FOREIGN_IDENTITY = "does not accept this identity"


@dataclass(frozen=True)
class Finding:
    check: str
    outcome: Literal["ok", "failed", "skipped"]
    message: str


class About(msgspec.Struct):
    """The part of the answer that is read here. Any other protocol's chaincode may add to it."""

    protocol: int
    version: str
    time: int
    treasurer: str | None
    store: bool = False


def check(ledger: FabricLedger) -> list[Finding]:
    """Run each check whose prerequisite holds."""
    checks = _Checks(ledger)
    plan: list[tuple[str, Callable[[], str], str | None]] = [
        ("reach", checks.reach, None),
        ("identity", checks.identity, "reach"),
        ("chaincode", checks.chaincode, "identity"),
        ("policy", checks.policy, "identity"),
        ("endorsers", checks.endorsers, "policy"),
        ("clock", checks.clock, "chaincode"),
        ("size", checks.size, "identity"),
        ("store", checks.store, "chaincode"),
    ]
    findings: dict[str, Finding] = {}
    for name, run, needs in plan:
        if needs and findings[needs].outcome != "ok":
            findings[name] = Finding(name, "skipped", f"It needs `{needs}` to pass.")
            continue
        try:
            findings[name] = Finding(name, "ok", run())
        except (LedgerError, NetworkError) as error:
            findings[name] = Finding(name, "failed", str(error))
    return list(findings.values())


class _Checks:
    """Each returns what it found, or raises what to fix."""

    def __init__(self, ledger: FabricLedger) -> None:
        self.ledger = ledger
        self.answers = False

    def reach(self) -> str:
        try:
            self.ledger.height()
        except LedgerError as error:
            if FOREIGN_IDENTITY not in str(error):
                raise
        return f'The peer at {self.ledger.profile.peer} answers for channel "{self.ledger.channel}".'

    def identity(self) -> str:
        self.ledger.height()
        identity = self.ledger.identity
        return f"Account {account_id(identity.organisation, identity.certificate)} of {identity.organisation}."

    def chaincode(self) -> str:
        about = self._about()
        self.answers = True
        if about.protocol != PROTOCOL:
            older = "chaincode" if about.protocol < PROTOCOL else "fedtally on this machine"
            raise NetworkError(
                f"The chaincode, version {about.version}, speaks protocol {about.protocol}, and this fedtally speaks "
                f"{PROTOCOL}. Upgrade the {older}."
            )
        return f"Version {about.version}, protocol {about.protocol}, treasurer {about.treasurer}."

    def policy(self) -> str:
        everyone = sorted(self._channel.organisations)
        for minority in _minorities(everyone):
            if self._enough(minority):
                raise NetworkError(
                    f"{', '.join(minority) or 'Anyone'} can endorse without a majority of the {len(everyone)} "
                    "organisations, and so forge results. Commit the chaincode's next sequence with the policy "
                    "MAJORITY Endorsement."
                )
        return f"Endorsement needs a majority of the {len(everyone)} organisations."

    def endorsers(self) -> str:
        name = self.ledger.profile.chaincode
        live = sorted({peer.organisation for peer in self.ledger.discover() if name in peer.chaincodes})
        if not self._enough(live):
            missing = sorted(self._channel.organisations.keys() - set(live))
            raise NetworkError(
                f"Discovery lists too few peers with the chaincode to meet its policy: none of {', '.join(missing)}. "
                "Start them, install the chaincode there, and set their anchor peers and external endpoints."
            )
        return f"Discovery lists peers with the chaincode at {', '.join(live)}."

    def clock(self) -> str:
        before, theirs, after = self.ledger.clock(), self._about().time, self.ledger.clock()
        skew = max(before - theirs, theirs - after, 0)
        if skew > MOST_SKEW_MS:
            raise NetworkError(
                f"This machine's clock is {skew / 1000:.0f} s {'ahead of' if before > theirs else 'behind'} the "
                f"endorser's. Keep it within {MOST_SKEW_MS // 1000} s: set both by NTP."
            )
        return f"This machine's clock is {skew / 1000:.1f} s from the endorser's."

    def size(self) -> str:
        setting = self._channel.group("Orderer").values["BatchSize"].value
        limit = configuration_pb2.BatchSize.FromString(setting).absolute_max_bytes
        if limit < LEAST_BLOCK_BYTES:
            raise NetworkError(
                f"The channel's blocks hold {limit:,} bytes. Raise Orderer.BatchSize.AbsoluteMaxBytes to at least "
                f"{LEAST_BLOCK_BYTES:,}."
            )
        if self.answers:
            try:
                self.ledger.evaluate(Call("about", transient={"padding": bytes(CHUNK_BYTES)}))
            except LedgerError as error:
                raise NetworkError(
                    f"A message of {CHUNK_BYTES:,} bytes did not reach the chaincode ({error}). Raise "
                    "peer.maxRecvMsgSize, and the limit of any proxy before the peer."
                ) from None
        return f"Blocks hold {limit:,} bytes."

    def store(self) -> str:
        own, theirs = bool(self.ledger.profile.store), self._about().store
        if own and not theirs:
            raise NetworkError(
                "The profile names a store, and this peer's chaincode service has none. Set FEDTALLY_STORE and the "
                "AWS credentials in the service's environment, and restart it."
            )
        have = "both have" if own else "only the service has" if theirs else "neither has"
        return f"Of the profile and the chaincode service, {have} a store's address."

    def _about(self) -> About:
        try:
            return msgspec.json.decode(self.ledger.evaluate(Call("about")), type=About)
        except (Refused, msgspec.DecodeError) as error:
            raise NetworkError(
                f'Chaincode "{self.ledger.profile.chaincode}" does not answer as fedtally does ({error}). '
                "Correct `chaincode` in the profile, or run fedtally's service for it."
            ) from None

    @cached_property
    def _channel(self) -> Channel:
        return Channel(self.ledger.channel, self.ledger.channel_config())

    @cached_property
    def _endorsement_policy(self) -> Policy:
        name = self.ledger.profile.chaincode
        query = lifecycle_pb2.QueryChaincodeDefinitionArgs(name=name).SerializeToString()
        try:
            answer = self.ledger.system(LIFECYCLE, Call("QueryChaincodeDefinition", [query]))
        except Refused as error:
            raise NetworkError(f'Chaincode "{name}" has no definition ({error}). Approve and commit one.') from None
        definition = lifecycle_pb2.QueryChaincodeDefinitionResult.FromString(answer)
        return self._channel.application_policy(definition.validation_parameter)

    def _enough(self, organisations: Collection[str]) -> bool:
        """Whether these organisations could meet the chaincode's policy by themselves."""
        model = self._channel.signer(self.ledger.identity.serialized)
        roles = frozenset((Role.MEMBER, Role.PEER, Role.ADMIN, Role.CLIENT))
        signers = [replace(model, organisation=name, roles=roles) for name in organisations]
        return self._endorsement_policy(signers * SIGNERS_EACH)


def _minorities(everyone: list[str]) -> Iterable[Collection[str]]:
    """The largest sets that are not a majority. A policy that none of them meets, no smaller one meets."""
    size = len(everyone) // 2
    if math.comb(len(everyone), size) <= MOST_MINORITIES:
        return itertools.combinations(everyone, size)
    seeded = random.Random(0)
    return (sorted(seeded.sample(everyone, size)) for _ in range(MOST_MINORITIES))
