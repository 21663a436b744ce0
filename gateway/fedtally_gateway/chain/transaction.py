"""An endorsed transaction's envelope: putting it together, and taking it apart as a peer does."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fabric_protos.common import common_pb2
from fabric_protos.peer import (
    chaincode_event_pb2,
    proposal_pb2,
    proposal_response_pb2,
    transaction_pb2,
)
from google.protobuf.message import DecodeError

from fedtally_gateway.chain.channel import Channel
from fedtally_gateway.chain.msp import Message, NotAMember
from fedtally_gateway.chain.rwset import ReadWriteSet, decode_rwsets, encode_rwset
from fedtally_gateway.identity import Identity
from fedtally_gateway.proposal import Proposal, transaction_id

Code = transaction_pb2.TxValidationCode


class Invalid(Exception):
    """A peer marks this transaction with `code`, one of Fabric's validation codes. The message says why."""

    def __init__(self, code: int, reason: str) -> None:
        super().__init__(reason)
        self.code = code


@dataclass(frozen=True, slots=True)
class Outcome:
    """What running a contract came to. Endorsers must agree on all of it."""

    rwset: ReadWriteSet
    result: bytes
    event: tuple[str, bytes] | None


@dataclass(frozen=True, slots=True)
class Transaction:
    header: Any
    """The `ChannelHeader`."""
    signature_header: bytes
    """That of the proposal, which the endorsers saw."""
    proposal: bytes
    """The `ChaincodeProposalPayload`, which has lost its transient data."""
    chaincode: str
    rwsets: Sequence[ReadWriteSet]
    result: bytes
    event: tuple[str, bytes] | None
    endorsed: Message
    endorsements: Sequence[Any]


def assemble(proposal: Proposal, outcome: Outcome, endorsers: Sequence[Identity], creator: Identity) -> bytes:
    """The envelope of a proposal whose outcome each of `endorsers` signs."""
    message = proposal_pb2.Proposal.FromString(proposal.signed.proposal_bytes)
    header = common_pb2.Header.FromString(message.header)
    call = proposal_pb2.ChaincodeProposalPayload.FromString(message.payload).input
    public = proposal_pb2.ChaincodeProposalPayload(input=call).SerializeToString()

    chaincode = outcome.rwset.chaincode
    action = proposal_pb2.ChaincodeAction(results=encode_rwset(outcome.rwset))
    action.response.status, action.response.payload = common_pb2.SUCCESS, outcome.result
    action.chaincode_id.name, action.chaincode_id.version = chaincode, "1"
    if outcome.event is not None:
        action.events = chaincode_event_pb2.ChaincodeEvent(
            chaincode_id=chaincode, tx_id=proposal.tx_id, event_name=outcome.event[0], payload=outcome.event[1]
        ).SerializeToString()
    response = proposal_response_pb2.ProposalResponsePayload(
        proposal_hash=_proposal_hash(header.channel_header, header.signature_header, public),
        extension=action.SerializeToString(),
    ).SerializeToString()

    endorsed = transaction_pb2.ChaincodeActionPayload(chaincode_proposal_payload=public)
    endorsed.action.proposal_response_payload = response
    common = Message(response)
    for peer in endorsers:
        signature = peer.sign_digest(common.digest(peer.serialized))
        endorsed.action.endorsements.add(endorser=peer.serialized, signature=signature)
    transaction = transaction_pb2.Transaction()
    transaction.actions.add(header=header.signature_header, payload=endorsed.SerializeToString())
    payload = common_pb2.Payload(header=header, data=transaction.SerializeToString()).SerializeToString()
    return bytes(common_pb2.Envelope(payload=payload, signature=creator.sign(payload)).SerializeToString())


