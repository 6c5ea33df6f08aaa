"""The families: each maps a checkpoint's config and weight names onto the spec."""

from collections.abc import Callable

from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError
from octavo.model.families import llama, t5
from octavo.model.families.config import Config
from octavo.model.spec import Transformer, weights_of

FAMILIES: dict[str, Callable[[Config, Checkpoint], Transformer]] = {
    "llama": llama.describe,
    "t5": t5.describe,
}


def describe(checkpoint: Checkpoint) -> Transformer:
    """The checkpoint as a spec, every weight of which is known to be there."""
    config = Config(checkpoint.config)
    family = config.choice("model_type", FAMILIES)
    if "quantization_config" in checkpoint.config:
        raise CheckpointError("quantization_config is set: export the unquantized checkpoint")
    spec = family(config, checkpoint)
    checkpoint.require(weights_of(spec))
    return spec
