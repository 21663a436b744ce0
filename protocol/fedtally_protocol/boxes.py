"""Secrets in transit: HPKE boxes for keys and seeds, and AES-GCM for what a whole committee reads."""

import hmac
import secrets

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fedtally_protocol.cipher import Bytes

KEY_BYTES = 32
BOX_BYTES = 32 + KEY_BYTES + 16
_NONCE_BYTES = 12
ENCRYPTION_OVERHEAD = _NONCE_BYTES + 16

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


class WrongKey(Exception):
    """The bytes were not encrypted to this key for this purpose."""


def label(*parts: str | int) -> bytes:
    """Join parts so that no two lists give the same bytes."""
    return msgspec.json.encode(["fedtally", *parts])


def new_key() -> bytes:
    return secrets.token_bytes(KEY_BYTES)


def derive(key: bytes, purpose: bytes) -> bytes:
    return hmac.digest(key, purpose, "sha256")


def public_key(key: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(key).public_key().public_bytes_raw()


def usable(public: bytes) -> bool:
    """Whether a box can be made for this public key, which is not so for a point of small order."""
    try:
        X25519PrivateKey.from_private_bytes(bytes(KEY_BYTES)).exchange(X25519PublicKey.from_public_bytes(public))
    except ValueError:
        return False
    return True


def box(secret: bytes, public: bytes, purpose: bytes) -> bytes:
    return _SUITE.encrypt(secret, X25519PublicKey.from_public_bytes(public), info=purpose)


def unbox(boxed: bytes, key: bytes, purpose: bytes) -> bytes:
    try:
        return _SUITE.decrypt(boxed, X25519PrivateKey.from_private_bytes(key), info=purpose)
    except (InvalidTag, ValueError):
        raise WrongKey from None


def encrypt(data: Bytes, key: bytes, purpose: bytes) -> bytes:
    encrypted = bytearray(len(data) + ENCRYPTION_OVERHEAD)
    encrypt_into(memoryview(encrypted), data, key, purpose)
    return bytes(encrypted)


def encrypt_into(encrypted: memoryview, data: Bytes, key: bytes, purpose: bytes) -> None:
    encrypted[:_NONCE_BYTES] = nonce = secrets.token_bytes(_NONCE_BYTES)
    AESGCM(derive(key, purpose)).encrypt_into(nonce, data, None, encrypted[_NONCE_BYTES:])


def decrypt(data: Bytes, key: bytes, purpose: bytes) -> bytes:
    view = memoryview(data)
    try:
        return AESGCM(derive(key, purpose)).decrypt(view[:_NONCE_BYTES], view[_NONCE_BYTES:], None)
    except (InvalidTag, ValueError):
        raise WrongKey from None
