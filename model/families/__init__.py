"""The families: each maps a checkpoint's config and weight names onto the spec."""

from collections.abc import Callable

from octavo.model.checkpoint import IMPORTED, Checkpoint
from octavo.model.errors import CheckpointError
from octavo.model.families import bart, bert, distilbert, gpt2, llama, t5, torch_nn, trained
from octavo.model.families.config import Config
from octavo.model.spec import Transformer, weights_of
from octavo.model.training import presets

FAMILIES: dict[str, Callable[[Config, Checkpoint], Transformer]] = {
    "bart": bart.describe,
    "bert": bert.describe,
    "distilbert": distilbert.describe,
    "gpt2": gpt2.describe,
    "llama": llama.describe,
    "marian": bart.describe,
    "mbart": bart.describe,
    "mistral": llama.describe,
    "mt5": t5.describe,
    "qwen2": llama.describe,
    "qwen3": llama.describe,
    "roberta": bert.describe,
    "t5": t5.describe,
    "xlm-roberta": bert.describe,
    presets.FAMILY: trained.describe,
    IMPORTED: torch_nn.describe,
}
_GENERATING = (
    "ForConditionalGeneration",
    "ForCausalLM",
    "LMHeadModel",
    "WithLMHeadModel",
    "MTModel",
)


def describe(checkpoint: Checkpoint) -> Transformer:
    """The checkpoint as a spec, every weight of which is known to be there."""
    config = Config(checkpoint.config)
    family = config.choice("model_type", FAMILIES)
    if "quantization_config" in checkpoint.config:
        raise CheckpointError("quantization_config is set: export the unquantized checkpoint")
    spec = family(config, checkpoint)
    if spec.decoder and (checkpoint.folder / "modules.json").exists():
        raise CheckpointError(
            f"{config.family} models only generate, and this one is for embeddings"
        )
    if spec.decoder and config.architecture and not config.architecture.endswith(_GENERATING):
        raise CheckpointError(
            f"{config.family} models only generate: {config.architecture} is not supported"
        )
    checkpoint.require(weights_of(spec))
    return spec
