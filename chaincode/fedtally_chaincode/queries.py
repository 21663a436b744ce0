"""Transactions that only read. Everything in the state is open to the whole channel."""

from importlib.metadata import version

import msgspec

from fedtally_chaincode.context import Context
from fedtally_chaincode.state import CHUNK
from fedtally_chaincode.transaction import transaction
from fedtally_protocol.record import PROTOCOL, Record
from fedtally_protocol.stub import require
from fedtally_protocol.task import Task


class About(Record, frozen=True):
    protocol: int
    version: str
    time: int
    treasurer: str | None
    account: str
    store: bool
    """Whether it has a store's address."""


@transaction
def about(ctx: Context) -> About:
    """Describe this endorser, for `fedtally network check`."""
    treasury = ctx.treasury.get()
    treasurer = treasury.treasurer if treasury else ctx.named_treasurer
    return About(PROTOCOL, version("fedtally"), ctx.stub.endorser_time, treasurer, ctx.caller, bool(ctx.store.address))


@transaction
def show_task(ctx: Context, name: str) -> Task:
    return ctx.task(name)


@transaction
def read_key(ctx: Context, key: str) -> bytes:
    return ctx.stub.get(key) or b""


@transaction
def read_range(ctx: Context, start: str, end: str) -> bytes:
    require(start and end and (end <= CHUNK or start >= CHUNK[:-1] + "0"), "chunks are read one by one, by their keys")
    return msgspec.msgpack.encode(list(ctx.stub.scan(start, end)))
