"""The audio routes, through the real openai package, and forms that are not what they should be."""

import base64
from functools import partial

import openai
import pytest

from support.servers import Server, wait_until
from support.speech import GERMAN, LINES, encoded, silence, spoken, talk

FORM = {"Content-Type": "multipart/form-data; boundary=edge"}
PATH = "/v1/audio/transcriptions"


def form(*fields):
    parts = (
        b'--edge\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n' % pair
        for pair in fields
    )
    return b"".join(parts) + b"--edge--\r\n"


@pytest.fixture(scope="module")
def file():
    return "any name.bin", encoded(spoken(LINES[1]), "m4a")


@pytest.mark.parametrize("route", ["transcriptions", "translations"])
def test_both_routes_give_each_format(server, file, route):
    def create(kind):
        routes = getattr(server.openai(_strict_response_validation=True).audio, route)
        return routes.create(file=file, model="whisper", response_format=kind, temperature=0)

    text = create("json").text
    assert "along the river" in text and create("text") == f"{text}\n"
    verbose = create("verbose_json")
    (segment,) = verbose.segments
    assert (verbose.text, verbose.language, segment.text, segment.id) == (text, "english", text, 0)
    assert 2 < segment.end <= verbose.duration < 5 and segment.tokens
    assert create("srt") == f"1\n00:00:00,000 --> 00:00:0{segment.end:.3f}\n".replace(".", ",") + (
        f"{text}\n\n"
    )
    assert create("vtt") == f"WEBVTT\n\n00:00:00.000 --> 00:00:0{segment.end:.3f}\n{text}\n\n"


def test_the_translations_route_writes_english(server):
    german = spoken(GERMAN, "de")
    asked = {"file": encoded(german), "model": "whisper", "extra_body": {"language": "de"}}
    assert "very good" in server.openai().audio.translations.create(**asked).text
    assert "very good" not in server.openai().audio.transcriptions.create(**asked).text


def test_a_stream_of_events_joins_to_the_whole(server):
    create, data = server.openai().audio.transcriptions.create, encoded(talk(LINES))
    *deltas, done = create(file=data, model="whisper", stream=True, language="en")
    assert len(deltas) == 2 and {each.type for each in deltas} == {"transcript.text.delta"}
    whole = create(file=data, model="whisper", timestamp_granularities=["segment"])
    assert "".join(each.delta for each in deltas) == done.text == whole.text
    assert (done.type, whole.usage.type) == ("transcript.text.done", "duration")


def test_a_warning_reaches_a_caller_who_asked_for_plain_text(server):
    data = encoded(talk(LINES[:4]), "mp3")
    create = server.openai().audio.transcriptions.with_raw_response.create
    reply = create(file=data[: len(data) // 2], model="whisper", response_format="text")
    assert reply.headers["x-warnings"] == "missing_audio"
    assert reply.headers["content-type"] == "text/plain; charset=utf-8"


@pytest.mark.parametrize(
    ("change", "param"),
    [
        ({"timestamp_granularities": ["word"]}, "timestamp_granularities[0]"),
        ({"response_format": "diarized_json"}, "response_format"),
        ({"include": ["logprobs"]}, "include"),
        ({"stream": True, "response_format": "srt"}, "stream"),
        ({"temperature": -1}, "temperature"),
        ({"language": "xx"}, "language"),
        ({"file": b"text"}, "file"),
        ({"model": "t5"}, "model"),
        ({"extra_body": {"vad_filter": True}}, "vad_filter"),
        ({"extra_body": {"translate": True}}, "translate"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(server, file, change, param):
    with pytest.raises(openai.BadRequestError) as caught:
        server.openai().audio.transcriptions.create(**{"file": file, "model": "whisper"} | change)
    assert caught.value.param == param


@pytest.mark.parametrize(
    ("body", "headers", "phrase"),
    [
        (b"{}", {}, "multipart/form-data"),
        (b"no parts", FORM, "malformed"),
        (form((b"file", b"a"))[:-14], FORM, "malformed"),
        (form((b"file", b"a")), {"Content-Type": "multipart/form-data"}, "malformed"),
        (form((b"model", b"whisper")), FORM, "file: Field required"),
        (form((b"file", b"a"), (b"file", b"b")), FORM, "file: is given twice"),
        (form((b"audio", b"\xff")), FORM, "A recording goes in file"),
        (form(*[(b"include[]", b"")] * 99), FORM, "fewer than 64 parts"),
        (form((b"file", b"a")), FORM | {"Origin": "https://other.example"}, "--cors-origins"),
        (form((b"file", b"a")), FORM | {"Origin": "null"}, "--cors-origins"),
    ],
    ids=range(10),
)
def test_a_bad_form_is_refused(server, body, headers, phrase):
    status, reply = server.ask(PATH, body, **headers)
    assert status == 400 and phrase in reply["error"]["message"]


def test_a_listed_origin_may_send_a_form_that_fits_the_queue(bundle):
    flags = "--http-api", "--cors-origins=https://app.example", "--max-queue-bytes=40MiB"
    with Server(bundle("whisper"), *flags) as server:
        body = form((b"file", encoded(silence(600))), (b"language", b""))
        status, reply = server.ask(PATH, body, **FORM, Origin="https://app.example")
        assert (status, reply["text"], reply["usage"]["seconds"]) == (200, "", 600)
        chunks = iter([form((b"file", bytes(41 * 2**20)))])
        assert server.ask(PATH, chunks, **FORM)[1]["error"]["code"] == "EXCEEDS_QUEUE"
        server.wait_until_idle()
        assert "Traceback" not in server.log


def test_a_slow_upload_keeps_no_other_body_waiting(bundle):
    with Server(bundle("whisper"), "--http-api", "--max-queue-bytes=16MiB") as server:
        body = form((b"file", bytes(14 * 2**20)))
        slow = server.post(PATH, body[:-999], **FORM, **{"Content-Length": str(len(body))})
        wait_until(lambda: server.metric("queue_used_bytes") > 13 * 2**20)
        assert server.ask(PATH, form((b"file", encoded(silence(10)))), **FORM)[0] == 200
        slow.close()
        server.wait_until_idle()
        assert "Traceback" not in server.log


def test_a_form_counts_in_the_queue_of_its_own_model(bundle):
    models = (f"{name}={bundle('whisper')}" for name in "ab")
    with Server(*models, "--http-api", "--max-queue-bytes=8MiB") as server:
        sound = b"file", encoded(silence(40))
        for busy, idle in ((b"a", b"b"), (b"b", b"a")):
            body = form((b"model", busy), (b"file", bytes(7 * 2**20)))
            slow = server.post(PATH, body[:-999], **FORM, **{"Content-Length": str(len(body))})
            used = partial(server.metric, "queue_used_bytes", model=busy.decode())
            wait_until(lambda used=used: used() > 6 * 2**20)
            assert server.ask(PATH, form((b"model", idle), sound), **FORM)[0] == 200
            assert server.ask(PATH, form(sound, (b"model", idle)), **FORM)[0] == 200
            assert server.ask(PATH, form((b"model", busy), sound), **FORM)[0] == 503
            slow.close()
            server.wait_until_idle()


def test_the_json_route_takes_base64(server, file):
    body = {"audio": base64.b64encode(file[1]).decode(), "model": "whisper"}
    status, reply = server.ask("/api/transcribe", body)
    assert (status, reply["text"], reply["input_tokens"] // 100) == (200, LINES[1], 15)
    assert server.ask("/api/transcribe", body | {"stream": True})[1]["error"]["param"] == "stream"
