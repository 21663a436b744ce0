"""A certificate and its key, signing as Fabric requires."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import Prehashed, decode_dss_signature, encode_dss_signature
from fabric_protos.msp import identities_pb2

ECDSA = ec.ECDSA(Prehashed(hashes.SHA256()))


@dataclass(frozen=True)
class Identity:
    organisation: str
    """The MSP id."""
    certificate: bytes
    """In PEM."""
    key: ec.EllipticCurvePrivateKey = field(repr=False)

    @cached_property
    def serialized(self) -> bytes:
        identity = identities_pb2.SerializedIdentity(mspid=self.organisation, id_bytes=self.certificate)
        return bytes(identity.SerializeToString())

    def sign(self, message: bytes) -> bytes:
        return self.sign_digest(hashlib.sha256(message).digest())

    def sign_digest(self, digest: bytes) -> bytes:
        """Sign with the lower of ECDSA's two values of s, the only one that Fabric accepts."""
        r, s = decode_dss_signature(self.key.sign(digest, ECDSA))
        return encode_dss_signature(r, min(s, self.key.curve.group_order - s))
