"""How a client reaches a server: TLS, its key, and retries."""

import json
import math
import re
from dataclasses import dataclass
from functools import partial
from numbers import Real
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import grpc

from octavo.client._arguments import misfit
from octavo.proto.v1 import MESSAGE_SIZE_OPTIONS, SIZE_HEADER
from octavo.proto.v1.inference_pb2_grpc import InferenceServiceStub

DEFAULT_SERVER = "127.0.0.1:50051"
DEFAULT_RETRIES = 3

File = str | PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Tls:
    """PEM files. Without `ca`, gRPC's own roots are trusted. Mutual TLS takes `cert` and `key`."""

    ca: File | None = None
    cert: File | None = None
    key: File | None = None


def open_channel(api: Any, server: str, retries: int, tls: bool | Tls) -> Any:
    """`api` is `grpc` or `grpc.aio`."""
    options = [*MESSAGE_SIZE_OPTIONS, ("grpc.service_config", json.dumps(service_config(retries)))]
    if not retries:
        options.append(("grpc.enable_retries", 0))
    if not tls:
        return api.insecure_channel(server, options)
    files = Tls() if tls is True else tls
    if bool(files.cert) != bool(files.key):
        raise ValueError("Mutual TLS needs both a certificate and its key")
    pems = (Path(file).read_bytes() if file else None for file in (files.ca, files.key, files.cert))
    return api.secure_channel(server, grpc.ssl_channel_credentials(*pems), options)


def service_config(retries: int) -> dict[str, Any]:
    """Retries are gRPC's own, and never once an answer has begun.

    A call that crosses a stopping server's GOAWAY gets CANCELLED. One that its caller cancels is
    never retried.
    """
    if not 0 <= retries <= 4:
        raise ValueError(f"retries must be from 0 to 4, gRPC's limit, not {retries}")
    config: dict[str, Any] = {"loadBalancingConfig": [{"round_robin": {}}]}
    if retries:
        policy = {
            "maxAttempts": retries + 1,
            "initialBackoff": "0.1s",
            "maxBackoff": "2s",
            "backoffMultiplier": 2,
            "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"],
        }
        names = [{"service": "octavo.v1.InferenceService"}]
        config["methodConfig"] = [{"name": names, "retryPolicy": policy}]
    return config


def open_stub(channel: Any, api_key: str | None) -> Any:
    """The service's methods, each of which sends the key and the request's size."""
    stub = InferenceServiceStub(channel)  # type: ignore[no-untyped-call]
    if api_key and not re.fullmatch(r"[!-~]+", api_key := api_key.strip()):
        raise ValueError("An API key has only ASCII letters, digits and signs")
    key = [("authorization", f"Bearer {api_key}")] if api_key else []

    def call(method: Any, request: Any, timeout: float | None = None, **how: Any) -> Any:
        if timeout is not None and not (isinstance(timeout, Real) and not math.isnan(timeout)):
            raise misfit("timeout", "a number of seconds", timeout)
        metadata = *key, (SIZE_HEADER, str(request.ByteSize()))
        return method(request, timeout=timeout, metadata=metadata, **how)

    return SimpleNamespace(**{name: partial(call, method) for name, method in vars(stub).items()})
