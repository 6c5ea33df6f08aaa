"""Reads the TLS files. gRPC would report any fault in them as a port that it cannot bind."""

import logging
import ssl
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import grpc

from octavo.server.config import read_file
from octavo.server.errors import StartError
from octavo.server.settings import Settings

logger = logging.getLogger(__name__)

_HAS_EXPIRED = 10  # OpenSSL's X509_V_ERR_CERT_HAS_EXPIRED


class _Loaded(NamedTuple):
    contents: Sequence[bytes]
    for_http: ssl.SSLContext
    for_grpc: grpc.ServerCertificateConfiguration


class Tls:
    """Each new connection gets what was last loaded, and keeps that."""

    def __init__(self, cert: Path, key: Path, client_ca: Path | None) -> None:
        self._cert, self._key, self._client_ca = cert, key, client_ca
        given = {"--tls-cert": cert, "--tls-key": key, "--tls-client-ca": client_ca}
        self.files = {flag: path for flag, path in given.items() if path}
        self._loaded = self._prepare(self._read())
        if _has_expired(self._loaded):
            logger.warning("%s has expired, so clients will refuse to connect", cert)

    @property
    def contents(self) -> Sequence[bytes]:
        return self._loaded.contents

    @property
    def context(self) -> ssl.SSLContext:
        return self._loaded.for_http

    def grpc_credentials(self) -> grpc.ServerCredentials:
        in_use = self._loaded

        def if_changed() -> Any:
            nonlocal in_use
            before, in_use = in_use, self._loaded
            return None if in_use is before else in_use.for_grpc

        return grpc.dynamic_ssl_server_credentials(
            in_use.for_grpc, if_changed, require_client_authentication=bool(self._client_ca)
        )

    def load(self, contents: Sequence[bytes]) -> None:
        """`contents` are those of its files. After a fault it is as it was."""
        if _has_expired(loaded := self._prepare(contents)):
            raise StartError(f"{self._cert} has expired")
        if not _suits_grpc(loaded):
            raise StartError(f"gRPC cannot use {self._key}. Use a plain RSA or an ECDSA key.")
        self._loaded = loaded

    def _prepare(self, contents: Sequence[bytes]) -> _Loaded:
        cert, key, client_ca = self._cert, self._key, self._client_ca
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
            # The API's routes require one, and probes do not.
            context.verify_mode = ssl.CERT_OPTIONAL
        if self._read() != [*contents]:  # `ssl` takes only names, so it has checked other bytes
            raise StartError(f"{cert} or {key} changed while it was being read")
        chain, secret, *roots = contents
        for_grpc = grpc.ssl_server_certificate_configuration([(secret, chain)], *roots)
        return _Loaded(contents, context, for_grpc)

    def _read(self) -> list[bytes]:
        return [read_file(path, flag) for flag, path in self.files.items()]


def _has_expired(loaded: _Loaded) -> bool:
    """`ssl` tells that only in a handshake, so one is made in memory, with the chain as trusted."""
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.check_hostname, trusting.verify_flags = False, ssl.VERIFY_X509_PARTIAL_CHAIN
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    try:
        trusting.load_verify_locations(cadata=loaded.contents[0].decode("ascii", "ignore"))
        client, server = trusting.wrap_bio(down, up), loaded.for_http.wrap_bio(up, down, True)
        for side in (client, server, client):
            with suppress(ssl.SSLWantReadError):
                side.do_handshake()
    except ssl.SSLError as error:
        return isinstance(error, ssl.SSLCertVerificationError) and error.verify_code == _HAS_EXPIRED
    return False


def _suits_grpc(loaded: _Loaded) -> bool:
    """A running server would keep its old certificate without a word. Only a new port tells."""
    trial = grpc.server(ThreadPoolExecutor(1))
    credentials = grpc.dynamic_ssl_server_credentials(loaded.for_grpc, lambda: loaded.for_grpc)
    try:
        trial.add_secure_port(f"unix-abstract:octavo-{uuid4()}", credentials)
    except RuntimeError:
        return False
    finally:
        trial.start()  # or it would not close its socket
        trial.stop(0).wait()
    return True


def read_tls(settings: Settings) -> Tls | None:
    cert, key, client_ca = settings.tls_cert, settings.tls_key, settings.tls_client_ca
    if not (cert or key or client_ca):
        return None
    if not (cert and key):
        raise StartError("TLS needs both --tls-cert and --tls-key")
    return Tls(cert, key, client_ca)
