"""Finds a model's files: in a folder, or on the Hugging Face Hub."""

from pathlib import Path

from huggingface_hub import errors, snapshot_download

from octavo.model.checkpoint import SMALL_FILES, WEIGHT_FILES, weight_files
from octavo.model.errors import CheckpointError


def locate(model: str, revision: str | None = None, weights: bool = True) -> Path:
    """The folder that holds `model`, downloaded first if it is a Hub id."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        if revision:
            raise CheckpointError(f"--revision applies to Hub ids, and {model} is a folder")
        return folder
    if folder.exists():
        raise CheckpointError(f"{model} is a file: name the folder that holds the model")
    if not weights:
        return _download(model, revision, [*SMALL_FILES])
    # Many repositories hold the same weights in both forms.
    for name in WEIGHT_FILES:
        stem, suffix = name.split(".")
        files = [name, f"[0-9]_*/{name}", f"{name}.index.json", f"{stem}-*.{suffix}"]
        folder = _download(model, revision, [*SMALL_FILES, *files])
        if weight_files(folder) and all(map(weight_files, folder.glob("[0-9]_Dense"))):
            break
    return folder


def _download(model: str, revision: str | None, patterns: list[str]) -> Path:
    try:
        return Path(snapshot_download(model, revision=revision, allow_patterns=patterns))
    except errors.HFValidationError as error:
        raise CheckpointError(f"{model} is neither a folder nor a Hugging Face id") from error
    except errors.GatedRepoError as error:
        raise CheckpointError(
            f"{model} is gated: accept its terms on huggingface.co and set HF_TOKEN"
        ) from error
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        cause = str(error).strip().splitlines()[0]
        raise CheckpointError(
            f"{model} is not a folder, and could not be fetched from the Hugging Face Hub: {cause} "
            "Check the name, and set HF_TOKEN if the model is private."
        ) from error
