"""What a checkpoint was trained to do with its last layer, as its architecture says."""

from dataclasses import dataclass, replace

from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError
from octavo.model.families.config import Config
from octavo.model.families.sentence_modules import as_embedder, has_modules
from octavo.model.manifest import EncoderTask, Pooling, Scoring
from octavo.model.spec import (
    EncoderHead,
    HeadLayer,
    Linear,
    MaskedHead,
    Norm,
    Stack,
    Transformer,
    Weight,
    weights_of,
)


@dataclass(frozen=True)
class HeadLayout:
    """An encoder family's heads: the first layer of each, and the name of its last."""

    for_texts: HeadLayer
    for_masks: HeadLayer
    vocabulary: str
    vocabulary_bias: str | None
    labels: str = "classifier"  # of whole texts
    pooling: Pooling = "first"
    for_tokens: HeadLayer | None = None
    answers: str = "qa_outputs"


def roberta_heads(width: int, epsilon: float) -> HeadLayout:
    norm = Norm.layer("lm_head.layer_norm", width, epsilon)
    return HeadLayout(
        for_texts=HeadLayer(Linear.named("classifier.dense", width, width), "tanh"),
        for_masks=HeadLayer(Linear.named("lm_head.dense", width, width), "gelu", norm),
        vocabulary="lm_head.decoder",
        vocabulary_bias="lm_head.bias",
        labels="classifier.out_proj",
    )


def output_head(
    embedding: Weight,
    config: Config,
    checkpoint: Checkpoint,
    tied: bool,
    name: str = "lm_head.weight",
) -> Linear:
    """`tied` is the family's default. As in transformers, a head that is stored wins."""
    is_own = name in checkpoint or not config.flag("tie_word_embeddings", tied)
    return Linear(Weight(name, embedding.shape) if is_own else embedding)


def attach_head(
    encoder: Stack, config: Config, checkpoint: Checkpoint, layout: HeadLayout
) -> Transformer:
    width = encoder.embedding.shape[1]

    def per_token(task: EncoderTask, name: str) -> EncoderHead:
        last = HeadLayer(Linear.named(name, task.size, width))
        return EncoderHead(task, (layout.for_tokens, last) if layout.for_tokens else (last,))

    match config.architecture.partition("For")[2]:
        case "SequenceClassification":
            head = classifier(config, checkpoint, layout.pooling, layout.for_texts, layout.labels)
        case "TokenClassification":
            labels = _labels(config, checkpoint)
            task = EncoderTask(name="tag", size=len(labels), labels=labels, scoring="softmax")
            head = per_token(task, "classifier")
        case "QuestionAnswering":
            head = per_token(EncoderTask(name="answer", size=2), layout.answers)
        case "" | "MaskedLM" | "PreTraining":
            embedder = as_embedder(encoder, checkpoint)
            assert isinstance(embedder.head, EncoderHead)
            masked = _masked_head(encoder.embedding, config, checkpoint, layout)
            return replace(embedder, head=replace(embedder.head, masked=masked))
        case _:
            raise CheckpointError(
                f"config.json: the architecture {config.architecture} is not supported. These are: "
                "a bare model, ForMaskedLM, ForSequenceClassification, ForTokenClassification and "
                "ForQuestionAnswering."
            )
    return Transformer(head, encoder)


def classifier(
    config: Config, checkpoint: Checkpoint, pooling: Pooling, first: HeadLayer, last: str
) -> EncoderHead:
    labels, problem = _labels(config, checkpoint), config.text("problem_type", "")
    scoring: Scoring = "none" if problem == "regression" else "softmax"
    if problem == "multi_label_classification" or (len(labels) == 1 and scoring == "softmax"):
        scoring = "sigmoid"
    task = EncoderTask(
        name="classify", size=len(labels), labels=labels, scoring=scoring, pooling=pooling
    )
    output = Linear.named(last, len(labels), first.linear.weight.shape[0])
    return EncoderHead(task, (first, HeadLayer(output)))


def _labels(config: Config, checkpoint: Checkpoint) -> tuple[str, ...]:
    if not (names := checkpoint.config.get("id2label")):
        return tuple(f"LABEL_{number}" for number in range(config.size("num_labels", 2)))
    try:
        return tuple(str(names[str(number)]) for number in range(len(names)))
    except (KeyError, TypeError) as error:
        raise CheckpointError("config.json: id2label must number its labels from 0") from error


def _masked_head(
    embedding: Weight, config: Config, checkpoint: Checkpoint, layout: HeadLayout
) -> MaskedHead | None:
    """Many embedders name a masked architecture, and have lost its head or trained past it."""
    output = output_head(embedding, config, checkpoint, True, f"{layout.vocabulary}.weight")
    if layout.vocabulary_bias:
        name = checkpoint.first(f"{layout.vocabulary}.bias", layout.vocabulary_bias)
        output = replace(output, bias=Weight(name, embedding.shape[:1]))
    head = MaskedHead(layout.for_masks, output)
    return None if has_modules(checkpoint) or checkpoint.faults(weights_of(head)) else head
