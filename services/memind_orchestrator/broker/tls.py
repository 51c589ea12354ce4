"""The TLS configuration for all of a process's NATS connections."""

import ssl
from collections.abc import Mapping

from nats.errors import NoServersError, SecureConnWantedError

from memind_orchestrator.settings import NatsTlsSettings
from memind_schemas.errors import SETTING_PREFIX, SetupError

# OpenSSL's X509_V_ERR_* codes.
_OUT_OF_DATE = {9, 10}
_WRONG_NAME = {62, 64}
_UNKNOWN_AUTHORITY = {2, 18, 19, 20, 21}


def context(files: NatsTlsSettings) -> ssl.SSLContext | None:
    """Build the context from the configured files. Called per connection, so renewals need no restart."""
    if not (files.nats_ca_file or files.nats_cert_file or files.nats_handshake_first):
        return None
    try:
        tls = ssl.create_default_context(cafile=files.nats_ca_file)
    except OSError as error:
        raise SetupError(
            f"{SETTING_PREFIX}NATS_CA_FILE: is not a PEM certificate ({error.strerror})"
        ) from None
    if files.nats_ca_file:
        # From 3.13, Python refuses an authority without a key usage, which is what `openssl req -x509` makes.
        # NATS's own clients accept one, and this one was named by the operator.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if files.nats_cert_file:
        try:
            # Without a password, OpenSSL would ask for one on the terminal.
            tls.load_cert_chain(files.nats_cert_file, files.nats_key_file, password="")
        except OSError as error:
            raise SetupError(
                f"{SETTING_PREFIX}NATS_CERT_FILE and NATS_KEY_FILE: "
                f"are not a PEM certificate and its unencrypted key ({error.strerror})"
            ) from None
    return tls


def advice(
    error: Exception, settings: NatsTlsSettings, *, wants_tls: bool, greeting: Mapping[str, object]
) -> str:
    """A hint to append to the error message of a failed connection, or an empty string."""
    handshake_first = f"{SETTING_PREFIX}NATS_HANDSHAKE_FIRST"
    match error:
        case ssl.SSLCertVerificationError(verify_code=code) if code in _UNKNOWN_AUTHORITY:
            return f"; put the authority that signed the server's certificate in {SETTING_PREFIX}NATS_CA_FILE"
        case ssl.SSLCertVerificationError(verify_code=code) if code in _WRONG_NAME:
            return f"; in {SETTING_PREFIX}NATS_URL, name the server as its certificate does"
        case ssl.SSLCertVerificationError(verify_code=code) if code in _OUT_OF_DATE:
            return "; renew the certificate, or correct this machine's clock"
        case ssl.SSLCertVerificationError():
            return "; correct the server's certificate or its authority's"
        case SecureConnWantedError():
            return "; the settings ask for TLS, and the server offers none"
        case _ if greeting.get("tls_verify"):  # TLS 1.3 often rejects a certificate by just disconnecting
            return f"; it asks for a client certificate, so check {SETTING_PREFIX}NATS_CERT_FILE and NATS_KEY_FILE"
        case _ if greeting or isinstance(error, NoServersError):
            return ""
        case _ if settings.nats_handshake_first:
            return (
                f"; check the client certificate, or unset {handshake_first} if the server greets before TLS"
            )
        case _ if wants_tls:
            return f"; it sent no greeting, so if it has `handshake_first`, set {handshake_first}=1"
    return ""
