"""Each encoder family, and each task through a real server."""

import unicodedata
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer

from octavo.export.verify.distances import measure_distance
from octavo.server.tasks.tag import group_entities
from octavo.server.text.words import Word, words_of
from support.checkpoints import ENCODERS, MINILM, SENTENCE_MODELS, T5_SMALL
from support.models import LocalEncoder
from support.oracle import oracle
from support.servers import refusal

TEXTS = ["hi", "", "The ferry left early because a storm was coming in.", "é 🦒 " * 9]
PAIR = ("Did it leave?", "It left early.")


@pytest.mark.parametrize("name", ENCODERS)
@pytest.mark.parametrize(
    ("precision", "kernels", "error"),
    [("fp32", "auto", 1e-4), ("fp32", "off", 1e-4), ("int8", "auto", 0.25)],
)
def test_every_family_gives_the_rows_of_transformers(
    checkpoint, bundle, name, precision, kernels, error
):
    model = LocalEncoder(bundle(name, precision), kernels)
    inputs = model.inputs([*TEXTS, PAIR, "x" * 300])
    for given, rows in zip(inputs, model.encode(inputs), strict=True):
        np.testing.assert_allclose(
            rows, oracle(checkpoint(name)).encode(given.ids, given.types), atol=error
        )


# ModernBERT's random weights are at the gate's edge in four bits, and past it on these texts.
@pytest.mark.slow
@pytest.mark.parametrize("name", ["bert", "bert-tag", "mpnet", "bart-nli"])
def test_int4_stays_within_its_gate_on_texts_that_export_never_saw(checkpoint, bundle, name):
    model = LocalEncoder(bundle(name, "int4"))
    inputs = model.inputs([*TEXTS, PAIR, "x" * 300])
    expected = [oracle(checkpoint(name)).encode(given.ids, given.types) for given in inputs]
    distance = measure_distance(model.manifest, zip(expected, model.encode(inputs), strict=True))
    assert distance.is_close and distance.value > 0


@pytest.mark.parametrize("name", [*SENTENCE_MODELS, MINILM])
def test_embeddings_follow_the_modules_of_sentence_transformers(checkpoint, bundle, name):
    model, texts = LocalEncoder(bundle(name)), [*TEXTS, "word " * 198, "word " * 400]
    expected = SentenceTransformer(str(checkpoint(name)), device="cpu").encode(texts, batch_size=1)
    np.testing.assert_allclose(
        np.concatenate(model.encode(model.inputs(texts))), expected, atol=1e-4
    )


def test_embeddings_are_the_same_alone_and_under_load(checkpoint, client):
    texts = [f"Sentence {'number ' * n}{n}." for n in range(60)]
    alone = np.concatenate([client.embed([text], model="embed") for text in texts])
    with ThreadPoolExecutor(6) as pool:
        crowded = pool.map(
            lambda start: client.embed(texts[start : start + 10], model="embed"), range(0, 60, 10)
        )
    np.testing.assert_array_equal(np.concatenate(list(crowded)), alone)
    assert (alone.dtype, alone.shape) == (np.float32, (60, 384))
    expected = SentenceTransformer(str(checkpoint(MINILM)), device="cpu").encode(texts)
    assert (alone * expected).sum(axis=1).min() > 0.995


@pytest.mark.parametrize("prompt_name", [None, "query"])
def test_a_named_prompt_and_fewer_dimensions(checkpoint, server, client, prompt_name):
    theirs = SentenceTransformer(str(checkpoint("sentence-qwen3")), device="cpu")
    expected = theirs.encode(TEXTS, prompt_name=prompt_name, truncate_dim=8, batch_size=1)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    options = {"model": "prompted", "prompt_name": prompt_name, "dimensions": 8}
    np.testing.assert_allclose(ours := client.embed(TEXTS, **options), expected, atol=1e-4)
    plain = server.ask("/api/embed", options | {"texts": TEXTS})[1]["embeddings"]
    openai = server.ask("/v1/embeddings", options | {"input": TEXTS})[1]["data"]
    assert [x["values"] for x in plain] == [x["embedding"] for x in openai] == ours.tolist()


def test_a_vector_that_has_no_unit_length_is_only_cut(client):
    whole, cut = (client.embed(TEXTS, model="masked", dimensions=size) for size in (None, 5))
    np.testing.assert_array_equal(cut, whole[:, :5])
    assert "from 1 to 48" in refusal(client.embed, TEXTS, model="masked", dimensions=49)[2]
    assert (
        "passage, query." in refusal(client.embed, TEXTS, model="prompted", prompt_name="Query")[2]
    )


def test_the_pooling_is_logged(server):
    assert "Loaded prompted: fp32 on cpu, with last pooling" in server.log


def test_encoder_calls_share_steps_and_metrics(server, client):
    names = (
        "input_tokens_total",
        "step_tokens_count",
        "queue_duration_seconds_count",
        "requests_total",
    )
    before = [server.metric(name, model="bert") for name in names]
    client.classify(["abc"] * 50, model="bert")
    assert [
        server.metric(name, model="bert") - count for name, count in zip(names, before, strict=True)
    ] == [250, 1, 50, 1]


