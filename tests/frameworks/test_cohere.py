import re
from pathlib import Path

import cohere
import pytest
from cases import DOCUMENTS, QUERY, TOO_LONG


@pytest.fixture(params=[cohere.Client, cohere.ClientV2])
def client(request, url, key):
    return request.param(key, base_url=url)


def test_reranking(client):
    reply = client.rerank(model="rerank", query=QUERY, documents=DOCUMENTS, top_n=2)
    best, second = reply.results
    assert best.index == 1 and best.relevance_score > 0.9 > second.relevance_score
    assert reply.meta.tokens.input_tokens > 0


def test_objects_are_ranked_by_their_fields_and_returned(url, key):
    documents = [{"title": "Notice", "body": each} for each in DOCUMENTS]
    reply = cohere.Client(key, base_url=url).rerank(
        model="rerank",
        query=QUERY,
        documents=documents,
        rank_fields=["title", "body"],
        return_documents=True,
    )
    assert reply.results[0].document.body == DOCUMENTS[1]


def test_a_cut_is_among_its_warnings(url, key):
    reply = cohere.ClientV2(key, base_url=url).rerank(
        model="rerank", query=QUERY, documents=[TOO_LONG], max_tokens_per_doc=100, priority=1
    )
    assert reply.meta.warnings == ["documents[0] was cut to its first 100 tokens"]


def test_an_error_shows_its_cause(client):
    with pytest.raises(cohere.BadRequestError, match="the limit is 512") as caught:
        client.rerank(model="rerank", query=QUERY, documents=["a", TOO_LONG])
    assert caught.value.body["message"].startswith("documents[1]: ")


def test_the_example_in_the_docs_runs(url, key, capsys):
    page = (Path(__file__).parents[2] / "docs" / "rerank.md").read_text("utf-8")
    (code,) = re.findall(r"^```py\n(.*?)^```", page, re.M | re.S)
    exec(code.replace("http://127.0.0.1:8000", url).replace("KEY", key), {})
    assert capsys.readouterr().out.startswith("1\n")
