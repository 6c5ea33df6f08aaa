"""Octavo's Python client. A failed call raises `grpc.RpcError`."""

from octavo.client._async_client import AsyncClient
from octavo.client._client import Client
from octavo.client._connection import Tls
from octavo.client._requests import Format, Priority
from octavo.client._results import (
    Alignment,
    Attention,
    AttentionMap,
    CallWarning,
    Fill,
    Label,
    ModelInfo,
    RankedDocument,
    Result,
    Score,
    Sentence,
    Sequence,
    Span,
    Token,
    TokenLogprobs,
    Translation,
)
from octavo.client._speech import Segment, Transcript

__all__ = [
    "Alignment",
    "AsyncClient",
    "Attention",
    "AttentionMap",
    "CallWarning",
    "Client",
    "Fill",
    "Format",
    "Label",
    "ModelInfo",
    "Priority",
    "RankedDocument",
    "Result",
    "Score",
    "Segment",
    "Sentence",
    "Sequence",
    "Span",
    "Tls",
    "Token",
    "TokenLogprobs",
    "Transcript",
    "Translation",
]
