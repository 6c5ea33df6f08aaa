"""Chooses tokens on the device, from the logits that a step left there."""

import logging

import numpy as np
from numpy.typing import NDArray

from octavo.engine.backends.cuda.batches import replay_size
from octavo.engine.backends.cuda.device import Gpu
from octavo.engine.backends.cuda.graph import Buffer, DeviceGraph, Tensor
from octavo.engine.backends.feeds import Feeds, masks_by_row, selection_feeds, token_ranges
from octavo.engine.step import Choices, Ints, RowSettings, Selection
from octavo.model.bundle import Bundle

logger = logging.getLogger(__name__)

_CHOSEN = {"chosen_tokens": "int32", "chosen_scores": "float32", "chosen_logprobs": "float32"}
_LEAST_EDITS = 256
_TEMPERATURE = RowSettings._fields.index("temperature")
_KEEPS_ALL = 1e9  # as a count of tokens, or a share of their probability
_HALF_A_DRAW = 2**-25  # draws have 24 bits. The graph needs one above 0.


class DeviceSelection:
    def __init__(self, bundle: Bundle, device: Gpu, replays: bool) -> None:
        self._device, self._vocabulary = device, bundle.manifest.vocabulary_size
        self._select, self._sample = (
            DeviceGraph(device, bundle.folder / f"{name}.onnx") for name in ("select", "sample")
        )
        # Older bundles have SelectV1's body, which takes other inputs and cannot be captured.
        self._is_v1 = "settings" in self._select.inputs
        if self._is_v1:
            name = bundle.manifest.name
            logger.warning("%s has the slow sampling of an earlier release. Export it again.", name)
        self._replays = replays and not self._is_v1
        self._allowed_tokens = bundle.allowed_tokens
        allowed = self._allowed_tokens if self._is_v1 else np.packbits(self._allowed_tokens)
        self._allowed_buffer, self._chosen = Buffer(device), Buffer(device)
        device.upload(self._allowed_buffer.fit(allowed.nbytes), allowed)
        self._allowed = Tensor("uint8", (1, allowed.size), self._allowed_buffer.address)

    def submit(self, selection: Selection, logits_address: int) -> None:
        self._rows = len(selection.settings)
        rows = replay_size(self._rows) if self._replays else self._rows
        candidates = min(selection.candidates, self._vocabulary)
        self._shape = rows, 1 + candidates
        part_bytes = 4 * rows * (1 + candidates)
        start = self._chosen.fit(len(_CHOSEN) * part_bytes)
        tensors = {"logits": Tensor("float32", (rows, self._vocabulary), logits_address)} | {
            name: Tensor(dtype, self._shape, start + number * part_bytes)
            for number, (name, dtype) in enumerate(_CHOSEN.items())
        }
        if not selection.masks:
            tensors["allowed"] = self._allowed
        feeds = self._v1_feeds(selection) if self._is_v1 else self._feeds(selection)
        feeds["candidates"] = np.array([candidates], np.int64)
        samples = selection.settings[:, _TEMPERATURE].any()
        (self._sample if samples else self._select).run(feeds, tensors, self._replays)

    def collect(self) -> tuple[Choices, bool]:
        """Also says whether no row overflowed."""
        chosen = np.empty((len(_CHOSEN), *self._shape), np.int32)
        self._device.download(self._chosen.address, chosen)
        parts = zip(chosen[:, : self._rows], _CHOSEN.values(), strict=True)
        tokens, scores, logprobs = (part.view(dtype) for part, dtype in parts)
        return Choices(tokens, scores, logprobs), not np.isnan(logprobs[:, 0]).any()

    def close(self) -> None:
        for graph in (self._select, self._sample):
            graph.attach({})
        self._allowed_buffer.free()
        self._chosen.free()

    def _feeds(self, selection: Selection) -> Feeds:
        """See export/graphs/cuda_selection.py. Shapes are padded, so that few are captured."""
        rows, columns = self._shape
        settings = np.tile(np.array(RowSettings(), np.float32), (rows, 1))
        settings[: self._rows] = selection.settings
        normalize, penalty, temperature, top_k, top_p, uniform, min_p, given = settings.T[..., None]
        draws, (scored, column) = temperature > 0, (given >= 0).nonzero()
        places = np.resize(np.stack([scored, column], axis=1), (rows * bool(len(scored)), 2))
        biased = _padded_places(selection.biased, self._vocabulary)
        feeds: Feeds = {
            "normalizes": normalize > 0,
            "renormalizes": normalize > 1,
            "penalty": penalty[:, 0],
            "penalized": _padded_places(selection.penalized, self._vocabulary),
            "banned": _padded_places(selection.banned, self._vocabulary),
            "biased": biased,
            "bias_before": np.resize(selection.biases[:, 0], len(biased)),
            "bias_after": np.resize(selection.biases[:, 1], len(biased)),
            "given_places": places.astype(np.int64),
            "given": given[places[:, 0], 0].astype(np.int64),
            "columns": np.arange(-1, columns - 1, dtype=np.int32).clip(0),
        }
        if "ranges" in self._select.inputs:
            feeds["ranges"] = token_ranges(selection, rows, self._vocabulary)
        if draws.any():
            feeds |= {
                "is_drawn": draws & (np.arange(columns) == 0),
                "temperature": np.where(draws, temperature, 1),
                "top_k": np.where(top_k > 0, top_k, _KEEPS_ALL),
                "top_p": np.where(top_p < 1, top_p, _KEEPS_ALL),
                "min_p": min_p,
                "uniform": uniform + _HALF_A_DRAW,
            }
        return feeds | self._mask_feeds(selection, rows)

    def _mask_feeds(self, selection: Selection, rows: int) -> Feeds:
        if not selection.masks:
            return {"mask_of_row": np.zeros(1, np.int32)}
        count = 1 + replay_size(len(selection.masks))
        allowed = np.tile(np.packbits(self._allowed_tokens), (count, 1))
        mask_of_row = np.zeros(rows, np.int32)
        for number, (row, mask) in enumerate(selection.masks, 1):
            allowed[number] &= np.packbits(np.frombuffer(mask, np.uint8))
            mask_of_row[row] = number
        return {"allowed": allowed, "mask_of_row": mask_of_row}

    def _v1_feeds(self, selection: Selection) -> Feeds:
        feeds = selection_feeds(selection, version=1)
        if selection.masks:
            feeds["allowed"] = masks_by_row(self._allowed_tokens, selection)
        return feeds


def _padded_places(pairs: Ints, vocabulary: int) -> NDArray[np.int32]:
    """In the flattened scores. Padding repeats them, which changes nothing."""
    rows, tokens = pairs.T
    size = len(rows) and max(_LEAST_EDITS, 1 << (len(rows) - 1).bit_length())
    return np.resize(rows * vocabulary + tokens, size)
