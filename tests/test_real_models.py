"""Real checkpoints against transformers, on a file of lines. Run by `make test-models`."""

import unicodedata
from itertools import groupby

import numpy as np
import pytest
import sacrebleu
import transformers
from sentence_transformers import SentenceTransformer

from octavo.export.bundle import write_bundle
from octavo.export.plan import Customization
from octavo.export.verify.samples import built_in_lines
from octavo.model.checkpoint import Checkpoint
from support.checkpoints import MINILM, SMOL, T5_SMALL, llama
from support.models import LocalEncoder, LocalModel
from support.oracle import Oracle, oracle
from support.servers import Server, octavo, refusal

FLAN = "google/flan-t5-small"
GPT2 = "openai-community/gpt2"
BART = "facebook/bart-large-cnn"
ROBERTA = "FacebookAI/roberta-base"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
ENTITIES = "dslim/bert-base-NER"
SQUAD = "distilbert/distilbert-base-cased-distilled-squad"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
pytestmark = pytest.mark.models
GERMAN = "translate English to German: "


@pytest.fixture(scope="module")
def lines(pytestconfig):
    path = pytestconfig.getoption("--text")
    return path.read_text(encoding="utf-8-sig").splitlines() if path else built_in_lines()


@pytest.mark.parametrize(
    ("name", "prefix", "beams", "max_tokens"),
    [(T5_SMALL, GERMAN, 1, 128), (T5_SMALL, GERMAN, 4, 128), (SMOL, "", 1, 32)],
)
def test_fp32_gives_the_tokens_of_transformers(
    checkpoint, bundle, lines, name, prefix, beams, max_tokens
):
    model, reference = LocalModel(bundle(name)), oracle(checkpoint(name))
    jobs = {
        line: model.add(prefix + line, num_beams=beams, max_tokens=max_tokens)
        for line in lines[:64]
    }
    different = []
    for line, job in jobs.items():
        ids = reference.tokenizer(prefix + line).input_ids
        assert (job.source or job.prompt) == ids
        if model.tokens(job) != reference.generate(ids, num_beams=beams, max_new_tokens=max_tokens):
            different.append(line)
    assert not different


@pytest.mark.parametrize(("name", "prefix"), [(FLAN, GERMAN), (GPT2, ""), (BART, "")])
def test_a_generator_matches_in_fp32_and_stays_close_in_int8(
    checkpoint, bundle, lines, name, prefix
):
    exact, quantized, reference = (
        LocalModel(bundle(name)),
        LocalModel(bundle(name, "auto")),
        oracle(checkpoint(name)),
    )
    assert quantized.manifest.precision == "int8"
    divergences = []
    for line in lines[:16]:
        job = exact.add(prefix + line, num_beams=1, max_tokens=20, min_tokens=0)
        assert (job.source or job.prompt) == reference.tokenizer(prefix + line).input_ids
        fed = job.source, job.prompt + exact.tokens(job)[:-1]
        expected = reference.logprobs(*fed)
        np.testing.assert_allclose(exact.logprobs(*fed), expected, atol=5e-3)
        divergences += list((np.exp(expected) * (expected - quantized.logprobs(*fed))).sum(axis=1))
    print(name, "KL", np.mean(divergences))
    assert np.mean(divergences) < 0.02


def test_bart_summarizes_by_its_own_defaults(checkpoint, bundle):
    model, reference = LocalModel(bundle(BART), pages=128), oracle(checkpoint(BART))
    whole, short = (
        model.add("The pump failed. " * 8, **options) for options in ({}, {"max_tokens": 12})
    )
    assert model.tokens(whole) == reference.generate(whole.source)
    assert model.tokens(whole)[0] == 0 and len(model.tokens(whole)) >= 55
    assert model.tokens(short) == reference.generate(short.source, max_new_tokens=12)
    assert (len(model.tokens(short)), model.outputs(short)[0].finish_reason) == (12, "length")


def test_flan_matches_as_transformers_5_saves_it_again(checkpoint, tmp_path):
    reference = oracle(checkpoint(FLAN))
    reference.model.save_pretrained(tmp_path / "model")
    reference.tokenizer.save_pretrained(tmp_path / "model")
    write_bundle(Checkpoint(tmp_path / "model"), tmp_path / "out", "fp32", Customization("flan"))
    fed = [37, 629, 19, 1627, 1], [0, 644, 4598]
    np.testing.assert_allclose(
        LocalModel(tmp_path / "out").logprobs(*fed), reference.logprobs(*fed), atol=1e-3
    )


