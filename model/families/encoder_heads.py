"""What an encoder-only checkpoint was trained to do: by its architecture, or its modules."""

from dataclasses import replace
from typing import Any, Literal

from octavo.model.checkpoint import Checkpoint, read_json
from octavo.model.errors import CheckpointError
from octavo.model.families.config import Config
from octavo.model.manifest import EncoderTask, Scoring
from octavo.model.spec import EncoderHead, Linear, Pooling, Stack, Transformer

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


def attach_head(
    encoder: Stack,
    config: Config,
    checkpoint: Checkpoint,
    classifier: tuple[str, Literal["relu", "tanh"], str],
) -> Transformer:
    """`classifier` is the family's head for whole texts: a layer, its activation, and another."""
    width, labels = encoder.embedding.shape[1], _labels(checkpoint)
    match config.architecture.partition("For")[2]:
        case "SequenceClassification":
            first, activation, second = classifier
            task = EncoderTask(
                name="classify",
                size=len(labels),
                labels=labels,
                scoring=_scoring(checkpoint, labels),
            )
            layers = Linear.named(first, width, width), Linear.named(second, len(labels), width)
            head = EncoderHead(task, "first", ((layers[0], activation), (layers[1], "none")))
        case "TokenClassification":
            task = EncoderTask(name="tag", size=len(labels), labels=labels, scoring="softmax")
            head = EncoderHead(
                task, None, ((Linear.named("classifier", len(labels), width), "none"),)
            )
        case "QuestionAnswering":
            task = EncoderTask(name="answer", size=2)
            head = EncoderHead(task, None, ((Linear.named("qa_outputs", 2, width), "none"),))
        case "" | "MaskedLM" | "PreTraining":
            return _embedder(encoder, checkpoint)
        case _:
            raise CheckpointError(
                f"config.json: the architecture {config.architecture} is not supported. These are: "
                "a bare model, ForMaskedLM, ForSequenceClassification, ForTokenClassification and "
                "ForQuestionAnswering."
            )
    return Transformer(head, encoder)


def _labels(checkpoint: Checkpoint) -> tuple[str, ...]:
    names = checkpoint.config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
    try:
        return tuple(str(names[str(number)]) for number in range(len(names)))
    except (KeyError, TypeError) as error:
        raise CheckpointError("config.json: id2label must number its labels from 0") from error


def _scoring(checkpoint: Checkpoint, labels: tuple[str, ...]) -> Scoring:
    problem = checkpoint.config.get("problem_type")
    if problem == "regression":
        return "none"
    return "sigmoid" if len(labels) == 1 or problem == "multi_label_classification" else "softmax"


def _embedder(encoder: Stack, checkpoint: Checkpoint) -> Transformer:
    """Without modules it takes the mean, as sentence-transformers does."""
    head = EncoderHead(EncoderTask(name="embed", size=encoder.embedding.shape[1]), "mean")
    path = checkpoint.folder / "modules.json"
    if not path.is_file():
        return Transformer(head, encoder)
    for module in read_json(path, list):
        kind, folder = str(module.get("type")).rpartition(".")[2], module.get("path")
        settings = checkpoint.json(f"{folder}/config.json") if folder else {}
        if head.normalizes or kind not in ("Transformer", "Pooling", "Dense", "Normalize"):
            raise CheckpointError(f"modules.json: {kind} is not supported in that place")
        if kind == "Pooling":
            head = replace(head, pooling=_pooling(settings, f"{folder}/config.json"))
        elif kind == "Dense":
            head = _add_layer(head, Config(settings, f"{folder}/config.json"), folder)
        head = replace(head, normalizes=kind == "Normalize")
    # Newer versions keep the length with the tokenizer.
    length = checkpoint.json("sentence_bert_config.json").get("max_seq_length")
    length = length or checkpoint.json("tokenizer_config.json").get("model_max_length")
    return Transformer(
        head, replace(encoder, max_length=min(encoder.max_length, int(length or 2**31)))
    )


def _pooling(settings: dict[str, Any], file: str) -> Pooling:
    modes = [
        name.removeprefix("pooling_mode_")
        for name, on in settings.items()
        if name.startswith("pooling_mode_") and on
    ]
    old = "+".join(_OLD_POOLINGS.get(mode, mode) for mode in modes)
    config = Config(settings, file)
    config.expect("include_prompt", True)
    return config.choice("pooling_mode", _POOLINGS, old or "mean")


def _add_layer(head: EncoderHead, config: Config, folder: str) -> EncoderHead:
    config.expect("use_residual", False)
    size = config.size("out_features")
    layer = Linear.named(f"{folder}/linear", size, head.task.size, config.flag("bias", True))
    layers = (*head.layers, (layer, config.choice("activation_function", _ACTIVATIONS)))
    return replace(head, task=EncoderTask(name="embed", size=size), layers=layers)
