"""The playground and the API's page, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from support.checkpoints import SMOL
from support.servers import FaultyServer

MARKUP = '<img src=x onerror="document.title=1"> <b>我爱你</b>'
expect.set_options(timeout=60_000)


def run(page, model, task, text):
    page.select_option("[name=model]", model)
    page.select_option("[name=task]", task)
    page.fill("[name=text]", text)
    page.click("[name=run]")
    expect(page.locator("#status")).to_contain_text(" s")
    return page.locator("#answer").text_content()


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
    assert run(page, "t5", "translate", "Good morning.") == expected
    expected = client.generate(messages=[{"role": "user", "content": "Hi"}], model="smol").text
    assert run(page, "smol", "chat", "Hi") == expected
    first = client.embed(["one"], model="embed")[0, 0]
    assert run(page, "embed", "embed", "one").startswith(f"{first:.3f} ")
    best = client.classify(["one"], model="bert")[0][0]
    assert run(page, "bert", "classify", "one").startswith(f"{best.score:.3f}  {best.label}\n")


def test_labels_masks_and_prompts_show_what_grpc_gives(playground, client):
    page = playground
    best = client.fill_mask("a [MASK]", model="masked")[0]
    assert run(page, "masked", "fill_mask", "a [MASK]").startswith(f"{best.score:.3f}  {best.text}")
    page.select_option("[name=model]", "nli")
    page.fill("[name=labels]", "sport, fine weather")
    page.check("[name=multi_label]")
    labels = ["sport", "fine weather"]
    best = client.classify(["one"], labels=labels, multi_label=True, model="nli")[0][0]
    assert run(page, "nli", "classify", "one").startswith(f"{best.score:.3f}  {best.label}\n")
    page.select_option("[name=model]", "prompted")
    expect(page.locator("[name=labels]")).to_be_hidden()
    page.select_option("[name=prompt_name]", "query")
    page.fill("[name=dimensions]", "2")
    page.click("[name=run]")
    vector = client.embed(["one"], model="prompted", prompt_name="query", dimensions=2)[0]
    expect(page.locator("#answer")).to_have_text(" ".join(f"{each:.3f}" for each in vector))


def test_markup_in_a_prompt_or_an_answer_stays_text(playground, client):
    page, prompt = playground, f"{MARKUP}\n{MARKUP}\n"
    page.fill("[name=max_tokens]", "30")
    answer = run(page, "smol", "generate", prompt)
    assert "<img" in answer and answer == client.generate(prompt, model="smol", max_tokens=30).text
    page.select_option("[name=model]", "bert-answer")
    page.fill("[name=question]", "What?")
    assert run(page, "bert-answer", "answer", f"🙂 {MARKUP}") == f"🙂 {MARKUP}"
    run(page, "bert-tag", "tag", f"🙂 {MARKUP}")
    assert (
        page.locator("mark").count() == len(client.tag([f"🙂 {MARKUP}"], model="bert-tag")[0]) > 0
    )
    run(page, "tiny", "attention", MARKUP)
    assert "<b>我爱你</b>" in "".join(page.locator(".rows span").all_text_contents()).replace(
        "·", ""
    )


def test_the_api_page_lists_every_route_and_its_fields(playground):
    playground.get_by_role("link", name="API").click()
    expect(playground.get_by_role("cell", name="POST /api/translate")).to_be_visible()
    playground.get_by_role("link", name="ChatRequest").click()
    expect(playground.locator("#ChatRequest + table")).to_contain_text(
        re.compile(r"messages\s+\[ChatMessage\]")
    )


def test_tokens_and_gauges_move_while_it_runs_and_stop_ends_the_work(bundle, page, tmp_path):
    (tmp_path / "keys").write_text("web 0123456789abcdef")
    flags = "--http-api", "--api-keys-file", tmp_path / "keys"
    with FaultyServer(bundle(SMOL, "auto"), *flags) as server:
        server.set_fault(0.2)
        page.goto(server.http)
        expect(page.locator("#error")).to_contain_text("Send an API key")
        page.fill("[name=key]", "0123456789abcdef")
        page.fill("[name=text]", "Once")
        page.fill("[name=max_tokens]", "900")
        page.click("[name=run]")
        expect(page.locator("#answer")).not_to_be_empty()
        expect(page.locator("#queue-text")).to_have_text("1 running, 0 waiting")
        assert page.locator("#cache").evaluate("meter => meter.value") > 0
        page.click("[name=stop]")
        expect(page.locator("#queue-text")).to_have_text("0 running, 0 waiting")
        assert server.metric("requests_total", status="CANCELLED") == 1