class Envelope:
    """Any transaction, read as far as its headers."""

    def __init__(self, serialized: bytes) -> None:
        with _decoding(Code.INVALID_OTHER_REASON, "envelope"):
            envelope = common_pb2.Envelope.FromString(serialized)
        self._signed, self._signature = envelope.payload, envelope.signature
        with _decoding(Code.BAD_PAYLOAD, "payload"):
            self.payload = common_pb2.Payload.FromString(self._signed)
        with _decoding(Code.BAD_COMMON_HEADER, "header"):
            self.header = common_pb2.ChannelHeader.FromString(self.payload.header.channel_header)

    def authenticate(self, channel: Channel) -> None:
        """Check that a member of the channel signed it."""
        known = (common_pb2.ENDORSER_TRANSACTION, common_pb2.CONFIG, common_pb2.CONFIG_UPDATE)
        _need(self.header.type in known and self.header.epoch == 0, Code.BAD_COMMON_HEADER, "it is of no known type")
        author = _author(self.payload.header.signature_header, Code.BAD_COMMON_HEADER)
        _need(self.header.channel_id == channel.name, Code.BAD_CREATOR_SIGNATURE, "it is for another channel")
        try:
            creator = channel.signer(author.creator)
        except NotAMember as error:
            raise Invalid(Code.BAD_CREATOR_SIGNATURE, str(error)) from error
        signed = creator.signed(self._signature, Message(self._signed))
        _need(signed, Code.BAD_CREATOR_SIGNATURE, "its creator's signature is wrong")
        if self.header.type == common_pb2.ENDORSER_TRANSACTION:
            derived = self.header.tx_id == transaction_id(author.nonce, author.creator)
            _need(derived, Code.BAD_PROPOSAL_TXID, "its id is not the hash of its nonce and creator")

    def action(self) -> tuple[Any, Any, Any]:
        """Its `TransactionAction`, `ChaincodeActionPayload` and `ProposalResponsePayload`."""
        _need(self.header.type == common_pb2.ENDORSER_TRANSACTION, Code.UNSUPPORTED_TX_PAYLOAD, "it calls no chaincode")
        code = Code.INVALID_ENDORSER_TRANSACTION
        with _decoding(code, "action"):
            actions = transaction_pb2.Transaction.FromString(self.payload.data).actions
            _need(len(actions) == 1, code, "it must have exactly one action")
            _author(actions[0].header, code)
            payload = transaction_pb2.ChaincodeActionPayload.FromString(actions[0].payload)
            response = proposal_response_pb2.ProposalResponsePayload.FromString(
                payload.action.proposal_response_payload
            )
        proposal = _proposal_hash(
            self.payload.header.channel_header, actions[0].header, payload.chaincode_proposal_payload
        )
        _need(response.proposal_hash == proposal, code, "its endorsements are for another proposal")
        return actions[0], payload, response


def read_transaction(header: Any, action: Any, payload: Any, response: Any) -> Transaction:
    """Read what was endorsed, given an envelope's header and the parts of its action."""
    with _decoding(Code.BAD_HEADER_EXTENSION, "chaincode header"):
        extension = proposal_pb2.ChaincodeHeaderExtension.FromString(header.extension)
    _need(response.extension, Code.BAD_RESPONSE_PAYLOAD, "it has no response")
    with _decoding(Code.BAD_RESPONSE_PAYLOAD, "response"):
        outcome = proposal_pb2.ChaincodeAction.FromString(response.extension)
    with _decoding(Code.BAD_RWSET, "read-write set"):
        rwsets = decode_rwsets(outcome.results)

    named = extension.HasField("chaincode_id") and outcome.HasField("chaincode_id")
    _need(named, Code.INVALID_OTHER_REASON, "it names no chaincode")
    chaincode = extension.chaincode_id.name
    answered = chaincode and chaincode == outcome.chaincode_id.name and outcome.chaincode_id.version
    _need(answered, Code.INVALID_CHAINCODE, "its response is not from the chaincode that it calls")
    event = None
    if outcome.events:
        with _decoding(Code.INVALID_OTHER_REASON, "event"):
            emitted = chaincode_event_pb2.ChaincodeEvent.FromString(outcome.events)
        _need(emitted.chaincode_id == chaincode, Code.INVALID_OTHER_REASON, "its event is another chaincode's")
        event = emitted.event_name, emitted.payload
    public = [rwset.chaincode for rwset in rwsets if not rwset.collection]
    _need(len(public) == len(set(public)), Code.ILLEGAL_WRITESET, "its read-write set lists a chaincode twice")
    return Transaction(
        header,
        action.header,
        payload.chaincode_proposal_payload,
        chaincode,
        rwsets,
        outcome.response.payload,
        event,
        Message(payload.action.proposal_response_payload),
        payload.action.endorsements,
    )


def _proposal_hash(channel_header: bytes, signature_header: bytes, payload: bytes) -> bytes:
    return hashlib.sha256(channel_header + signature_header + payload).digest()


def _author(signature_header: bytes, code: int) -> Any:
    with _decoding(code, "signature header"):
        author = common_pb2.SignatureHeader.FromString(signature_header)
    _need(author.nonce and author.creator, code, "it has no nonce or no creator")
    return author


def _need(condition: object, code: int, reason: str) -> None:
    if not condition:
        raise Invalid(code, reason)


@contextmanager
def _decoding(code: int, part: str) -> Iterator[None]:
    try:
        yield
    except DecodeError as error:
        raise Invalid(code, f"its {part} is malformed") from error