@pytest.mark.parametrize("name", [MINILM, ROBERTA, SENTIMENT, ENTITIES, SQUAD, RERANKER])
def test_an_encoder_matches_in_fp32_and_stays_close_in_int8(checkpoint, bundle, lines, name):
    exact, quantized, reference = (
        LocalEncoder(bundle(name)),
        LocalEncoder(bundle(name, "auto")),
        oracle(checkpoint(name)),
    )
    assert quantized.manifest.precision == "int8"
    texts = [[line] for line in lines[:500]]
    if name in (SQUAD, RERANKER):
        texts = [[" ".join(line.split()[:5]) + "?", line] for line in lines[:500]]
    inputs = exact.inputs(texts)
    expected, actual = (
        [model.encode([given])[0] for given in inputs] for model in (exact, quantized)
    )
    for pair, given, rows in zip(texts[:16], inputs, expected, strict=False):
        assert given.ids == reference.tokenizer(*pair).input_ids
        theirs = reference.encode(given.ids, given.types)
        np.testing.assert_allclose(
            rows, theirs / (np.linalg.norm(theirs) if name == MINILM else 1), atol=1e-3
        )

    if name in (MINILM, ROBERTA):
        a, b = np.concatenate(expected), np.concatenate(actual)
        figure = ((a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)).min()
    else:
        choose = {SQUAD: lambda x: x.argmax(axis=0), RERANKER: lambda x: x[0] > 0}.get(
            name, lambda x: x.argmax(axis=1)
        )
        figure = np.mean(
            np.concatenate([choose(a) == choose(b) for a, b in zip(expected, actual, strict=True)])
        )
    print(name, quantized.manifest.precision, "cosine or equal labels", figure)
    assert figure > 0.995 if name in (MINILM, ROBERTA) else figure >= 0.99


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "intfloat/e5-small-v2",
    ],
)
def test_an_embedder_agrees_with_sentence_transformers(checkpoint, bundle, lines, name):
    texts = [*lines[:100], "Die Fähre fuhr. 渡轮中午离开了。", " ".join(lines[:40])]
    expected = SentenceTransformer(str(checkpoint(name)), device="cpu").encode(texts)
    with Server(f"exact={bundle(name)}", f"auto={bundle(name, 'auto')}") as server:
        exact, auto = (
            server.client().embed(texts, truncate=True, model=m) for m in ("exact", "auto")
        )
        precision = server.client().list_models()[1].precision
    cosines = (auto * expected).sum(1) / np.prod(np.linalg.norm([auto, expected], axis=2), axis=0)
    print(name, "fp32 within", np.abs(exact - expected).max(), precision, "cosine", cosines.min())
    np.testing.assert_allclose(exact, expected, atol=1e-4)
    assert cosines.min() > 0.995


def test_zero_shot_agrees_with_the_pipeline(checkpoint, bundle, lines):
    name, labels = "facebook/bart-large-mnli", ["politics", "sport", "weather", "business"]
    pipeline, texts = transformers.pipeline("zero-shot-classification", name), lines[:160:20]
    with Server(f"exact={bundle(name)}", f"auto={bundle(name, 'auto')}") as server:
        for options in ({}, {"multi_label": True, "hypothesis_template": "It is about {}."}):
            expected = pipeline(texts, labels, **options)
            for model, most in (("exact", 1e-4), ("auto", 0.05)):
                found = server.client().classify(texts, labels=labels, model=model, **options)
                error = max(
                    abs(each.score - theirs["scores"][theirs["labels"].index(each.label)])
                    for ours, theirs in zip(found, expected, strict=True)
                    for each in ours
                )
                print(name, model, options, "scores within", error)
                assert error < most
        print(name, server.client().list_models()[1].precision)


