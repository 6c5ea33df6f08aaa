"""Opens what a user names: a checkpoint or an adapter, in a folder or on the Hub."""

import logging
from collections.abc import Callable
from pathlib import Path

from octavo.model import families
from octavo.model.adapter import ADAPTER_FILES, AdaptedCheckpoint, read_adapter_config
from octavo.model.checkpoint import ADAPTER_CONFIG, Checkpoint
from octavo.model.errors import CheckpointError
from octavo.model.families.sentence_modules import has_modules
from octavo.model.hub import Source
from octavo.model.spec import EncoderHead

logger = logging.getLogger(__name__)


def open_checkpoint(
    model: str,
    vet: Callable[[Checkpoint], object],
    revision: str | None = None,
    base_model: str | None = None,
) -> Checkpoint:
    """`vet` may refuse it from its small files, before any weights are downloaded."""
    source = Source(model, revision)
    adapter = None
    if _is_adapter(source, base_model):
        adapter, source = source, _base_of(source.folder, base_model)
    folders = [each.folder for each in (adapter, source) if each]
    if not source.is_local and not source.has_weights():
        vet(checkpoint_in(folders, has_weights=False))
    if adapter:
        adapter.fetch_weights(ADAPTER_FILES)
    source.fetch_weights()
    checkpoint = checkpoint_in(folders)
    if source.may_lack("modules.json") and _embeds_by_default(checkpoint):
        raise CheckpointError(
            f"The Hub cannot be reached, and the cached copy of {source.model} does not show "
            "whether it has a modules.json, which decides its vectors. Start once with the Hub "
            f"in reach. If it has none, you can also name the folder: {source.folder}"
        )
    return checkpoint


def checkpoint_in(folders: list[Path], has_weights: bool = True) -> Checkpoint:
    """As `Checkpoint.folders` has them."""
    base = Checkpoint(folders[-1], has_weights)
    return AdaptedCheckpoint(folders[0], base) if len(folders) > 1 else base


def _embeds_by_default(checkpoint: Checkpoint) -> bool:
    head = families.describe(checkpoint).head
    return (
        isinstance(head, EncoderHead) and head.task.name == "embed" and not has_modules(checkpoint)
    )


def _is_adapter(source: Source, base_model: str | None) -> bool:
    if not (source.folder / ADAPTER_CONFIG).is_file():
        if base_model:
            raise CheckpointError(f"--base-model applies to adapters, and {source.model} is none")
        return False
    if base_model or not (source.folder / "config.json").is_file():
        return True
    source.fetch_weights()
    if source.has_weights():  # nothing tells whether they are the base's, or already merged
        logger.warning(
            "%s has whole weights, so the adapter beside them is taken to be merged already. If it "
            "is not, export with --base-model %s.",
            source.model,
            source.model,
        )
    return not source.has_weights()


def _base_of(adapter: Path, given: str | None) -> Source:
    config = read_adapter_config(adapter)
    if given:
        return Source(given)
    try:
        name = config.text("base_model_name_or_path")
        is_folder = Path(name).expanduser().is_dir()
        return Source(name, None if is_folder else config.text("revision", "") or None)
    except CheckpointError as error:
        raise CheckpointError(
            f"The adapter's base model was not found. Name it with `export --base-model`. {error}"
        ) from error
