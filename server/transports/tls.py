"""Reads the TLS files. gRPC would report any fault in them as a port that it cannot bind."""

import ssl
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import grpc

from octavo.server.config import read_file
from octavo.server.errors import StartError
from octavo.server.settings import Settings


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
        self.load(self._read())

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
            context.verify_mode = (
                ssl.CERT_OPTIONAL
            )  # the API's routes require it, and probes do not
        if self._read() != [*contents]:  # `ssl` takes only names, so it has checked other bytes
            raise StartError(f"{cert} or {key} changed while it was being read")
        chain, secret, *roots = contents
        for_grpc = grpc.ssl_server_certificate_configuration([(secret, chain)], *roots)
        self._loaded = _Loaded(contents, context, for_grpc)

    def _read(self) -> list[bytes]:
        return [read_file(path, flag) for flag, path in self.files.items()]


def read_tls(settings: Settings) -> Tls | None:
    cert, key, client_ca = settings.tls_cert, settings.tls_key, settings.tls_client_ca
    if not (cert or key or client_ca):
        return None
    if not (cert and key):
        raise StartError("TLS needs both --tls-cert and --tls-key")
    return Tls(cert, key, client_ca)
