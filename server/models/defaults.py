"""Puts the generation defaults of a model's settings in the place of its bundle's."""

from octavo.model.manifest import Manifest
from octavo.server.errors import StartError
from octavo.server.settings import Generation


def with_defaults(manifest: Manifest, generation: Generation | None) -> Manifest:
    """It refuses those that would be ignored, or would fail every call."""
    if not (given := generation and generation.model_dump(exclude_none=True)):
        return manifest
    if manifest.task:
        raise StartError(
            f"generation applies to models that generate, and {manifest.name} does not"
        )
    if given.get("min_p") and manifest.selection_version == 1:
        raise StartError("generation.min_p needs a bundle from this release. Export it again.")
    if given.get("temperature"):  # as in a request, it turns the bundle's own beams off
        given["num_beams"] = 1
    for name in ("max_tokens", "min_tokens"):
        if given.get(name, 0) >= manifest.context_length:
            raise StartError(
                f"generation.{name} must be under {manifest.context_length}, the context"
            )
    defaults = manifest.generation.model_copy(update=given)
    if given.get("min_tokens", 0) > (defaults.max_tokens or manifest.context_length):
        raise StartError(f"generation.min_tokens is more than max_tokens, {defaults.max_tokens}")
    return manifest.model_copy(update={"generation": defaults})
