import re

import numpy as np
import pytest

from support.servers import Server, wait_until

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "When does the ferry leave?"
TEXTS = ["The museum opens at ten.", "The ferry leaves at noon.", "", "Boats run daily 🙂."]
LONG = "word " * 2000
both_versions = pytest.mark.parametrize("version", ["1", "2"])


def rerank(server, version="2", model="roberta", **body):
    return server.ask(f"/v{version}/rerank", {"model": model, "query": QUERY} | body)


def ranking(server, **body):
    status, reply = rerank(server, **body)
    assert status == 200, reply
    return [(each["index"], each["relevance_score"]) for each in reply["results"]]


@pytest.mark.slow
def test_the_rpc_and_both_routes_score_as_sentence_transformers_does(bundle, checkpoint):
    from sentence_transformers import CrossEncoder

    documents = [*TEXTS, "Ferries leave hourly. " * 200]
    oracle = CrossEncoder(str(checkpoint(RERANKER)), device="cpu")
    logits = oracle.predict([(QUERY, each) for each in documents], activation_fn=lambda x: x)
    order = np.argsort(-logits)
    with Server(f"real={bundle(RERANKER)}", "--http-api") as server, server.client() as client:
        over_grpc = [(r.index, r.score) for r in client.rerank(QUERY, documents, truncate=True)]
        over_http = [
            ranking(server, version=version, model="real", documents=documents, truncate=True)
            for version in "12"
        ]
    for found in (over_grpc, *over_http):
        indices, scores = zip(*found, strict=True)
        assert list(indices) == order.tolist()
        np.testing.assert_allclose(scores, 1 / (1 + np.exp(-logits[order])), rtol=1e-3)


@both_versions
def test_a_reply_has_cohere_s_shape_and_grpc_s_scores(server, client, version):
    best = client.rerank(QUERY, TEXTS, model="roberta")[:2]
    body = {"model": "roberta", "query": QUERY, "documents": TEXTS, "top_n": 2}
    _, plain = server.ask("/api/rerank", body)
    assert server.ask(f"/v{version}/rerank", body, **{"x-request-id": "mine"})[1] == {
        "id": "mine",
        "results": [{"index": each.index, "relevance_score": each.score} for each in best],
        "meta": {
            "api_version": {"version": version},
            "tokens": {"input_tokens": plain["input_tokens"]},
            "warnings": [],
        },
    }


@both_versions
def test_documents_come_back_as_objects_with_their_other_fields(server, version):
    documents = [TEXTS[0], {"text": TEXTS[1], "page": 7, "tags": [None]}]
    _, reply = rerank(server, version, documents=documents, return_documents=True, top_n=9)
    returned = {each["index"]: each["document"] for each in reply["results"]}
    assert returned == {0: {"text": TEXTS[0]}, 1: documents[1]}
    assert ranking(server, documents=documents) == ranking(server, documents=TEXTS[:2])


def test_rank_fields_are_read_in_their_order(server):
    documents = [{"body": "At noon.", "title": "Ferry", "id": "x"}, {"year": 1999, "title": None}]
    body = {"documents": documents, "rank_fields": ["title", "body", "year"]}
    texts = ["Ferry\nAt noon.", "1999"]
    assert ranking(server, **body) == ranking(server, documents=texts)
    for each in rerank(server, return_documents=True, **body)[1]["results"]:
        assert each["document"] == documents[each["index"]] | {"text": texts[each["index"]]}


def test_max_tokens_per_doc_cuts_and_says_where(server):
    """This model takes a token for each byte, so the cut falls within the é."""
    body = {"documents": ["abc", "abcdé and more", LONG], "max_tokens_per_doc": 5}
    assert ranking(server, **body) == ranking(server, documents=["abc", "abcd", "word "])
    _, reply = rerank(server, **body)
    cuts = [(w["kind"], w["input_index"], w["start"], w["end"]) for w in reply["warnings"]]
    assert cuts == [("cut_input", 1, 4, 14), ("cut_input", 2, 5, len(LONG))]
    assert reply["meta"]["warnings"][0] == "documents[1] was cut to its first 5 tokens"


@pytest.mark.parametrize(
    "more",
    [{"max_tokens_per_doc": 4096}, {"max_chunks_per_doc": 10}, {"priority": 0}, {"top_n": None}],
)
def test_what_changes_no_score_is_accepted(server, more):
    assert ranking(server, documents=TEXTS, **more) == ranking(server, documents=TEXTS)


def test_one_chunk_is_as_much_of_a_document_as_fits(server):
    cut = ranking(server, documents=[LONG], truncate=True)
    assert ranking(server, documents=[LONG], max_chunks_per_doc=1) == cut


@pytest.mark.parametrize(("given", "ours"), [(0, ""), (7, "low"), ("high", "high")])
def test_a_priority_is_cohere_s_number_or_our_name(server, given, ours):
    _, reply = rerank(server, documents=TEXTS, priority=given)
    line = wait_until(lambda: re.search(f"id={reply['id']}.*", server.log))[0]
    assert "".join(re.findall(r"priority=(\w+)", line)) == ours


@pytest.mark.parametrize(
    ("body", "status", "start"),
    [
        ({"documents": []}, 400, "documents: must have from 1"),
        ({"documents": ["a"] * 1025}, 400, "documents: "),
        ({"documents": ["a", 1]}, 400, "documents[1]: "),
        ({"documents": ["a", {"body": "b"}]}, 400, "documents[1]: has no text"),
        ({"documents": [{"text": "a"}], "rank_fields": ["b"]}, 400, "documents[0]: has none of"),
        ({"documents": ["a", LONG]}, 400, "documents[1]: has more than"),
        ({"documents": [LONG], "max_tokens_per_doc": 4096}, 400, "documents[0]: has more than"),
        ({"documents": [LONG], "max_chunks_per_doc": 2}, 400, "documents[0]: has more than"),
        ({"query": " "}, 400, "query: is empty"),
        ({"top_n": 0}, 400, "top_n: must be at least 1"),
        ({"max_tokens_per_doc": 0}, 400, "max_tokens_per_doc: "),
        ({"priority": -1}, 400, "priority: "),
        ({"priority": "urgent"}, 400, "priority: must be low"),
        ({"model": "embed"}, 400, "model: embed has no task 'rerank'"),
        ({"model": "rerank-v3.5"}, 404, "model: "),
    ],
)
def test_a_refusal_has_its_message_where_cohere_has_it(server, body, status, start):
    found, reply = rerank(server, **{"documents": ["a"]} | body)
    assert found == status and reply["message"].startswith(start)
    assert reply["error"]["message"] == reply["message"]
