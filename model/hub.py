"""Finds a model's files: in a folder, or on the Hugging Face Hub."""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import constants, errors

from octavo.model.checkpoint import ADAPTER_CONFIG, SMALL_FILES, WEIGHT_FILES, weight_files
from octavo.model.errors import CheckpointError

logger = logging.getLogger(__name__)

_SECONDS_IF_CACHED = 10  # that the Hub may take to answer
_SECONDS = max(30, constants.HF_HUB_DOWNLOAD_TIMEOUT)


def locate(model: str, revision: str | None = None, weights: bool = True) -> Path:
    """The folder that holds `model`, downloaded first if it is a Hub id."""
    source = Source(model, revision)
    if weights:
        source.fetch_weights()
    return source.folder


class Source:
    """Making one downloads a Hub model's small files. Its weights wait until they are wanted."""

    def __init__(self, model: str, revision: str | None = None) -> None:
        self.model, self._revision = model, revision
        self.folder = Path(model).expanduser()
        self.is_local = self.folder.is_dir()
        self._failure: Exception | None = None  # why the Hub cannot be used
        if self.is_local and revision:
            raise CheckpointError(f"--revision applies to Hub ids, and {model} is a folder")
        if self.is_local:
            return
        if self.folder.exists():
            raise CheckpointError(f"{model} is a file: name the folder that holds the model")
        self._try_hub()
        self._download(SMALL_FILES)
        if self._failure and not constants.HF_HUB_OFFLINE:
            logger.warning("Using the cached copy of %s. %s", model, _cause(self._failure))

    def fetch_weights(self, names: Sequence[str] = WEIGHT_FILES) -> None:
        """Many repositories hold the same weights in both forms, and the first will do."""
        for name, of_module in zip(names, WEIGHT_FILES, strict=True):
            has_own, dense = self.has_weights(names), self.folder.glob("[0-9]_Dense")
            if self.is_local or (has_own and all(map(weight_files, dense))):
                return
            stem, suffix = name.split(".")
            own = [] if has_own else [name, f"{name}.index.json", f"{stem}-*.{suffix}"]
            self._download([*SMALL_FILES, f"[0-9]_*/{of_module}", *own])

    def has_weights(self, names: Sequence[str] = WEIGHT_FILES) -> bool:
        files = weight_files(self.folder, names)
        return bool(files) and all(map(Path.is_file, files))

    def may_lack(self, name: str) -> bool:
        """Whether a cached copy may be without a file that the Hub has.

        transformers downloads only what it reads, and does not note what else there is.
        """
        if not self._failure or (self.folder / name).exists():
            return False
        with suppress(errors.CachedRepoTreeNotFoundError):
            listed = hub.get_cached_repo_tree(self.model, revision=self._revision)
            return any(file.path == name for file in listed)
        return self._cached(name) is None

    def _cached(self, name: str) -> object:
        return hub.try_to_load_from_cache(self.model, name, revision=self._revision)

    def _try_hub(self) -> None:
        """The library would wait for ever, and it falls back to its cache without a word."""
        hooks = hub.get_session().event_hooks["request"]
        if _limit_time not in hooks:
            hooks.append(_limit_time)
        try:
            is_cached = any(map(self._cached, ("config.json", ADAPTER_CONFIG)))
            seconds = _SECONDS_IF_CACHED if is_cached else _SECONDS
            hub.model_info(self.model, revision=self._revision, timeout=seconds)
        except errors.HFValidationError as error:
            raise CheckpointError(
                f"{self.model} is neither a folder nor a Hugging Face id"
            ) from error
        except errors.RevisionNotFoundError as error:
            raise self._refusal(error) from error
        except Exception as error:  # of the library, of its HTTP client, or of a reply's JSON
            self._failure = error

    def _download(self, patterns: Sequence[str]) -> None:
        try:
            folder = hub.snapshot_download(
                self.model,
                revision=self._revision,
                allow_patterns=[*patterns],
                local_files_only=bool(self._failure),
            )
        except errors.IncompleteSnapshotError as error:
            cause = _cause(self._failure or error.__cause__ or error)
            raise CheckpointError(f"{str(error).partition(').')[0]}). {cause}") from error
        except Exception as error:
            raise self._refusal(self._failure or error) from error
        self.folder = Path(folder)

    def _refusal(self, error: BaseException) -> CheckpointError:
        at = f" at revision {self._revision}" if self._revision else ""
        return CheckpointError(
            f"{self.model} is not a folder, and could not be fetched from the Hugging Face Hub{at}."
            f" {_cause(error)}"
        )


def _limit_time(request: Any) -> None:
    limits = request.extensions.get("timeout", {})
    request.extensions["timeout"] = {stage: limit or _SECONDS for stage, limit in limits.items()}


def _cause(error: BaseException) -> str:
    """With its remedy."""
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        return _cause(error.__cause__)
    said = next(iter(str(error).strip().splitlines()), "")
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set, and the cache does not have all of it."
    if isinstance(error, errors.GatedRepoError):
        return "It is gated: accept its terms on huggingface.co and set HF_TOKEN."
    if isinstance(error, errors.RevisionNotFoundError):
        return "It has no such revision."
    if status == 429:
        return "The Hub is limiting your requests (429). Wait, or set HF_TOKEN for a higher limit."
    if status in (401, 403, 404):
        return f"The Hub answered {status}. Check the name, and set HF_TOKEN if it is private."
    if status:
        return f"The Hub, or a proxy before it, answered {status}. Try again later."
    if isinstance(error, json.JSONDecodeError | errors.FileMetadataError):
        return "The reply may be a proxy's page, and not the Hub's. Check HTTPS_PROXY."
    if isinstance(error, OSError) and error.errno:
        return f"The cache cannot be written: {error.strerror}. HF_HOME moves it."
    if "Timeout" in type(error).__name__:
        return "The Hub did not answer in time. Check the network, or set HF_HUB_OFFLINE=1."
    return f"The connection failed, or a download was cut: {said.rstrip('.')}. Try again."
