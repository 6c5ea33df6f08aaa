"""Reads the TLS files. gRPC would report any fault in them as a port that it cannot bind."""

import ssl

from octavo.server.errors import StartError
from octavo.server.settings import Settings


def read_tls(settings: Settings) -> ssl.SSLContext | None:
    cert, key, client_ca = settings.tls_cert, settings.tls_key, settings.tls_client_ca
    if not (cert or key or client_ca):
        return None
    if not (cert and key):
        raise StartError("TLS needs both --tls-cert and --tls-key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert, key, password="")
    except OSError as error:
        raise StartError(
            f"{cert} and {key} must be a PEM certificate and its unencrypted key: {error}"
        ) from error
    if client_ca:
        try:
            context.load_verify_locations(client_ca)
        except OSError as error:
            raise StartError(f"{client_ca} must hold PEM certificates: {error}") from error
        context.verify_mode = ssl.CERT_OPTIONAL  # the API's routes require it, and probes do not
    return context
