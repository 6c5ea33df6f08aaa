"""The blocking client."""

from collections import abc
from typing import Self, Unpack

import grpc
import numpy as np
from numpy.typing import NDArray

from octavo.client import _requests, _results
from octavo.client._arguments import message_of, one_text, several
from octavo.client._connection import DEFAULT_RETRIES, DEFAULT_SERVER, Tls, open_channel, open_stub
from octavo.client._requests import Format, Messages, Priority, Prompt
from octavo.client._results import (
    Attention,
    Fill,
    Label,
    ModelInfo,
    RankedDocument,
    Result,
    Score,
    Sequence,
    Span,
    Translation,
)
from octavo.client._speech import Audio, SpeechArguments, Transcript, Upload, read_transcript
from octavo.proto.v1 import inference_pb2 as pb
from octavo.proto.v1.options import OptionArguments


class Client:
    """A connection to one server. Threads may share it.

    Every call takes `timeout`, in seconds, and `model`, which a server of one model does not need.
    `priority` is "low", "normal" or "high". A prompt is text, a list of token ids, or `messages=`.
    """

    def __init__(
        self,
        server: str = DEFAULT_SERVER,
        *,
        api_key: str | None = None,
        tls: bool | Tls = False,
        retries: int = DEFAULT_RETRIES,
    ) -> None:
        self._channel: grpc.Channel = open_channel(grpc, server, retries, tls)
        self._stub = open_stub(self._channel, api_key)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def generate(
        self,
        prompt: Prompt | None = None,
        *,
        messages: Messages | None = None,
        model: str | None = None,
        timeout: float | None = None,
        priority: Priority | None = None,
        **options: Unpack[OptionArguments],
    ) -> Result:
        written = _requests.one_prompt(prompt, messages, "generate_batch")
        request = _requests.generation([written], options, model=model, priority=priority)
        return _results.read_results(self._stub.Generate(request, timeout=timeout))[0]

    def generate_batch(
        self,
        prompts: abc.Sequence[Prompt],
        *,
        model: str | None = None,
        timeout: float | None = None,
        priority: Priority | None = None,
        **options: Unpack[OptionArguments],
    ) -> list[Result]:
        """A result for each prompt, from one call."""
        written = _requests.write_prompts(prompts)
        request = _requests.generation(written, options, model=model, priority=priority)
        return _results.read_results(self._stub.Generate(request, timeout=timeout))

    def stream(
        self,
        prompt: Prompt | None = None,
        *,
        messages: Messages | None = None,
        model: str | None = None,
        timeout: float | None = None,
        priority: Priority | None = None,
        **options: Unpack[OptionArguments],
    ) -> abc.Generator[Sequence, None, None]:
        """Chunks as they are made. Closing the generator stops the server's work."""
        written = _requests.one_prompt(prompt, messages)
        request = _requests.stream([written], options, model=model, priority=priority)
        call = self._stub.GenerateStream(request, timeout=timeout)
        try:
            for response in call:
                yield _results.read_sequence(response.chunk, response.warnings)
        finally:
            call.cancel()

    def translate(
        self,
        text: str,
        *,
        target: str | None = None,
        source: str | None = None,
        format: Format | None = None,
        unwrap: bool = False,
        glossary: abc.Mapping[str, str] | None = None,
        part: tuple[int, int] | None = None,
        align: bool = False,
        model: str | None = None,
        timeout: float | None = None,
        priority: Priority | None = None,
        **options: Unpack[OptionArguments],
    ) -> Translation:
        """A whole document, with its layout kept. The options apply to each sentence.

        With `part`, only the paragraphs that start between those offsets of the text.
        """
        request = _requests.translation(
            options,
            part,
            text=text,
            source=source,
            target=target,
            format=format,
            unwrap=unwrap,
            glossary=glossary,
            align=align,
            model=model,
            priority=priority,
        )
        return _results.read_translation(self._stub.Translate(request, timeout=timeout))

    def transcribe(
        self,
        audio: Audio,
        *,
        model: str | None = None,
        timeout: float | None = None,
        priority: Priority | None = None,
        **options: Unpack[SpeechArguments],
    ) -> Transcript:
        """What a recording says. `audio` is a path, a file's bytes, or an open file."""
        upload = Upload(audio, options, model=model, priority=priority)
        (transcript,) = self._transcripts(upload, timeout)
        return transcript

    def transcribe_stream(
        self,
        audio: Audio,
        *,
        model: str | None = None,
        timeout: float | None = None,
        priority: Priority | None = None,
        **options: Unpack[SpeechArguments],
    ) -> abc.Generator[Transcript, None, None]:
        """What each window adds, when it is ready. Closing the generator stops the work."""
        upload = Upload(audio, options, model=model, priority=priority, stream=True)
        yield from self._transcripts(upload, timeout)

    def _transcripts(self, upload: Upload, timeout: float | None) -> abc.Iterator[Transcript]:
        call = self._stub.Transcribe(upload, timeout=timeout)
        try:
            with upload.sending():
                yield from map(read_transcript, call)
        finally:
            call.cancel()

    def score(
        self,
        prompt: Prompt | None = None,
        *,
        messages: Messages | None = None,
        target: str | None = None,
        model: str | None = None,
        timeout: float | None = None,
        priority: Priority | None = None,
    ) -> Score:
        """How likely the target is after the prompt. With no target, how likely the prompt is."""
        written = _requests.one_prompt(prompt, messages, "score_batch")
        request = _requests.score(written, target, model=model, priority=priority)
        return _results.read_scores(self._stub.Score(request, timeout=timeout))[0]

    def score_batch(
        self,
        prompts: abc.Sequence[Prompt],
        *,
        targets: abc.Sequence[str] | None = None,
        model: str | None = None,
        timeout: float | None = None,
        priority: Priority | None = None,
    ) -> list[Score]:
        """A score for each prompt, or for the target that goes with it, from one call."""
        request = _requests.scoring(prompts, targets, model=model, priority=priority)
        return _results.read_scores(self._stub.Score(request, timeout=timeout))

    def attention(
        self,
        prompt: Prompt | None = None,
        *,
        messages: Messages | None = None,
        target: str | None = None,
        kinds: abc.Sequence[str] = (),
        layers: abc.Sequence[int] = (),
        heads: abc.Sequence[int] = (),
        model: str | None = None,
        timeout: float | None = None,
        priority: Priority | None = None,
    ) -> Attention:
        """A map for each kind, layer and head that is chosen. No choice means all."""
        request = message_of(
            pb.AttentionRequest,
            prompt=_requests.one_prompt(prompt, messages),
            target=target,
            kinds=kinds,
            layers=layers,
            heads=heads,
            model=model,
            priority=priority,
        )
        return _results.read_attention(self._stub.Attention(request, timeout=timeout))

    def embed(
        self,
        texts: abc.Sequence[str],
        *,
        truncate: bool | None = None,
        prompt_name: str | None = None,
        dimensions: int | None = None,
        model: str | None = None,
        timeout: float | None = None,
        priority: Priority | None = None,
    ) -> NDArray[np.float32]:
        """A row for each text. `dimensions` keeps so many of its first numbers."""
        request = message_of(
            pb.EmbedRequest,
            model=model,
            texts=several("texts", texts),
            truncate=truncate,
            prompt_name=prompt_name,
            dimensions=dimensions,
            priority=priority,
        )
        response = self._stub.Embed(request, timeout=timeout)
        return _results.read_embeddings(response, truncate)

    def classify(
        self,
        inputs: abc.Sequence[str | tuple[str, str]],
        *,
        truncate: bool | None = None,
        labels: abc.Sequence[str] | None = None,
        hypothesis_template: str | None = None,
        multi_label: bool = False,
        model: str | None = None,
        timeout: float | None = None,
        priority: Priority | None = None,
    ) -> list[list[Label]]:
        """Every label, best first, for each text or pair of texts.

        An entailment model takes any `labels`, and scores those in place of its own.
        """
        request = _requests.classification(
            inputs,
            labels,
            truncate=truncate,
            hypothesis_template=hypothesis_template,
            multi_label=multi_label,
            model=model,
            priority=priority,
        )
        response = self._stub.Classify(request, timeout=timeout)
        return _results.read_labels(response, truncate)

    def rerank(
        self,
        query: str,
        documents: abc.Sequence[str],
        *,
        top_n: int | None = None,
        truncate: bool | None = None,
        model: str | None = None,
        timeout: float | None = None,
        priority: Priority | None = None,
    ) -> list[RankedDocument]:
        """The documents that best answer the query, best first: all of them, or `top_n`."""
        request = message_of(
            pb.RerankRequest,
            model=model,
            query=one_text("query", query),
            documents=several("documents", documents),
            top_n=top_n,
            truncate=truncate,
            priority=priority,
        )
        response = self._stub.Rerank(request, timeout=timeout)
        return _results.read_ranking(response, truncate)

    def tag(
        self,
        texts: abc.Sequence[str],
        *,
        truncate: bool | None = None,
        model: str | None = None,
        timeout: float | None = None,
        priority: Priority | None = None,
    ) -> list[list[Span]]:
        """The entities of each text, in order."""
        request = message_of(
            pb.TagRequest,
            model=model,
            texts=several("texts", texts),
            truncate=truncate,
            priority=priority,
        )
        response = self._stub.Tag(request, timeout=timeout)
        return _results.read_spans(response, truncate)

    def answer(
        self,
        question: str,
        *,
        context: str,
        model: str | None = None,
        timeout: float | None = None,
        priority: Priority | None = None,
    ) -> Span:
        """The part of the context that best answers the question."""
        request = message_of(
            pb.AnswerRequest,
            model=model,
            question=one_text("question", question),
            context=one_text("context", context),
            priority=priority,
        )
        response = self._stub.Answer(request, timeout=timeout)
        return _results.read_answer(response)

    def fill_mask(
        self,
        text: str,
        *,
        top_k: int | None = None,
        model: str | None = None,
        timeout: float | None = None,
        priority: Priority | None = None,
    ) -> list[Fill]:
        """The likeliest tokens for the text's one [MASK], best first: five, or `top_k`."""
        request = message_of(
            pb.FillMaskRequest,
            model=model,
            text=one_text("text", text),
            top_k=top_k,
            priority=priority,
        )
        return _results.read_fills(self._stub.FillMask(request, timeout=timeout))

    def tokenize(
        self,
        prompt: Prompt | None = None,
        *,
        messages: Messages | None = None,
        model: str | None = None,
        timeout: float | None = None,
        priority: Priority | None = None,
    ) -> list[int]:
        """The token ids that the model would be fed."""
        written = _requests.one_prompt(prompt, messages)
        request = message_of(pb.TokenizeRequest, prompts=[written], model=model, priority=priority)
        return _results.read_token_ids(self._stub.Tokenize(request, timeout=timeout))

    def list_models(self, *, timeout: float | None = None) -> list[ModelInfo]:
        return _results.read_models(self._stub.ListModels(pb.ListModelsRequest(), timeout=timeout))
