"""Recognise a server's certificate that is not trusted, and say what to do about it."""

import ssl


def certificate_fault(error: BaseException | None) -> str | None:
    """Return why a certificate was rejected, if that is what led to an error."""
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return None if error is None else str(getattr(error, "verify_message", None) or error)


def certificate_advice(fault: str) -> str:
    """Return the end of a message that has named the download."""
    return (
        f"the server's certificate is not trusted ({fault.rstrip('.')}). If a proxy inspects your "
        "traffic, add its root certificate to the system's store, or name it in SSL_CERT_FILE."
    )
