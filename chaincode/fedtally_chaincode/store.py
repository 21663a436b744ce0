"""An S3 bucket of chunks, each under its digest. Nothing that it returns is trusted."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import Any, TypeVar

from fedtally_protocol.blob import CHUNK_BYTES, digest
from fedtally_protocol.stub import Refusal

T = TypeVar("T")

ADDRESS = r"(?:s3:/|(https?://[\w.:\[\]-]+))/([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])((?:/\w[\w.-]*)*)/?"
FORMS = "s3://BUCKET or http[s]://HOST/BUCKET"
PARALLEL = 8


class StoreError(Refusal):
    """The store is not set, or cannot be used. An endorser then refuses, so no result depends on its luck."""


class BadChunk(StoreError):
    """The store answers, but does not have a chunk's bytes."""


class Store:
    def __init__(self, address: str | None, setting: str) -> None:
        """`address` is None where there is no store, and `setting` tells the user where to give one."""
        self.address, self._setting = address, setting
        if address is not None:
            match = re.fullmatch(ADDRESS, address, re.ASCII)
            if match is None:
                # The address is left out of the message, as it may hold a password.
                raise StoreError(f"{setting} is not a store's address: write {FORMS}, with no credentials in it")
            self._endpoint, self._bucket, self._folder = match.groups()

    def require(self, what: str) -> None:
        if self.address is None:
            raise StoreError(f"{what} needs the consortium's S3 store: set {self._setting} to {FORMS}")

    def read(self, names: Iterable[str]) -> list[bytes]:
        return self._each(self._get, names)

    def sizes(self, names: Iterable[str]) -> list[int]:
        """Check each chunk, and keep none in memory."""
        return self._each(lambda name: len(self._get(name)), names)

    def write(self, chunks: Mapping[str, bytes]) -> None:
        self._each(lambda name: self._client.put_object(**self._where(name), Body=chunks[name]), chunks)

    def _each(self, work: Callable[[str], T], names: Iterable[str]) -> list[T]:
        def one(name: str) -> T:
            with self._errors(name):
                return work(name)

        if not (names := list(names)):
            return []
        self.require(f"chunk {names[0]} is not on the ledger, and so")
        # The first goes alone, so that a store that is down fails once and the threads share one client.
        first = one(names[0])
        with ThreadPoolExecutor(PARALLEL) as pool:
            return [first, *pool.map(one, names[1:])]

    def _get(self, name: str) -> bytes:
        fault = "missing from"
        for data in self._versions(name):
            if digest(data) == name:
                return data
            fault = "corrupt in"
        raise BadChunk(
            f"chunk {name} is {fault} the store {self.address}: "
            "check that address and its folder, or restore the chunk from a copy of the bucket"
        )

    def _versions(self, name: str) -> Iterator[bytes]:
        """The latest, and then the others, so that overwriting or deleting does no harm in a versioned bucket."""
        where = self._where(name)
        with suppress(self._client.exceptions.NoSuchKey):
            yield self._download(**where)
        listing = self._client.get_paginator("list_object_versions")
        for page in listing.paginate(Bucket=self._bucket, Prefix=where["Key"]):
            for version in page.get("Versions", ()):
                if version["Key"] == where["Key"] and not version["IsLatest"]:
                    yield self._download(**where, VersionId=version["VersionId"])

    def _download(self, **where: str) -> bytes:
        with closing(self._client.get_object(**where)["Body"]) as body:
            return bytes(body.read(CHUNK_BYTES + 1))

    def _where(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": f"{self._folder}/{name}".lstrip("/")}

    @contextmanager
    def _errors(self, name: str) -> Iterator[None]:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except (BotoCoreError, ClientError, ValueError) as error:
            raise StoreError(
                f"the store {self.address} fails for chunk {name}: {str(error).rstrip('.')}. "
                f"Check that it is up, {self._setting}, and the AWS credentials"
            ) from None

    @cached_property
    def _client(self) -> Any:
        from boto3 import Session
        from botocore.config import Config

        # A peer gives a transaction 30 s, so a store that is down must fail sooner.
        config = Config(
            connect_timeout=3,
            read_timeout=8,
            retries={"mode": "standard", "total_max_attempts": 3},
            max_pool_connections=8 * PARALLEL,
        )
        return Session().client("s3", endpoint_url=self._endpoint, config=config)


NO_STORE = Store(None, "`store` in the profile")
