"""`Client`, over a channel to a process of its own in place of one to a server."""

import os
from pathlib import Path
from typing import Any, Literal

from octavo.client import Client
from octavo.client._connection import open_stub
from octavo.local._channel import LocalChannel

Model = str | os.PathLike[str]


class LocalClient(Client):
    """Loads models, and has all of `Client`'s methods. Calls from several threads share batches.

    A model is a Hugging Face id, a checkpoint's folder or a bundle, with an optional name:
    "translate=google-t5/t5-small". The keywords are the flags of `octavo serve`. One that is None
    takes its OCTAVO_* variable, or else its default.
    """

    def __init__(
        self,
        *models: Model,
        device: str | None = None,
        precision: Literal["auto", "fp32", "fp16", "bf16", "int8", "int4"] | None = None,
        threads: int | None = None,
        replicas: int | None = None,
        kernels: str | None = None,
        kv_cache_size: int | str | None = None,
        prefix_cache: bool | None = None,
        speculative_decoding: bool | None = None,
        truncate: bool | None = None,
        max_queue_bytes: int | str | None = None,
    ) -> None:
        settings = {
            "models": _names_of(models),
            "device": device,
            "precision": precision,
            "threads": threads,
            "replicas": replicas,
            "kernels": kernels,
            "kv_cache_size": kv_cache_size,
            "prefix_cache": prefix_cache,
            "speculative_decoding": speculative_decoding,
            "truncate": truncate,
            "max_queue_bytes": max_queue_bytes,
        }
        given = {name: value for name, value in settings.items() if value is not None}
        self._channel: Any = LocalChannel(given)
        self._stub = open_stub(self._channel, api_key=None)


def _names_of(models: tuple[Model, ...]) -> list[str]:
    if not models:
        raise TypeError('Name a model, such as LocalClient("google-t5/t5-small")')
    for model in models:
        if not isinstance(model, str | os.PathLike):
            raise TypeError(
                f"A model is a name or a path, not a {type(model).__name__}. "
                'Give each as an argument: LocalClient("a=first", "b=second").'
            )
    # Absolute, since a Path is never a Hub id, and an "=" in it never follows a name.
    return [
        model if isinstance(model, str) else str(Path(model).expanduser().absolute())
        for model in models
    ]
