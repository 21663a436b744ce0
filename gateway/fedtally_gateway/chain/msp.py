"""An organisation's membership service provider (MSP): which certificates are its own, and in what role."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, cast

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.asymmetric.types import CertificateIssuerPublicKeyTypes
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from cryptography.hazmat.primitives.serialization import Encoding
from fabric_protos.msp import msp_config_pb2, msp_principal_pb2

from fedtally_gateway.identity import ECDSA

Role = msp_principal_pb2.MSPRole

CERTIFICATE_ERRORS = (
    ValueError,
    TypeError,
    UnsupportedAlgorithm,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
)
"""What `cryptography` raises for a malformed certificate."""


class NotAMember(Exception):
    """The channel does not accept this identity. The message says why."""


class Message:
    """Bytes that several signers each extend and sign. The common part, which may be large, is hashed once."""

    def __init__(self, body: bytes) -> None:
        self.body = body
        self._hash = hashlib.sha256(body)

    def digest(self, suffix: bytes) -> bytes:
        extended = self._hash.copy()
        extended.update(suffix)
        return extended.digest()


@dataclass(frozen=True, slots=True)
class Signer:
    """An identity whose certificate its organisation's MSP accepts."""

    organisation: str
    name: bytes
    """The signed part of its certificate, so that a second encoding of one certificate is not a second signer."""
    key: ec.EllipticCurvePublicKey | ed25519.Ed25519PublicKey
    roles: frozenset[int]
    units: frozenset[str]
    certifiers: bytes
    """Fabric's hash of the authorities above it."""

    def signed(self, signature: bytes, message: Message, suffix: bytes = b"") -> bool:
        try:
            if isinstance(self.key, ed25519.Ed25519PublicKey):
                self.key.verify(signature, message.body + suffix)
                return True
            self.key.verify(signature, message.digest(suffix), ECDSA)
        except InvalidSignature:
            return False
        return 2 * decode_dss_signature(signature)[1] <= self.key.curve.group_order


def fingerprint(certificate: x509.Certificate) -> str:
    return certificate.fingerprint(hashes.SHA256()).hex()


def _load(pems: Iterable[bytes]) -> list[x509.Certificate]:
    return [x509.load_pem_x509_certificate(pem) for pem in pems]


def _issued(certificate: x509.Certificate, authority: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(authority)
    except (ValueError, InvalidSignature):
        return False
    return True


def _constraints(certificate: x509.Certificate) -> x509.BasicConstraints:
    try:
        return certificate.extensions.get_extension_for_class(x509.BasicConstraints).value
    except x509.ExtensionNotFound:
        return x509.BasicConstraints(ca=False, path_length=None)


class Msp:
    def __init__(self, serialized: bytes) -> None:
        """Read a `FabricMSPConfig`."""
        config = msp_config_pb2.FabricMSPConfig.FromString(serialized)
        self.id: str = config.name
        self.roots = _load(config.root_certs)
        self._intermediates = _load(config.intermediate_certs)
        self._admins = {admin.tbs_certificate_bytes for admin in _load(config.admins)}
        self._revocations = [x509.load_pem_x509_crl(pem) for pem in config.revocation_list]
        self._required_units = list(config.organizational_unit_identifiers)
        nodes = config.fabric_node_ous
        self._node_units = (
            {
                Role.CLIENT: nodes.client_ou_identifier,
                Role.PEER: nodes.peer_ou_identifier,
                Role.ADMIN: nodes.admin_ou_identifier,
                Role.ORDERER: nodes.orderer_ou_identifier,
            }
            if nodes.enable
            else {}
        )

    def signer(self, pem: bytes) -> Signer:
        try:
            return self._signer(x509.load_pem_x509_certificate(pem))
        except CERTIFICATE_ERRORS as error:
            raise NotAMember(f"a certificate that claims to be {self.id}'s is malformed") from error

    def _signer(self, certificate: x509.Certificate) -> Signer:
        who = f"the certificate of {certificate.subject.rfc4514_string()!r}"
        if _constraints(certificate).ca:
            raise NotAMember(f"{who} is an authority's, and cannot sign as a member")
        authorities = self._authorities(certificate, who)
        if any(_issued(intermediate, authorities[0]) for intermediate in self._intermediates):
            raise NotAMember(f"{who} must come from one of {self.id}'s lowest intermediate authorities")
        key = certificate.public_key()
        if not isinstance(key, ec.EllipticCurvePublicKey | ed25519.Ed25519PublicKey):
            raise NotAMember(f"{who} has neither an ECDSA nor an Ed25519 key")

        attributes = certificate.subject.get_attributes_for_oid(x509.NameOID.ORGANIZATIONAL_UNIT_NAME)
        units = frozenset(str(attribute.value) for attribute in attributes)

        def belongs(unit: Any) -> bool:
            return unit.organizational_unit_identifier in units and (
                not unit.certificate
                or _load([unit.certificate])[0].tbs_certificate_bytes == authorities[0].tbs_certificate_bytes
            )

        if self._required_units and not any(map(belongs, self._required_units)):
            raise NotAMember(f"{who} is in none of {self.id}'s organisational units")
        roles = {role for role, unit in self._node_units.items() if belongs(unit)}
        if self._node_units and len(roles) != 1:
            raise NotAMember(f"{who} must have exactly one of the units of a client, peer, admin or orderer")
        if certificate.tbs_certificate_bytes in self._admins:
            roles.add(Role.ADMIN)
        certifiers = hashlib.sha256(b"".join(authority.public_bytes(Encoding.DER) for authority in authorities))
        return Signer(
            self.id,
            certificate.tbs_certificate_bytes,
            key,
            frozenset({Role.MEMBER, *roles}),
            units,
            certifiers.digest(),
        )

    def _authorities(self, certificate: x509.Certificate, who: str) -> list[x509.Certificate]:
        """The chain above a certificate, ending in a root."""
        # Like Fabric's, this looks at the chain as it stood when the certificate began, so old blocks stay valid.
        moment = certificate.not_valid_before_utc + timedelta(seconds=1)
        chain: list[x509.Certificate] = []
        while certificate not in self.roots:
            issuers = [each for each in self.roots + self._intermediates if _issued(certificate, each)]
            if len(issuers) != 1 or issuers[0] in chain:
                raise NotAMember(f"{who} does not lead to a root of {self.id} by exactly one chain")
            issuer = issuers[0]
            constraints = _constraints(issuer)
            if not constraints.ca or (constraints.path_length is not None and constraints.path_length < len(chain)):
                raise NotAMember(f"{who} comes from an authority that may not issue it")
            if not issuer.not_valid_before_utc <= moment <= issuer.not_valid_after_utc:
                raise NotAMember(f"{who} begins outside its authority's lifetime")
            if self._revoked(certificate, issuer):
                raise NotAMember(f"{who} is revoked")
            chain.append(issuer)
            certificate = issuer
        if not chain:
            raise NotAMember(f"{who} is a root, and cannot sign as a member")
        return chain

    def _revoked(self, certificate: x509.Certificate, issuer: x509.Certificate) -> bool:
        key = cast(CertificateIssuerPublicKeyTypes, issuer.public_key())
        return any(
            revocations.get_revoked_certificate_by_serial_number(certificate.serial_number) is not None
            and revocations.is_signature_valid(key)
            for revocations in self._revocations
        )
