"""adb key authentication for a virtual phone.

Any local user can reach the phone's port, and the phone runs commands as the user who started it.
"""

import base64
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import padding, rsa, utils
from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.serialization import load_pem_private_key


class Keys:
    """The adb public keys that a virtual phone trusts.

    They are the keys in the adb servers' home folders (`homes`), and any that was offered while `is_pairing` was set.
    """

    def __init__(self) -> None:
        self.homes: set[Path] = set()
        self.is_pairing = False
        self._paired: list[rsa.RSAPublicKey] = []

    def _known(self) -> Iterator[rsa.RSAPublicKey]:
        yield from self._paired
        for home in list(self.homes):
            with suppress(OSError, ValueError):
                pem = (home / ".android/adbkey").read_bytes()
                key = load_pem_private_key(pem, None, unsafe_skip_rsa_key_validation=True).public_key()
                if isinstance(key, rsa.RSAPublicKey):
                    yield key

    def verify(self, token: bytes, signature: bytes) -> bool:
        for key in self._known():
            with suppress(InvalidSignature):
                key.verify(signature, token, padding.PKCS1v15(), utils.Prehashed(SHA1()))
                return True
        return False

    def pair(self, offer: bytes) -> bool:
        """Trust a public key in Android's format if `is_pairing` is set, as an owner would at the phone's prompt."""
        if not self.is_pairing:
            return False
        try:
            packed = base64.b64decode(offer.partition(b" ")[0])
            modulus, exponent = (int.from_bytes(part, "little") for part in (packed[8:264], packed[-4:]))
            self._paired.append(rsa.RSAPublicNumbers(exponent, modulus).public_key())
        except ValueError:
            return False
        self.is_pairing = False
        return True