@pytest.mark.parametrize(
    "name", [ROBERTA, "FacebookAI/xlm-roberta-base", "answerdotai/ModernBERT-base"]
)
def test_masks_are_filled_as_the_pipeline_fills_them(checkpoint, bundle, lines, name):
    pipeline = transformers.pipeline("fill-mask", str(checkpoint(name)))
    sentences = [line.split() for line in [*lines[:40], " ".join(lines[:10])]]
    texts = [" ".join([*x[: len(x) // 2], "[MASK]", *x[len(x) // 2 + 1 :]]) for x in sentences]
    expected = pipeline([text.replace("[MASK]", pipeline.tokenizer.mask_token) for text in texts])
    with Server(f"exact={bundle(name)}", f"auto={bundle(name, 'auto')}") as server:
        client, same = server.client(), 0
        for text, theirs in zip(texts, expected, strict=True):
            ours = client.fill_mask(text, model="exact")
            assert [each.text for each in ours] == [x["token_str"].strip() for x in theirs]
            assert [each.score for each in ours] == pytest.approx(
                [x["score"] for x in theirs], abs=1e-3
            )
            same += client.fill_mask(text, model="auto")[0].token_id == theirs[0]["token"]
        print(
            name,
            client.list_models()[1].precision,
            f"has the best token {same} times of {len(texts)}",
        )
    assert same >= 0.9 * len(texts)


def test_each_task_gives_a_sensible_answer(bundle):
    names = ROBERTA, SENTIMENT, ENTITIES, SQUAD, RERANKER
    with Server(*(bundle(name, "auto") for name in names)) as server, server.client() as client:
        assert client.classify(["It works."], model=SENTIMENT)[0][0].label == "POSITIVE"
        pairs = [("Where is Lyon?", text) for text in ("Lyon is in France.", "Cats sleep a lot.")]
        near, far = client.classify(pairs, model=RERANKER)
        assert near[0].score > 0.9 > 0.1 > far[0].score

        for form in ("NFC", "NFD"):
            text, city = (
                unicodedata.normalize(form, s)
                for s in ("🙂 Flights from 東京 to Orléans", "Orléans")
            )
            spans = client.tag([text], model=ENTITIES)[0]
            assert (spans[-1].label, text[spans[-1].start : spans[-1].end]) == ("LOC", city)

        filler = " ".join(built_in_lines() * 2)
        context = f"{filler} The lighthouse was painted yellow in 1911. {filler}"
        answer = client.answer("When was the lighthouse painted?", context=context, model=SQUAD)
        assert answer.text == context[answer.start : answer.end] == "1911"

        assert client.embed([" a" * 510], model=ROBERTA).shape == (1, 768)
        assert (
            "513 tokens, and the limit is 512"
            in refusal(client.embed, [" a" * 511], model=ROBERTA)[2]
        )
        assert client.embed([" a" * 511], model=ROBERTA, truncate=True).shape == (1, 768)


def test_a_bundle_over_2_gb_serves_after_it_is_moved(tmp_path):
    llama(tmp_path / "model", vocab_size=150_000, hidden_size=2048)
    assert (
        octavo(
            "export", tmp_path / "model", "-o", tmp_path / "out", "--precision", "fp32"
        ).returncode
        == 0
    )
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert (moved / "weights.bin").stat().st_size > 2**31
    with Server(moved) as server, server.client() as client:
        ids = client.tokenize("ok")
        expected = Oracle(tmp_path / "model").generate(
            ids, max_new_tokens=3, suppress_tokens=list(range(290, 150_000))
        )
        assert client.generate("ok", max_tokens=3).token_ids == expected


def test_articles_on_one_line_score_as_their_lines_do(pytestconfig, bundle, lines):
    if not pytestconfig.getoption("--documents"):
        pytest.skip("needs DOCUMENTS and REFERENCE")
    names, references = (
        pytestconfig.getoption(flag).read_text("utf-8-sig").splitlines()
        for flag in ("--documents", "--reference")
    )

    def articles(texts):
        groups = groupby(zip(names, texts, strict=True), lambda pair: pair[0])
        return [" ".join(text for _, text in group) for _, group in groups]

    with Server(bundle(T5_SMALL, "auto")) as server, server.client() as client:
        by_line = [result.text for result in client.generate_batch([GERMAN + x for x in lines])]
        whole = client.translate("\n".join(articles(lines)), target="de")
    expected, actual = (
        sacrebleu.corpus_bleu(texts, [articles(references)]).score
        for texts in (articles(by_line), whole.text.split("\n"))
    )
    print(f"BLEU {expected:.2f} by line, and {actual:.2f} in {len(whole.sentences)} sentences")
    assert abs(actual - expected) < 1
