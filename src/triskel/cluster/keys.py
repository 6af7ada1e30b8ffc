"""Keys and self-signed certificates. A party or a client is its certificate."""

import hashlib
import re
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes, PublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from triskel.cluster.disk import create_file, read_file, replace_file
from triskel.errors import ArgumentError
from triskel.paths import sync_folder

MAX_DAYS = 3650
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}")


@dataclass(frozen=True)
class Certificate:
    """A certificate, with the parts of it that Triskel looks at."""

    der: bytes
    public_key: bytes
    expires: datetime

    @classmethod
    def from_der(cls, der: bytes) -> "Certificate":
        parsed = x509.load_der_x509_certificate(der)
        return cls(der, _encode(parsed.public_key()), parsed.not_valid_after_utc)

    @property
    def fingerprint(self) -> str:
        """The SHA-256 of the certificate, in hexadecimal."""
        return hashlib.sha256(self.der).hexdigest()

    @property
    def pem(self) -> bytes:
        return x509.load_der_x509_certificate(self.der).public_bytes(serialization.Encoding.PEM)


def check_name(name: str) -> str:
    """Return `name` if a party or a client may have it."""
    if not NAME.fullmatch(name):
        raise ArgumentError(
            f"{name[:80]!r} cannot be a name. Use 1 to 64 ASCII letters, digits, '_', '-' or '.', "
            "and start with a letter or a digit."
        )
    return name


def generate(name: str, expires: datetime) -> tuple[bytes, Certificate]:
    """Return a new P-256 private key as PEM, and its certificate."""
    key = ec.generate_private_key(ec.SECP256R1())
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return pem, _certify(name, key, expires)


def _certify(name: str, key: ec.EllipticCurvePrivateKey, expires: datetime) -> Certificate:
    # OpenSSL finds trusted certificates by subject, so no two may share one.
    subject = x509.Name(
        [
            x509.NameAttribute(NameOID.COMMON_NAME, name),
            x509.NameAttribute(NameOID.SERIAL_NUMBER, secrets.token_hex(16)),
        ]
    )
    uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        # A day's allowance for a peer whose clock is behind.
        .not_valid_before(min(expires, datetime.now(UTC)) - timedelta(days=1))
        .not_valid_after(expires)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        .sign(key, hashes.SHA256())
    )
    return Certificate.from_der(certificate.public_bytes(serialization.Encoding.DER))


def _expiry(days: int) -> datetime:
    if not 1 <= days <= MAX_DAYS:
        raise ArgumentError(f"A certificate lasts 1 to {MAX_DAYS} days, not {days}.")
    return datetime.now(UTC) + timedelta(days=days)


def write_pair(folder: Path, name: str, days: int) -> Certificate:
    """Make `name.key`, readable by its owner alone, and `name.crt`. Never overwrite either."""
    check_name(name)
    key_path, certificate_path = folder / f"{name}.key", folder / f"{name}.crt"
    key, certificate = generate(name, _expiry(days))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        sync_folder(folder.resolve().parent)
        create_file(key_path, key, 0o600)
        try:
            create_file(certificate_path, certificate.pem, 0o644)
        except OSError:
            key_path.unlink()
            raise
    except FileExistsError as error:
        raise ArgumentError(
            f"{error.filename} exists, and is never overwritten. "
            "Move it away, or choose another folder with --folder."
        ) from None
    except OSError as error:
        raise ArgumentError(
            f"Cannot write to {folder}: {error.strerror}. Choose another folder with --folder."
        ) from None
    return certificate


def renew(folder: Path, name: str, days: int) -> Certificate:
    """Replace `name.crt` by a new certificate for the same key."""
    key_path = folder / f"{check_name(name)}.key"
    key = _read_key(key_path)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ArgumentError(f"{key_path} is not from `triskel keygen`. Renew it where it was made.")
    certificate = _certify(name, key, _expiry(days))
    try:
        replace_file(folder / f"{name}.crt", certificate.pem, 0o644)
    except OSError as error:
        raise ArgumentError(f"Cannot write to {folder}: {error.strerror}.") from None
    return certificate


def read_certificate(path: Path) -> Certificate:
    """Read a PEM certificate."""
    data = read_file(path, "certificate")
    try:
        parsed = x509.load_pem_x509_certificate(data)
        return Certificate.from_der(parsed.public_bytes(serialization.Encoding.DER))
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        raise ArgumentError(
            f"{path} is not a PEM certificate. Use the .crt file that `triskel keygen` made."
        ) from None


def read_public_key(path: Path) -> bytes:
    """Return the public half of the private key in `path`, which only its owner may read."""
    return _encode(_read_key(path).public_key())


def _read_key(path: Path) -> PrivateKeyTypes:
    data = read_file(path, "key")
    try:
        key = serialization.load_pem_private_key(data, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise ArgumentError(
            f"{path} is not a PEM private key without a password. "
            "Use the .key file that `triskel keygen` made."
        ) from None
    if path.stat().st_mode & 0o077:
        raise ArgumentError(f"Other users can reach the key {path}. Run: chmod 600 {path}")
    return key


def _encode(key: PublicKeyTypes) -> bytes:
    return key.public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
