"""How a model embeds texts, as sentence-transformers' files say."""

from dataclasses import replace
from typing import Any, Literal

from octavo.model.checkpoint import Checkpoint, read_json
from octavo.model.errors import CheckpointError
from octavo.model.families.config import Config
from octavo.model.manifest import EncoderTask, Pooling
from octavo.model.spec import EncoderHead, HeadLayer, Linear, Stack, Transformer

_MODEL_FILE = "config_sentence_transformers.json"
# A text is encoded in one step, whose memory on a GPU goes with the square of this.
_LONGEST_TEXT = 8192
_POOLINGS: dict[str, Pooling] = {
    "cls": "first",
    "lasttoken": "last",
    "mean": "mean",
    "max": "max",
    "mean_sqrt_len_tokens": "mean_sqrt",
}
_OLD_POOLINGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}
_ACTIVATIONS: dict[str, Literal["none", "relu", "tanh"]] = {
    "torch.nn.modules.linear.Identity": "none",
    "torch.nn.modules.activation.ReLU": "relu",
    "torch.nn.modules.activation.Tanh": "tanh",
}
_PLAIN_TEXT = {"text": {"method": "forward", "method_output_name": "last_hidden_state"}}


def has_modules(checkpoint: Checkpoint) -> bool:
    return checkpoint.file("modules.json").is_file()


def as_embedder(encoder: Stack, checkpoint: Checkpoint) -> Transformer:
    """Without modules it takes the mean, as sentence-transformers does."""
    task = EncoderTask(name="embed", size=encoder.embedding.shape[1], pooling="mean")
    if not has_modules(checkpoint):
        return Transformer(EncoderHead(task), encoder)
    model = Config(checkpoint.json(_MODEL_FILE), _MODEL_FILE)
    model.expect("model_type", "SentenceTransformer")
    head = EncoderHead(task.model_copy(update={"prompts": _prompts(checkpoint)}))
    for kind, folder in _modules(checkpoint):
        file = f"{folder}/config.json"
        if kind in ("Pooling", "Dense") and not checkpoint.file(file).is_file():
            raise CheckpointError(
                f"modules.json names {folder}, and {file} is missing. Copy or download the whole "
                "model: without that, its vectors would be other ones."
            )
        config = Config(settings := checkpoint.json(file), file)
        for name in ("module_input_name", "module_output_name"):
            config.expect(name, "sentence_embedding")
        if kind == "Pooling":
            if any(head.task.prompts.values()):
                config.expect("include_prompt", True)
            head = _with_task(head, pooling=_pooling(settings, config))
        elif kind == "Dense":
            head = _add_layer(head, config, folder)
        head = replace(head, normalizes=kind == "Normalize")
    head = _with_task(head, size=min(head.task.size, model.size("truncate_dim", head.task.size)))
    return Transformer(head, replace(encoder, max_length=_max_length(encoder, checkpoint)))


def default_prompt(checkpoint: Checkpoint) -> str:
    name = checkpoint.json(_MODEL_FILE).get("default_prompt_name")
    if name is None:
        return ""
    if name not in (prompts := _prompts(checkpoint)):
        raise CheckpointError(f"{_MODEL_FILE}: default_prompt_name {name!r} is not among prompts")
    return prompts[name]


def _prompts(checkpoint: Checkpoint) -> dict[str, str]:
    settings = checkpoint.json(_MODEL_FILE)
    prompts = Config(settings, _MODEL_FILE).section("prompts")
    return {name: prompts.text(name, "") for name in settings.get("prompts") or {}}


def _modules(checkpoint: Checkpoint) -> list[tuple[str, str]]:
    """The kind and the folder of each after the first."""
    listed = read_json(checkpoint.file("modules.json"), list)
    configs = [Config(each if isinstance(each, dict) else {}, "modules.json") for each in listed]
    modules = [(each.text("type").rpartition(".")[2], each.text("path", "")) for each in configs]
    kinds = [kind for kind, _ in modules]
    expected = ["Transformer", "Pooling", *["Dense"] * kinds.count("Dense"), "Normalize"]
    for place, kind in enumerate(kinds):
        if expected[place : place + 1] != [kind]:
            raise CheckpointError(
                f"modules.json: {kind} is not supported in that place. These are, in order: "
                "Transformer, Pooling, any Dense layers, and Normalize."
            )
    if len(modules) < 2:
        raise CheckpointError("modules.json lists no Pooling")
    return modules[1:]


def _max_length(encoder: Stack, checkpoint: Checkpoint) -> int:
    """Newer versions keep the length with the tokenizer."""
    name = checkpoint.sentence_config
    config = Config(checkpoint.json(name), name)
    config.expect("transformer_task", "feature-extraction")
    config.expect("modality_config", _PLAIN_TEXT)
    config.expect("module_output_name", "token_embeddings")
    overrides = "tokenizer_args", "processor_kwargs", "config_args", "config_kwargs"
    for each in overrides:
        config.section(each).expect_off(
            "model_max_length", "padding_side", "use_fast", "trust_remote_code"
        )
    config.expect_off(
        *("transformer_task", "modality_config", "module_output_name", "max_seq_length"),
        *("do_lower_case", "unpad_inputs", "query_length", "document_length", "backend"),
        *("model_args", "model_kwargs", *overrides),
    )
    tokenizer = Config(checkpoint.json("tokenizer_config.json"), "tokenizer_config.json")
    stated = config.number("max_seq_length", tokenizer.number("model_max_length", _LONGEST_TEXT))
    for each in overrides[:2]:
        stated = config.section(each).number("model_max_length", stated)
    # Relative positions set no limit of their own.
    is_open = encoder.relative_bias and not encoder.positions and stated <= _LONGEST_TEXT
    return int(min(stated, _LONGEST_TEXT, stated if is_open else encoder.max_length))


def _pooling(settings: dict[str, Any], config: Config) -> Pooling:
    modes = [
        name.removeprefix("pooling_mode_")
        for name, on in settings.items()
        if name.startswith("pooling_mode_") and on
    ]
    old = "+".join(_OLD_POOLINGS.get(mode, mode) for mode in modes)
    return config.choice("pooling_mode", _POOLINGS, old or "mean")


def _add_layer(head: EncoderHead, config: Config, folder: str) -> EncoderHead:
    config.expect("use_residual", False)
    size = config.size("out_features")
    linear = Linear.named(f"{folder}/linear", size, head.task.size, config.flag("bias", True))
    layer = HeadLayer(linear, config.choice("activation_function", _ACTIVATIONS))
    return replace(_with_task(head, size=size), layers=(*head.layers, layer))


def _with_task(head: EncoderHead, **changes: object) -> EncoderHead:
    return replace(head, task=head.task.model_copy(update=changes))
