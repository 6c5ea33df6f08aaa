"""Octavo's Python client. A failed call raises `grpc.RpcError`."""

from octavo.client._async_client import AsyncClient
from octavo.client._client import Client
from octavo.client._connection import Tls
from octavo.client._results import Label, ModelInfo, Result, Sequence, Span, TokenLogprobs

__all__ = [
    "AsyncClient",
    "Client",
    "Label",
    "ModelInfo",
    "Result",
    "Sequence",
    "Span",
    "Tls",
    "TokenLogprobs",
]
