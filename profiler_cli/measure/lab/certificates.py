"""A lab's own certificate authority, which lives in the user's config folder.

Each member has one file: its key, its certificate and the authority's certificate.
"""

import os
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID
from filelock import FileLock

from profiler_cli.core.errors import InputError
from profiler_cli.core.scheduler_address import own_certificate

_HEADER = b"# A key to an mprof lab, with its certificate and the authority's. Keep it private.\n"
# Like an SSH key, a certificate never expires (RFC 5280, 4.1.2.5). It is also valid on a board
# that has no clock and starts in 1970.
_VALID_FROM = datetime(1970, 1, 1, tzinfo=UTC)
_VALID_UNTIL = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
_PEM = serialization.Encoding.PEM


def ensure_own_certificate() -> None:
    """Create this user's certificate if there is none, and an authority to sign it."""
    path = own_certificate()
    if path.exists():
        return
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A scheduler and a worker may start at the same moment, and must get the same authority.
    with FileLock(path.with_name("lock")):
        if path.exists():
            return
        if not _authority_file().exists():
            key = ec.generate_private_key(ec.SECP256R1())
            name = _name(f"mprof lab {os.urandom(8).hex()}")
            certificate = _sign(name, key, name, key)
            _write_private(_authority_file(), _to_pem(key, certificate))
        _write_private(path, _member("owner"))


def issue_certificate(name: str, output: Path) -> None:
    """Write the file that lets another machine or user into this user's lab."""
    ensure_own_certificate()
    if os.path.lexists(output):
        raise InputError(f"{output} exists already. Remove it, or choose another name with -o.")
    own = own_certificate()
    if not _authority_file().exists() or _authority()[1].public_bytes(_PEM) not in own.read_bytes():
        raise InputError(
            f'{own} was issued by another machine or user. Run "mprof certificate" there.'
        )
    _write_private(output, _member(name))


def is_issued(path: Path) -> bool:
    """Tell whether mprof wrote a certificate file, which then holds the lab's authority too.

    Another file may hold a public authority's chain, whose other customers must not be let in.
    """
    with path.open("rb") as file:
        return file.readline(len(_HEADER) + 1).rstrip() == _HEADER.rstrip()


def require_private(path: Path) -> None:
    """Reject a key that another user can read or replace, as ssh does."""
    if sys.platform == "win32":  # a user's profile is private there, and modes mean nothing
        return
    status = path.stat()
    if status.st_uid not in (os.geteuid(), 0):
        raise InputError(f"The key {path} belongs to another user. Use a copy that is your own.")
    if status.st_mode & 0o077:
        raise InputError(f'Other users have access to the key {path}. Run "chmod 600" on it.')


def _authority_file() -> Path:
    return own_certificate().with_name("authority.pem")


def _authority() -> tuple[ec.EllipticCurvePrivateKey, x509.Certificate]:
    path = _authority_file()
    require_private(path)
    text = path.read_bytes()
    try:
        key = serialization.load_pem_private_key(text, None)
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return key, x509.load_pem_x509_certificate(text)
    except (ValueError, TypeError):
        pass
    raise InputError(f"{path} is damaged. To start a new lab, remove the folder {path.parent}.")


def _member(name: str) -> bytes:
    """Return the content of a new member's file."""
    authority_key, authority = _authority()
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = _sign(_name(name), key, authority.subject, authority_key)
    return _HEADER + _to_pem(key, certificate) + authority.public_bytes(_PEM)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _sign(
    subject: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    issuer: x509.Name,
    issuer_key: ec.EllipticCurvePrivateKey,
) -> x509.Certificate:
    """Create a certificate. Only the authority, which signs itself, may sign others."""
    serial = x509.random_serial_number()
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), serial, _VALID_FROM, _VALID_UNTIL
    )
    is_authority = key is issuer_key
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    # From Python 3.13 on, ssl rejects a certificate that lacks one of these.
    for extension, is_critical in (
        (x509.BasicConstraints(ca=is_authority, path_length=None), True),
        (usage, True),
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), False),
    ):
        builder = builder.add_extension(extension, is_critical)
    return builder.sign(issuer_key, hashes.SHA256())


def _to_pem(key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> bytes:
    pkcs8 = serialization.PrivateFormat.PKCS8
    secret = key.private_bytes(_PEM, pkcs8, serialization.NoEncryption())
    return secret + certificate.public_bytes(_PEM)


def _write_private(path: Path, content: bytes) -> None:
    """Write a whole file, which no other user can read at any moment."""
    try:
        with tempfile.TemporaryDirectory(prefix=".mprof-", dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.touch(mode=0o600)
            draft.write_bytes(content)
            draft.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
