"""Cohere's rerank routes. Clients mix the fields of its two versions, so both take them all."""

from functools import partial
from typing import Annotated, Any, Literal

from aiohttp import web
from pydantic import BaseModel, Field
from pydantic_core import from_json, to_json

from octavo.server.errors import invalid
from octavo.server.limits import MAX_PROMPTS
from octavo.server.tasks.rerank import RankedDocument, Rerank
from octavo.server.transports.http.bodies import Body
from octavo.server.transports.http.exchange import Exchange, Route
from octavo.server.transports.http.openai_replies import Warned

Document = str | dict[str, Any]
_MAX_RANK_FIELDS = 256


class CohereRerankRequest(Body):
    model: str = Field("", description="A cross-encoder's name. A server of one needs none.")
    query: str = Field(description="What the documents should answer.")
    documents: list[Document] = Field(
        fail_fast=True,
        max_length=MAX_PROMPTS,
        description="Texts, or objects that have `text` or the `rank_fields`.",
    )
    top_n: int | None = Field(None, description="Returns only so many of the best.")
    rank_fields: list[str] | None = Field(
        None,
        fail_fast=True,
        max_length=_MAX_RANK_FIELDS,
        description="The fields of an object that are read, in order, one on each line.",
    )
    return_documents: bool = Field(False, description="Puts its document in each result.")
    max_tokens_per_doc: int | None = Field(
        None, ge=1, description="Reads only so many tokens of a document, and warns of each cut."
    )
    max_chunks_per_doc: int | None = Field(
        None,
        ge=1,
        description="Documents are never split. Unless `truncate` is set, 1 cuts a document that "
        "is too long, and any more refuses it.",
    )
    truncate: bool | None = Field(
        None,
        description="Cuts a query and a document that are too long together, the longer first. "
        "Unless set, the server's --truncate decides.",
    )
    priority: Annotated[int, Field(ge=0)] | str | None = Field(
        None, description="low, normal or high. Cohere's 0 is normal, and any higher number is low."
    )

    def texts(self) -> list[str]:
        fields = [*dict.fromkeys(self.rank_fields or ["text"])]
        return [_text_of(each, fields, number) for number, each in enumerate(self.documents)]

    def cuts(self) -> bool | None:
        """A cut would hide from the model the later chunks that the caller asked it to read."""
        if self.truncate is None and self.max_chunks_per_doc:
            return self.max_chunks_per_doc == 1
        return self.truncate

    def priority_name(self) -> str | None:
        if isinstance(self.priority, int):
            return "low" if self.priority else "normal"
        return self.priority


def _text_of(document: Document, fields: list[str], number: int) -> str:
    if isinstance(document, str):
        return document
    values = [document[name] for name in fields if document.get(name) is not None]
    if not values:
        wanted = "no text" if fields == ["text"] else "none of the rank_fields"
        raise invalid(
            f"documents[{number}]", f"has {wanted}. Name the fields to read in rank_fields."
        )
    return "\n".join(each if isinstance(each, str) else to_json(each).decode() for each in values)


class CohereResult(BaseModel):
    index: int = Field(description="Its place among the request's documents, from 0.")
    relevance_score: float = Field(description="From 0 to 1.")
    document: dict[str, Any] | None = Field(
        None,
        exclude_if=lambda given: given is None,
        description="With `return_documents`, the document as an object, which always has `text`.",
    )


class CohereVersion(BaseModel):
    version: Literal["1", "2"] = Field(description="That of the route.")


class CohereTokens(BaseModel):
    input_tokens: int = Field(description="What the model read: the query with each document.")


class CohereMeta(BaseModel):
    api_version: CohereVersion = Field(description="The version of Cohere's API.")
    tokens: CohereTokens = Field(description="The call's usage.")
    warnings: list[str] = Field(description="The message of each warning.")


class CohereRanking(Warned):
    id: str = Field(description="The call's id, as in `x-request-id` and the log.")
    results: list[CohereResult] = Field(description="Best first.")
    meta: CohereMeta = Field(description="About the call.")


async def _rerank(version: Literal["1", "2"], exchange: Exchange) -> None:
    body: CohereRerankRequest
    body, texts = await exchange.receive(CohereRerankRequest, lambda read: (read, read.texts()))
    service, call = exchange.service, exchange.call
    model = service.route(call, body.model, Rerank, body.priority_name())
    task = Rerank(model, body.query, texts, body.top_n, body.cuts(), body.max_tokens_per_doc)

    def result(ranked: RankedDocument) -> CohereResult:
        given = body.documents[ranked.number]
        # LiteLLM rejects a document that has no text.
        document = {"text": texts[ranked.number]} | (given if isinstance(given, dict) else {})
        return CohereResult(
            index=ranked.number,
            relevance_score=ranked.score,
            document=document if body.return_documents else None,
        )

    def write(ranking: list[RankedDocument]) -> bytes:
        meta = CohereMeta(
            api_version=CohereVersion(version=version),
            tokens=CohereTokens(input_tokens=call.usage.input_tokens),
            warnings=[each.message for each in task.warnings],
        )
        warnings: Any = [each._asdict() for each in task.warnings]
        results = [*map(result, ranking)]
        return to_json(CohereRanking(id=call.id, results=results, meta=meta, warnings=warnings))

    await exchange.send(await service.run(call, task, write))


def with_message(failure: web.StreamResponse) -> web.StreamResponse:
    """Programs that were written for Cohere look for an error's message at the top."""
    if isinstance(failure, web.Response) and isinstance(failure.body, bytes):
        content = from_json(failure.body)
        failure.body = to_json({"message": content["error"]["message"]} | content)
    return failure


_SUMMARY = "Orders documents by how well each answers a query, in Cohere's shape."
ROUTES = [
    Route(
        f"/v{n}/rerank", "Rerank", _SUMMARY, partial(_rerank, n), CohereRanking, CohereRerankRequest
    )
    for n in ("1", "2")
]
