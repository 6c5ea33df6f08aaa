"""The playground, in a real browser."""

import json
import re
import signal

import numpy as np
import pytest
from playwright.sync_api import expect

from support.checkpoints import SMOL
from support.servers import FaultyServer, Server
from support.speech import LINES, encoded, talk

MARKUP = '<img src=x onerror="document.title=1"> <b>我爱你</b>'
KEY = "0123456789abcdef"
expect.set_options(timeout=60_000)


def choose(page, **values):
    for name, value in values.items():
        field = page.locator(f"[name={name}]")
        is_menu = field.evaluate("field => field.tagName") == "SELECT"
        field.select_option(value) if is_menu else field.fill(value)


def run(page, **values):
    choose(page, **values)
    page.click("[name=run]")
    expect(page.locator("#status")).to_have_text(re.compile(r" in [\d.]+ s$"))
    return page.locator("#answer").text_content()


def rows(page):
    each = page.locator("#answer tr:has(td)").all()
    return [[*filter(None, row.locator("td").all_text_contents())] for row in each]


def turns(page):
    return page.locator(".turn > span").all_text_contents()


def rewriting_models(page, change):
    def rewrite(route):
        reply = route.fetch().json()
        for model in reply["models"]:
            change(model)
        route.fulfill(json=reply)

    page.route("**/api/models", rewrite)
    page.reload()


