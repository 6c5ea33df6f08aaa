"""Classifying by the caller's labels."""

import pytest
import transformers

from support.servers import refusal

TEXTS = ["It rained.", "The {} team won. " * 30]
LABELS = ["weather", "sport", "a {0} crime"]


@pytest.fixture(scope="module")
def pipeline(checkpoint):
    made = transformers.pipeline("zero-shot-classification", str(checkpoint("bart-nli")))
    made.tokenizer.model_max_length = 200
    return made


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (LABELS, {}),
        (LABELS[:1], {}),
        (LABELS, {"multi_label": True, "hypothesis_template": "It is about {}" + "!" * 120}),
    ],
)
def test_scores_are_those_of_the_pipeline(client, pipeline, labels, options):
    found = client.classify(TEXTS, labels=labels, model="nli", truncate=True, **options)
    for ours, theirs in zip(found, pipeline(TEXTS, labels, **options), strict=True):
        assert [each.label for each in ours] == theirs["labels"]
        assert [each.score for each in ours] == pytest.approx(theirs["scores"], abs=1e-4)


def test_the_json_route_takes_labels(server, client):
    body = {"model": "nli", "inputs": [{"text": TEXTS[0]}], "labels": LABELS, "multi_label": True}
    best = server.ask("/api/classify", body)[1]["classifications"][0]["labels"][0]
    expected = client.classify(TEXTS[:1], labels=LABELS, multi_label=True, model="nli")[0][0]
    assert best == vars(expected)
    assert "labels" in server.ask("/api/classify", body | {"labels": []})[1]["error"]["message"]


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (TEXTS, {}, "inputs[1]: has "),
        (["a"], {"model": "bert"}, "labels: need a model that has a label for entailment"),
        ([("a", "b")], {}, "inputs[0]: must be one text"),
        (["a"], {"labels": ["x", "x"]}, "labels: must all differ"),
        (["a"], {"labels": ["x" * 300]}, "labels[0]: has "),
        (["a"], {"hypothesis_template": "{0.__class__}"}, "hypothesis_template: must have one {}"),
        (["a"], {"labels": None, "multi_label": True}, "multi_label: applies only with labels"),
        (["a" * 150] * 30, {"labels": [*map(str, range(300))]}, "labels: with the texts, come to"),
    ],
)
def test_a_bad_call_is_refused_by_name(client, inputs, options, message):
    options = {"labels": LABELS, "model": "nli"} | options
    status, _, found = refusal(client.classify, inputs, **options)
    assert status == "INVALID_ARGUMENT" and found.startswith(message)
