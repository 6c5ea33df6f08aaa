"""Protobuf messages to the service's records, and back."""

from collections.abc import Sequence
from typing import Any

from octavo.engine.jobs import Logprobs
from octavo.proto.v1 import inference_pb2 as pb
from octavo.proto.v1.options import Options
from octavo.server.errors import invalid
from octavo.server.models.served_model import ServedModel
from octavo.server.tasks.attention import MapChoice, Maps
from octavo.server.tasks.classify import ZeroShot
from octavo.server.tasks.encoder_task import Span
from octavo.server.tasks.fill_mask import Fill
from octavo.server.tasks.generate import Piece
from octavo.server.tasks.options import INHERITED, default_max_tokens, input_room
from octavo.server.tasks.rerank import RankedDocument
from octavo.server.tasks.score import TextScore
from octavo.server.tasks.transcribe import Listening, Transcript
from octavo.server.tasks.translate import Asked, Translated
from octavo.server.text.chat import Conversation
from octavo.server.text.prompts import Prompt
from octavo.server.transports.converted import Converted
from octavo.server.warnings import CallWarning

_FINISH_REASONS = {
    None: pb.FINISH_REASON_UNSPECIFIED,
    "stop": pb.FINISH_REASON_STOP,
    "length": pb.FINISH_REASON_LENGTH,
}


def read_generation(
    request: pb.GenerateRequest | pb.GenerateStreamRequest,
) -> tuple[Sequence[Prompt], Options]:
    return read_prompts(request.prompts), _read_options(request.options)


def read_translation(request: pb.TranslateRequest) -> tuple[str, Asked, Options]:
    asked = Asked(*(getattr(request, name) for name in Asked._fields))
    asked = asked if request.HasField("end") else asked._replace(end=None)
    return request.text, asked, _read_options(request.options)


def read_scoring(request: pb.ScoreRequest) -> tuple[Sequence[Prompt], Sequence[str | None]]:
    def read(number: int, one: pb.ScoreInput) -> Prompt:
        return _read_prompt(f"inputs[{number}].prompt", one.prompt)

    targets = Converted(request.inputs, lambda _, one: _given(one, "target"))
    return Converted(request.inputs, read), targets


def read_attention(request: pb.AttentionRequest) -> tuple[Prompt, str | None, MapChoice]:
    choice = MapChoice(request.kinds, request.layers, request.heads)
    return _read_prompt("prompt", request.prompt), _given(request, "target"), choice


def read_texts(request: pb.TagRequest) -> tuple[Sequence[str], bool | None]:
    return request.texts, _given(request, "truncate")


def read_embedding(
    request: pb.EmbedRequest,
) -> tuple[Sequence[str], bool | None, str | None, int | None]:
    options = _given(request, "prompt_name"), _given(request, "dimensions")
    return request.texts, _given(request, "truncate"), *options


def read_classification(
    request: pb.ClassifyRequest,
) -> tuple[Sequence[str | tuple[str, str]], bool | None, ZeroShot]:
    def read(_: int, one: pb.ClassifyInput) -> str | tuple[str, str]:
        return (one.text, one.text_pair) if one.HasField("text_pair") else one.text

    asked = ZeroShot(request.labels, _given(request, "hypothesis_template"), request.multi_label)
    return Converted(request.inputs, read), _given(request, "truncate"), asked


def read_reranking(request: pb.RerankRequest) -> tuple[str, Sequence[str], int | None, bool | None]:
    return request.query, request.documents, _given(request, "top_n"), _given(request, "truncate")


def read_masked(request: pb.FillMaskRequest) -> tuple[str, int | None]:
    return request.text, _given(request, "top_k")


def _given(request: Any, field: str) -> Any:
    return getattr(request, field) if request.HasField(field) else None


def read_prompts(prompts: Sequence[pb.Prompt]) -> Sequence[Prompt]:
    return Converted(prompts, lambda number, prompt: _read_prompt(f"prompts[{number}]", prompt))


def _read_prompt(field: str, prompt: pb.Prompt) -> Prompt:
    match prompt.WhichOneof("content"):
        case "text":
            return prompt.text
        case "token_ids":
            return prompt.token_ids.ids
        case "conversation":
            messages = prompt.conversation.messages
            return Conversation(Converted(messages, _read_message))
    raise invalid(field, "needs text, token_ids or a conversation")


def _read_message(_: int, message: pb.Message) -> dict[str, str]:
    return {"role": message.role, "content": message.content}


def _read_options(options: pb.GenerationOptions) -> Options:
    given: dict[str, Any] = {field.name: value for field, value in options.ListFields()}
    return Options(**given)


def write_sequences(pieces: list[Piece]) -> pb.GenerateResponse:
    reply = pb.GenerateResponse()
    for piece in pieces:
        _write_sequence(reply.sequences.add(), piece)
    return reply


def write_chunk(piece: Piece) -> pb.GenerateStreamResponse:
    reply = pb.GenerateStreamResponse()
    _write_sequence(reply.chunk, piece)
    if piece.warnings:
        reply.warnings.extend(write_warnings(piece.warnings))
    return reply


def write_warnings(warnings: Sequence[CallWarning]) -> list[pb.Warning]:
    return [pb.Warning(**each._asdict()) for each in warnings]