@pytest.mark.parametrize("name", ["bert", "roberta"])
def test_labels_come_best_first_for_texts_and_pairs(checkpoint, client, name):
    reference = oracle(checkpoint(name))
    inputs = [TEXTS[2], PAIR, ("a" * 30, "b" * 400), ("a" * 300, "b" * 400)]
    limit = next(model.max_input_tokens for model in client.list_models() if model.name == name)
    for given, labels in zip(
        inputs, client.classify(inputs, model=name, truncate=True), strict=True
    ):
        texts = [given] if isinstance(given, str) else given
        encoded = reference.tokenizer(
            *texts, truncation=True, max_length=limit, return_token_type_ids=True
        )
        logits = reference.encode(encoded.input_ids, encoded.token_type_ids)[0]
        scores = np.exp(logits) / (np.exp(logits).sum() + (len(logits) == 1))
        best = np.argsort(-scores)
        assert [label.label for label in labels] == [
            reference.model.config.id2label[i] for i in best
        ]
        assert [label.score for label in labels] == pytest.approx(scores[best], abs=1e-4)


def test_the_longest_text_works_and_one_more_token_names_the_limit(client):
    assert client.classify(["x" * 194], model="roberta")
    status, reason, message = refusal(client.classify, ["ok", "x" * 195], model="roberta")
    assert (status, reason) == ("INVALID_ARGUMENT", "INPUT_TOO_LONG")
    assert message.startswith("inputs[1]: has 197 tokens, and the limit is 196")
    assert client.classify(["x" * 195], model="roberta", truncate=True) == client.classify(
        ["x" * 194], model="roberta"
    )


def test_bad_calls_are_refused_by_name(client):
    assert refusal(client.embed, [], model="embed")[2].startswith("texts: must have")
    assert refusal(client.embed, ["ok"], model="t5")[1] == "UNSUPPORTED_TASK"
    assert refusal(client.answer, "", context="ok", model="bert-answer")[2] == "question: is empty"
    assert (
        refusal(client.answer, "Who?", context=" ", model="bert-answer")[2] == "context: is empty"
    )
    assert refusal(client.answer, "Who?", context="x" * 70_000, model="bert-answer")[2].startswith(
        "context: has"
    )
    with pytest.raises(TypeError, match="not one text"):
        client.embed("ok", model="embed")


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_spans_are_whole_words_of_the_callers_text(client, form):
    text = unicodedata.normalize(form, "🙂 Flights from 東京 to Orléans, and a café")
    spans, nothing = client.tag([text, ""], model="bert-tag")
    assert spans and not nothing
    for span in spans:
        assert text[span.start : span.end] == span.text == span.text.strip()
        assert not unicodedata.combining((text + " ")[span.end])


@pytest.mark.parametrize("name", [MINILM, T5_SMALL])
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_words_are_found_with_either_kind_of_tokenizer(checkpoint, name, form):
    expected = [
        unicodedata.normalize(form, word) for word in ("Flights", "to", "Orléans", ",", "a", "café")
    ]
    text = "{} {} {}{}  {} {}".format(*expected)
    encoding = oracle(checkpoint(name)).tokenizer.backend_tokenizer.encode(
        text, add_special_tokens=False
    )
    assert [text[word.start : word.end] for word in words_of(text, encoding)] == expected


@pytest.mark.parametrize("name", [MINILM, T5_SMALL, "bert-tag"])
@pytest.mark.parametrize("invisible", "\u00ad\u200d\u2060")
def test_an_invisible_character_does_not_end_a_word(checkpoint, name, invisible):
    expected = ["Mrs", invisible.join(["Ade", "ye", "mi"]), "came"]
    tokenizer, text = oracle(checkpoint(name)).tokenizer.backend_tokenizer, " ".join(expected)
    words = words_of(text, tokenizer.encode(text, add_special_tokens=False))
    assert [text[word.start : word.end] for word in words] == expected


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("B-PER I-PER O B-LOC", [("PER", "a b"), ("LOC", "d")]),
        ("B-PER B-PER I-LOC I-LOC", [("PER", "a"), ("PER", "b"), ("LOC", "c d")]),
        ("B-X E-X I-X S-X", [("X", "a b"), ("X", "c"), ("X", "d")]),
        ("NOUN NOUN O NOUN", [("NOUN", "a b"), ("NOUN", "d")]),
    ],
)
def test_labels_are_grouped_into_entities(labels, expected):
    words = [Word(n, 2 * n, 2 * n + 1) for n in range(4)]
    spans = group_entities("a b c d", words, labels.split(), [1.0] * 4)
    assert [(span.label, span.text) for span in spans] == expected


def test_the_answer_is_the_best_span_of_any_window(checkpoint, client):
    reference, question = oracle(checkpoint("bert-answer")), "Who?"
    context = "".join(
        np.random.default_rng(0).choice(list("!#$%&()*+,-./:;"), 700)
    )  # a word a token
    room = 200 - 3 - len(question)
    candidates = []
    for first in range(0, 700 - room // 2, room - room // 2):
        window = context[first : first + room]
        encoded = reference.tokenizer(question, window, return_token_type_ids=True)
        logits = reference.encode(encoded.input_ids, encoded.token_type_ids)[
            [0, *range(6, 6 + len(window))]
        ]
        starts, ends = (np.exp(logits) / np.exp(logits).sum(axis=0))[1:].T
        candidates += [
            (starts[a] * ends[b], first + a, first + b + 1)
            for a in range(len(window))
            for b in range(a, min(a + 30, len(window)))
        ]
    score, start, end = max(candidates)
    answer = client.answer(question, context=context, model="bert-answer")
    assert (answer.start, answer.end, answer.text) == (start, end, context[start:end])
    assert answer.score == pytest.approx(score, rel=1e-3)