@pytest.fixture
def playground(server, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(server.http)
    yield page
    assert all(url.startswith(server.http) for url in requests)
    assert page.title().startswith("Octavo") and page.locator("img, b").count() == 0


def test_every_task_shows_what_grpc_gives(playground, client):
    page = playground
    expected = client.translate("Good morning.", target="de", model="t5").text
    assert run(page, model="t5", text="Good morning.") == expected
    run(page, model="bert", text="one")
    labels = client.classify(["one"], model="bert")[0]
    assert rows(page) == [[f"{each.score:.3f}", each.label] for each in labels]
    run(page, model="masked", text="a [MASK]")
    fills = client.fill_mask("a [MASK]", model="masked")
    assert [row[0] for row in rows(page)] == [f"{each.score:.3f}" for each in fills]
    documents = ["one", "two words", "and three more"]
    run(page, model="roberta", query="which", text="\n\n".join(documents))
    scores = client.classify([("which", each) for each in documents], model="roberta")
    assert [row[1] for row in rows(page)] == sorted(
        documents, key=lambda each: -scores[documents.index(each)][0].score
    )


def test_labels_and_prompts_show_what_grpc_gives(playground, client):
    page, labels = playground, ["sport", "fine weather"]
    choose(page, model="nli", labels=", ".join(labels))
    page.check("[name=multi_label]")
    run(page, text="one")
    best = client.classify(["one"], labels=labels, multi_label=True, model="nli")[0][0]
    assert rows(page)[0] == [f"{best.score:.3f}", best.label]
    run(page, model="prompted", prompt_name="query", dimensions="2")
    expect(page.locator("[name=labels]")).to_be_hidden()
    vector = client.embed(["one"], model="prompted", prompt_name="query", dimensions=2)[0]
    assert page.locator("details p").inner_text() == " ".join(f"{each:.3f}" for each in vector)


def test_a_score_shows_with_that_of_each_token(playground, client):
    if not any("score" in model.tasks for model in client.list_models()):
        pytest.skip("no model offers the task")
    for model, text, target in (("t5", "Hello.", "Hallo."), ("smol", "It rained all day.", "")):
        expected = client.score(text, target=target or None, model=model)
        answer = run(playground, model=model, task="score", text=text, scored=target)
        assert f"Log-probability {expected.logprob:.3f}" in answer
        assert [row[0] for row in rows(playground)] == [f"{p:.3f}" for p in expected.token_logprobs]


def test_a_chat_sends_its_earlier_turns_until_it_is_cleared(playground, client):
    def send(text):
        with page.expect_request("**/chat/completions") as request:
            run(page, text=text)
        return request.value.post_data_json["messages"]

    page = playground
    choose(page, model="smol", max_tokens="12", system="Be brief.")
    first = send("My name is Ada")
    answer = client.generate(messages=first, model="smol", max_tokens=12).text
    choose(page, model="tiny")
    assert turns(page) == []
    choose(page, model="smol")
    assert [(each["role"], each["content"]) for each in send("What is my name?")] == [
        ("system", "Be brief."),
        ("user", "My name is Ada"),
        ("assistant", answer),
        ("user", "What is my name?"),
    ]
    assert turns(page)[:3] == ["My name is Ada", answer, "What is my name?"]
    page.click("[name=clear]")
    assert turns(page) == [] and send("My name is Ada") == first


def test_a_message_that_is_refused_goes_back_to_its_field(playground):
    page = playground
    choose(page, model="tiny", max_tokens="99999", text="one")
    page.press("[name=text]", "Shift+Enter")
    page.press("[name=text]", "Enter")
    expect(page.locator("#error")).to_contain_text("exceed the context")
    assert turns(page) == [] and page.input_value("[name=text]") == "one\n"


def test_a_model_opens_on_its_main_task(playground):
    main = {"t5": "translate", "smol": "chat", "roberta": "rerank", "masked": "fill_mask"}
    main |= {"tiny-t5": "generate", "embed": "embed", "nli": "classify", "bert-tag": "tag"}
    expect(playground.locator("[name=task]")).not_to_have_value("")
    for model, task in main.items():
        choose(playground, model=model)
        assert playground.input_value("[name=task]") == task


def test_a_task_that_the_page_lacks_leaves_the_others_working(playground):
    def add_task(model):
        model["tasks"] = ["juggle", *(model["tasks"] if model["name"] == "t5" else ())]

    page = playground
    rewriting_models(page, add_task)
    choose(page, model="bert", text="one")
    page.click("[name=run]")
    expect(page.locator("#error")).to_contain_text("no form for the model's tasks")
    assert run(page, model="t5", text="Good morning.") == "Guten Morgen."
    expect(page.locator("option[value=juggle]")).to_be_disabled()


def test_attention_shows_the_translation_that_was_just_made(playground):
    def axis(name):
        return "".join(page.locator(f".{name} span").all_text_contents()).replace("·", "")

    page = playground
    translation = run(page, model="t5", languages="en → fr", text="The house is wonderful.")
    run(page, task="attention")
    expect(page.locator("[name=languages]")).to_have_value("en → fr")
    assert axis("rows") == translation.replace(" ", "") + "(end)"
    assert axis("columns") == "translateEnglishtoFrench:Thehouseiswonderful.</s>"
    page.uncheck("[name=translating]")
    run(page)
    assert axis("columns") == "Thehouseiswonderful.</s>"


@pytest.mark.parametrize("model", ["embed", "masked"])  # the second's are not of length 1
def test_embedding_shows_how_similar_the_texts_are(playground, client, model):
    texts = ["The ferry leaves at noon.", "The boat departs at twelve.", MARKUP]
    run(playground, model=model, task="embed", text="\n".join(texts))
    vectors = client.embed(texts, model=model)
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    np.testing.assert_allclose(np.array(rows(playground), float), vectors @ vectors.T, atol=0.0051)
    expect(playground.get_by_role("rowheader").last).to_have_text(f"3. {MARKUP}")


def test_an_answer_that_was_cut_says_so(playground):
    page, notes = playground, playground.locator(".note:visible")
    run(page, model="smol", max_tokens="3", text="Tell me a story.")
    expect(notes).to_have_text(["This answer was cut at its limit of 3 tokens."])
    run(page, task="generate", max_tokens="2", text="Once")
    expect(notes).to_have_text(["This answer was cut at its limit of 2 tokens."])
    run(page, model="t5", text="The house is wonderful.")
    expect(notes).to_contain_text(["max"])
    run(page, max_tokens="")
    expect(notes).to_have_count(0)
    run(page, task="generate", text="translate English to German: Hello.")
    expect(notes).to_have_count(0)


def test_warnings_show_whether_or_not_the_reply_is_streamed(playground, client):
    text = "translate English to German: I like 東."
    for task in ("generate", "attention"):
        expected = [each.message for each in getattr(client, task)(text, model="t5").warnings]
        run(playground, model="t5", task=task, text=text)
        assert playground.locator(".note").all_text_contents() == expected != []


def test_markup_in_a_prompt_or_an_answer_stays_text(playground, client):
    page, prompt = playground, f"{MARKUP}\n{MARKUP}\n"
    answer = run(page, model="smol", task="generate", max_tokens="30", text=prompt)
    assert "<img" in answer and answer == client.generate(prompt, model="smol", max_tokens=30).text
    run(page, task="chat", max_tokens="1", text=MARKUP)
    assert turns(page)[0] == MARKUP
    run(page, model="roberta", text=MARKUP)
    assert rows(page)[0][1] == MARKUP
    text = f"🙂 {MARKUP}"
    assert run(page, model="bert-answer", question="What?", text=text) == text
    run(page, model="bert-tag")
    assert page.locator("mark").count() == len(client.tag([text], model="bert-tag")[0]) > 0
    run(page, model="tiny", task="attention", text=MARKUP)
    names = "".join(page.locator(".rows span").all_text_contents())
    assert "<b>我爱你</b>" in names.replace("·", "")


def test_nothing_runs_off_the_side_of_a_phone(playground):
    def assert_fits():
        assert page.evaluate("document.documentElement.scrollWidth") <= 320

    page, word = playground, "Donaudampfschifffahrt" * 3
    page.set_viewport_size({"width": 320, "height": 640})
    rewriting_models(page, lambda model: model["languages"].append({"target": word}))
    for values in (
        {"model": "t5", "text": f"{word} is a very long word for a ship on the river."},
        {"task": "attention"},
        {"model": "smol", "max_tokens": "4"},
        {"model": "embed", "text": "\n".join([word] * 12)},
        {"model": "roberta"},
        {"model": "nli", "text": word, "labels": word},
    ):
        run(page, **values)
        assert_fits()
        assert page.locator("[name=text]").bounding_box()["width"] > 260
    page.get_by_role("link", name="API").click()
    expect(page.locator("#Error")).to_be_visible()
    assert_fits()


@pytest.fixture
def keys(tmp_path):
    (tmp_path / "keys").write_text(f"web {KEY}\nother {KEY[::-1]}")
    return "--http-api", "--api-keys-file", tmp_path / "keys"


def test_neither_a_key_nor_a_restart_resets_the_form(bundle, page, keys):
    def form():
        return page.evaluate("JSON.stringify([...new FormData(document.forms.work)])")

    def enter_key(key):
        with page.expect_response("**/api/models"):
            page.fill("[name=key]", key)
            page.press("[name=key]", "Enter")

    models = f"first={bundle('bert')}", f"second={bundle('llama')}"
    with Server(*models, *keys) as server:
        page.goto(server.http)
        expect(page.locator("#error")).to_contain_text("Send an API key")
        choose(page, text="typed before the key")
        enter_key(KEY)
        run(page, model="second", task="generate", max_tokens="2")
        before = form()
        assert ["text", "typed before the key"] in json.loads(before)
        enter_key("wrong")
        expect(page.locator("#error")).not_to_be_empty()
        enter_key(KEY[::-1])
        run(page)
        assert form() == before
    expect(page.locator("#health")).to_have_text("Offline")
    port = server.http.rpartition(":")[2]
    with Server(*models, f"third={bundle('t5')}", *keys, "--http-port", port):
        expect(page.locator("[name=model] option")).to_have_count(3)
        expect(page.locator("#health")).to_have_text("Ready")
        expect(page.locator("#gone")).to_be_hidden()
        run(page)
        assert form() == before


def test_a_server_that_hangs_or_dies_no_longer_looks_alive(bundle, page):
    with FaultyServer(bundle(SMOL, "auto"), "--http-api") as server:
        page.goto(server.http)
        expect(page.locator("#health")).to_have_text("Ready")
        server.process.send_signal(signal.SIGSTOP)
        expect(page.locator("#health")).to_have_text("Offline")
        server.process.send_signal(signal.SIGCONT)
        expect(page.locator("#health")).to_have_text("Ready")
        server.set_fault(0.2)
        choose(page, text="Tell me a long story.")
        page.click("[name=run]")
        expect(page.locator(".assistant > span")).not_to_be_empty()
    expect(page.locator("#error")).to_contain_text("hung up")
    expect(page.locator(".assistant .note")).to_contain_text("stopped before its end")
    expect(page.locator("#gone")).to_be_visible()
    expect(page.locator("#queue-text")).to_have_text("unknown")
    choose(page, text="Are you there?")
    page.click("[name=run]")
    expect(page.locator("#error")).to_have_text("The server does not answer.")


def test_tokens_and_gauges_move_while_it_runs_and_stop_ends_the_work(bundle, page, keys):
    with FaultyServer(bundle(SMOL, "auto"), *keys) as server:
        server.set_fault(0.2)
        page.goto(server.http)
        choose(page, key=KEY, text="Once")
        choose(page, task="generate", max_tokens="900")
        page.click("[name=run]")
        expect(page.locator("#answer")).not_to_be_empty()
        expect(page.locator("#queue-text")).to_have_text("1 running, 0 waiting")
        assert page.locator("#cache").evaluate("meter => meter.value") > 0
        page.click("[name=stop]")
        expect(page.locator(".note")).to_contain_text("stopped before its end")
        expect(page.locator("#queue-text")).to_have_text("0 running, 0 waiting")
        assert server.metric("requests_total", status="CANCELLED") == 1


def test_a_recording_is_written_down_with_its_times(playground, tmp_path):
    choose(playground, model="whisper")
    expect(playground.locator("[name=text]")).to_be_hidden()
    (path := tmp_path / "talk.webm").write_bytes(encoded(talk(LINES[1:3], pause=35), "webm"))
    playground.set_input_files("[name=recording]", path)
    run(playground)
    assert [(time[:3], text[:9]) for time, text in rows(playground)] == [
        ("0:0", LINES[1][:9]),
        ("0:3", LINES[2][:9]),
    ]
    path.write_text("no sound")
    playground.set_input_files("[name=recording]", path)
    playground.click("[name=run]")
    expect(playground.locator("#error")).to_contain_text("file: is damaged or cut")
    assert run(playground, model="t5")