def _write_sequence(sequence: pb.Sequence, piece: Piece) -> None:
    """In place, which takes a third of the time that making one and copying it does."""
    sequence.index, sequence.prompt_index = piece.index, piece.prompt_index
    sequence.text, sequence.finish_reason = piece.text, _FINISH_REASONS[piece.finish_reason]
    sequence.token_ids.extend(piece.token_ids)
    sequence.prompt_tokens, sequence.cached_tokens = piece.prompt_tokens, piece.cached_tokens
    sequence.generated_tokens = piece.generated_tokens
    if piece.score is not None:
        sequence.score = piece.score
    if piece.logprobs:
        sequence.logprobs.extend(map(_write_logprobs, piece.logprobs))
    if piece.prompt_token_ids:
        sequence.prompt_token_ids.extend(piece.prompt_token_ids)
        sequence.prompt_logprobs.extend(map(_write_logprobs, piece.prompt_logprobs))


def _write_logprobs(entry: Logprobs) -> pb.TokenLogprobs:
    top = [pb.Candidate(token_id=token, logprob=logprob) for token, logprob in entry.top]
    return pb.TokenLogprobs(logprob=entry.chosen, top=top)


def write_scores(scores: list[TextScore]) -> pb.ScoreResponse:
    return pb.ScoreResponse(scores=[each._asdict() for each in scores])


def write_translation(translated: Translated) -> pb.TranslateResponse:
    reply = pb.TranslateResponse(
        text=translated.text,
        source=translated.source,
        target=translated.target,
        format=translated.format,
    )
    for sentence in translated.sentences:
        converted = {
            "finish_reason": _FINISH_REASONS[sentence.finish_reason],
            "alignments": [each._asdict() for each in sentence.alignments],
        }
        reply.sentences.add(**sentence._asdict() | converted)
    return reply


def write_maps(maps: Maps) -> pb.AttentionResponse:
    reply = pb.AttentionResponse(
        encoder_tokens=[token._asdict() for token in maps.encoder_tokens],
        decoder_tokens=[token._asdict() for token in maps.decoder_tokens],
    )
    for kind, layer, head, weights in maps.maps:
        rows, columns = weights.shape
        written = reply.maps.add(kind=kind, layer=layer, head=head, rows=rows, columns=columns)
        written.weights.extend(weights.ravel().tolist())
    return reply


def write_embeddings(vectors: list[list[float]]) -> pb.EmbedResponse:
    return pb.EmbedResponse(embeddings=[pb.Embedding(values=vector) for vector in vectors])


def write_classifications(results: list[list[tuple[str, float]]]) -> pb.ClassifyResponse:
    each = ([pb.Label(label=label, score=score) for label, score in row] for row in results)
    return pb.ClassifyResponse(classifications=[pb.Classification(labels=row) for row in each])


def write_ranking(ranked: list[RankedDocument]) -> pb.RerankResponse:
    return pb.RerankResponse(results=[{"index": index, "score": score} for index, score in ranked])


def write_taggings(results: list[list[Span]]) -> pb.TagResponse:
    each = ([pb.Span(**span._asdict()) for span in spans] for spans in results)
    return pb.TagResponse(taggings=[pb.Tagging(spans=spans) for spans in each])


def read_listening(request: pb.TranscribeRequest) -> Listening:
    given = {field.name for field, _ in request.ListFields()}
    return Listening(**{name: getattr(request, name) for name in given & {*Listening._fields}})


def read_whole_recording(request: pb.TranscribeRequest) -> tuple[bytes, Listening]:
    """For a transport that has one request and one reply."""
    if request.stream:
        raise invalid("stream", "is not supported here. /v1/audio/transcriptions streams.")
    return request.audio, read_listening(request)


def write_transcript(transcript: Transcript) -> pb.TranscribeResponse:
    return pb.TranscribeResponse(
        text=transcript.text,
        language=transcript.language,
        segments=[each._asdict() for each in transcript.segments],
        duration=transcript.duration,
        position=transcript.position,
    )


def write_answer(span: Span) -> pb.AnswerResponse:
    return pb.AnswerResponse(answer=pb.Span(**span._asdict()))


def write_fills(fills: list[Fill]) -> pb.FillMaskResponse:
    return pb.FillMaskResponse(fills=[each._asdict() for each in fills])


def write_token_ids(encoded: list[list[int]]) -> pb.TokenizeResponse:
    return pb.TokenizeResponse(token_ids=[pb.TokenIds(ids=ids) for ids in encoded])


def write_model(model: ServedModel) -> pb.Model:
    manifest, generation = model.manifest, model.manifest.generation
    task = manifest.task
    defaults: dict[str, Any] = generation.model_dump(include=INHERITED) | {
        "max_tokens": min(default_max_tokens(generation, 1), manifest.context_length - 1),
        "early_stopping": generation.early_stopping is True,
    }
    return pb.Model(
        name=model.name,
        digest=manifest.digest,
        family=manifest.family,
        kind=manifest.kind,
        device=manifest.device,
        precision=manifest.precision,
        tasks=model.tasks,
        max_input_tokens=input_room(Options(), manifest),
        context_length=manifest.context_length,
        vocabulary_size=manifest.vocabulary_size,
        labels=task.labels if task else (),
        embedding_size=task.size if task and task.name == "embed" else 0,
        languages=[{"source": each.source, "target": each.target} for each in manifest.languages],
        any_pair_of=sorted(manifest.any_pair.tokens) if manifest.any_pair else (),
        prompt_names=[*task.prompts] if task else (),
        spoken_languages=manifest.speech.spoken if manifest.speech else (),
        defaults=None if task else pb.GenerationOptions(**defaults),
    )
