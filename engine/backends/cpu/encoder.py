"""Runs an encoder-only model on the CPU."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from octavo.engine.backends.cpu.library import Kernels
from octavo.engine.backends.feeds import split_encoded, text_feeds
from octavo.engine.backends.sessions import open_session, session_options
from octavo.engine.step import Packed
from octavo.model.manifest import EncoderTask


class CpuEncoder:
    step_tokens = 1024

    def __init__(self, folder: Path, task: EncoderTask, kernels: Kernels = "auto") -> None:
        self._task = task
        self._session = open_session(folder / "encoder.onnx", session_options(kernels))
        self._inputs = [node.name for node in self._session.get_inputs()]

    def encode(self, texts: Packed, types: list[int]) -> list[NDArray[np.float32]]:
        feeds = text_feeds(texts) | {"types": np.array(types, np.int32)}
        (encoded,) = self._session.run(None, {name: feeds[name] for name in self._inputs})
        return split_encoded(encoded, texts, self._task.is_per_token)
