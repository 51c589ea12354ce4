"""The TLS configuration for all of a process's NATS connections."""

import ssl

from nats.errors import SecureConnWantedError

from memind_orchestrator.settings import NatsTlsSettings, load_file
from memind_schemas.errors import SETTING_PREFIX, SetupError


def context() -> ssl.SSLContext | None:
    """Build the context from the configured files. Called per connection, so renewals need no restart."""
    files = load_file(NatsTlsSettings, None)
    if not (files.nats_ca_file or files.nats_cert_file):
        return None
    try:
        tls = ssl.create_default_context(cafile=files.nats_ca_file)
    except OSError as error:
        raise SetupError(
            f"{SETTING_PREFIX}NATS_CA_FILE: is not a PEM certificate ({error.strerror})"
        ) from None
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


def advice(error: Exception, *, asks_for_certificate: bool) -> str:
    """A hint to append to the error message of a failed connection, or an empty string."""
    match error:
        case ssl.SSLCertVerificationError():
            return f"; name the server as its certificate does, and its authority in {SETTING_PREFIX}NATS_CA_FILE"
        case SecureConnWantedError():
            return "; the settings ask for TLS, and the server offers none"
        case _ if asks_for_certificate:  # TLS 1.3 often rejects a certificate by just disconnecting
            return f"; it asks for a client certificate, so check {SETTING_PREFIX}NATS_CERT_FILE and NATS_KEY_FILE"
    return ""
