"""The families: each maps a checkpoint's config and weight names onto the spec."""

from collections.abc import Callable

from octavo.model.checkpoint import IMPORTED, Checkpoint
from octavo.model.errors import CheckpointError
from octavo.model.families import (
    bart,
    bert,
    distilbert,
    gemma,
    gpt2,
    llama,
    m2m_100,
    modernbert,
    mpnet,
    phi3,
    t5,
    torch_nn,
    trained,
    whisper,
)
from octavo.model.families.config import Config
from octavo.model.families.sentence_modules import has_modules
from octavo.model.spec import Transformer, weights_of
from octavo.model.training import presets

FAMILIES: dict[str, Callable[[Config, Checkpoint], Transformer]] = {
    "bart": bart.describe,
    "bert": bert.describe,
    "distilbert": distilbert.describe,
    "gemma2": gemma.describe_2,
    "gemma3": gemma.describe_3,
    "gemma3_text": gemma.describe_3,
    "gpt2": gpt2.describe,
    "llama": llama.describe,
    "m2m_100": m2m_100.describe,
    "marian": bart.describe,
    "mbart": bart.describe,
    "mistral": llama.describe,
    "modernbert": modernbert.describe,
    "mpnet": mpnet.describe,
    "mt5": t5.describe,
    "phi3": phi3.describe,
    "qwen2": llama.describe,
    "qwen3": llama.describe,
    "roberta": bert.describe,
    "t5": t5.describe,
    "whisper": whisper.describe,
    "xlm-roberta": bert.describe,
    presets.FAMILY: trained.describe,
    IMPORTED: torch_nn.describe,
}
_GENERATING = (
    "ForConditionalGeneration",
    "ForCausalLM",
    "LMHeadModel",
    "MTModel",
)


def describe(checkpoint: Checkpoint) -> Transformer:
    """The checkpoint as a spec, every weight of which is known to be there."""
    config = Config(checkpoint.config)
    family = config.choice("model_type", FAMILIES)
    if "quantization_config" in config:
        raise CheckpointError("quantization_config is set: export the unquantized checkpoint")
    spec = family(config, checkpoint)
    config.expect("is_causal", any(stack.is_causal or spec.decoder for stack in spec.stacks))
    if spec.generator and has_modules(checkpoint):
        raise CheckpointError(
            f"modules.json makes this an embedding model, and {config.family} models do not embed. "
            "The encoder-only families do, and t5, mt5, llama, mistral, qwen2 and qwen3."
        )
    if spec.generator and config.architecture and not config.architecture.endswith(_GENERATING):
        raise CheckpointError(
            f"config.json: the architecture {config.architecture} is not supported. A "
            f"{config.family} model must generate, as one whose architecture ends in "
            f"{' or '.join(_GENERATING)} does. Besides, bart classifies, and t5 and the llama "
            "families embed with sentence-transformers' modules."
        )
    checkpoint.require(weights_of(spec))
    return spec
