"""Transcribe on a real server, with whisper-tiny at its defaults and speech from Piper."""

import asyncio
import io
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import grpc
import jiwer
import numpy as np
import pytest

from octavo.client import AsyncClient
from octavo.local import LocalClient
from octavo.proto.v1 import MAX_MESSAGE_BYTES
from octavo.proto.v1 import inference_pb2 as pb
from octavo.proto.v1.inference_pb2_grpc import InferenceServiceStub
from support.servers import Server, assert_fails, octavo, refusal, wait_until
from support.speech import (
    FORMATS,
    GERMAN,
    LINES,
    RATE,
    WHISPER_TINY,
    encoded,
    noise,
    silence,
    spoken,
    talk,
    words,
)


def errors(text, lines):
    return jiwer.process_words(*(" ".join(words(each)) for each in (" ".join(lines), text)))


def transcribe(client, sound, model="whisper", **options):
    return client.transcribe(encoded(sound), model=model, **options)


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_file_is_written_down_in_the_language_that_is_detected(client, tmp_path, suffix):
    (path := tmp_path / f"talk.{suffix}").write_bytes(encoded(spoken(LINES[1]), suffix, 2))
    transcript = client.transcribe(path, model="whisper")
    assert (transcript.text, transcript.language, transcript.warnings) == (LINES[1], "en", [])
    (segment,) = transcript.segments
    assert segment.start == 0 and transcript.duration - 0.7 < segment.end <= transcript.duration
    assert segment.avg_logprob > -0.5 and segment.no_speech_prob < 0.2


def test_it_translates_into_english_and_follows_a_prompt(client):
    german = spoken(GERMAN, "de")
    assert "gut" in words(transcribe(client, german, language="German").text)
    translated = transcribe(client, german, language="de", translate=True)
    assert translated.language == "de" and "very good" in translated.text
    sound = spoken("My friend Kathryn lives here.")
    assert "Kathryn" not in transcribe(client, sound).text
    assert "Kathryn" in transcribe(client, sound, prompt="Kathryn is my friend. Kathryn!").text


@pytest.mark.parametrize("options", [{}, {"num_beams": 3}, {"timestamps": False}], ids=str)
@pytest.mark.parametrize("pause", [0, 0.4])
def test_no_word_is_lost_or_doubled_at_a_seam(client, pause, options):
    lines = [*LINES, *LINES[::-1][1:], *LINES[3:]]
    transcript = transcribe(client, talk(lines, pause), **options)
    found = errors(transcript.text, lines)
    assert (found.deletions, found.insertions) == (0, 0) and found.wer < 0.03
    assert len({each.avg_logprob for each in transcript.segments}) >= 3
    edges = [edge for each in transcript.segments for edge in (each.start, each.end)]
    assert all(a <= b for a, b in pairwise([0, *edges, transcript.duration]))


def test_long_pauses_give_no_text_and_leave_the_times_right(client):
    sound, starts = noise(200, 1e-3), [41, 58.5, 150]
    for start, line in zip(starts, LINES, strict=False):
        sound[round(start * RATE) :][: len(spoken(line))] += spoken(line)
    transcript = transcribe(client, sound)
    found = errors(transcript.text, LINES[:3])
    assert (found.deletions, found.insertions) == (0, 0)
    for start, line in zip(starts, LINES, strict=False):
        (segment,) = (each for each in transcript.segments if line[:9] in each.text)
        assert segment.start == pytest.approx(start, abs=1)


def test_silence_and_low_noise_give_no_text(client):
    swell = noise(60, 0.005) * np.float32(1.1 + np.sin(np.arange(60 * RATE) / 8000))
    for sound in (silence(60), noise(60, 0.01), swell):
        transcript = transcribe(client, sound)
        assert (transcript.text, transcript.segments, transcript.duration) == ("", [], 60)


def test_an_unsure_window_is_tried_again_alike_each_time_and_warned_of(server, client):
    def written_for(**options):
        before = server.metric("output_tokens_total", model="whisper")
        transcript = transcribe(client, backwards, language="en", **options)
        return transcript, server.metric("output_tokens_total", model="whisper") - before

    backwards = talk(LINES[:3])[::-1].copy()
    (first, tokens), (again, _), (once, fewer) = (
        written_for(fallback=each) for each in (None, True, False)
    )
    assert first == again and tokens > fewer
    assert "unsure_speech" in {each.kind for each in once.warnings}
    assert any(each.temperature for each in first.segments)
    assert once.segments and not any(each.temperature for each in once.segments)


def test_a_stream_has_each_window_when_it_is_ready_and_joins_to_the_whole(client):
    data = encoded(talk(LINES * 2), "flac", rate=RATE)
    parts = [*client.transcribe_stream(io.BytesIO(data), model="whisper")]
    whole = client.transcribe(data, model="whisper")
    assert len(parts) >= 3 and all(a.position < b.position for a, b in pairwise(parts))
    assert "".join(part.text for part in parts) == whole.text
    assert [each for part in parts for each in part.segments] == whole.segments
    assert parts[-1].position == parts[0].duration == whole.duration


def test_a_clip_s_answer_is_identical_alone_and_in_a_crowd(bundle):
    cases = [(talk(LINES[n : n + 1 + n % 3]), {"num_beams": 1 + n % 2 * 2}) for n in range(8)]
    with LocalClient(bundle(WHISPER_TINY, "auto"), prefix_cache=False) as local:
        alone = [transcribe(local, sound, None, **options) for sound, options in cases]
        with ThreadPoolExecutor(8) as pool:
            crowd = pool.map(lambda case: transcribe(local, case[0], None, **case[1]), cases)
            assert [*crowd] == alone


def test_an_upload_may_be_larger_than_a_message_and_its_seconds_are_counted(server):
    sound = np.concatenate([silence(600), spoken(LINES[1])])
    before, data = server.metric("audio_seconds_total", model="whisper"), encoded(sound)
    assert len(data) > MAX_MESSAGE_BYTES

    async def ask():
        async with AsyncClient(server.address) as client:
            return await client.transcribe(data, model="whisper")

    assert asyncio.run(ask()).text == LINES[1]
    server.wait_until_idle()
    counted = server.metric("audio_seconds_total", model="whisper") - before
    assert counted == pytest.approx(len(sound) / RATE)
    assert "method=Transcribe" in server.log and "audio_seconds=60" in server.log


def test_a_late_window_s_wait_is_its_own_and_a_call_s_probes_are_not_cut_answers(server, client):
    before, started = server.metric("queue_duration_seconds_sum", model="whisper"), time.monotonic()
    transcribe(client, talk(LINES * 3))
    waited = server.metric("queue_duration_seconds_sum", model="whisper") - before
    assert waited < time.monotonic() - started
    server.wait_until_idle()
    assert " finish_reason=stop " in server.log.rpartition("method=Transcribe")[2]


def test_a_file_that_was_cut_and_a_prompt_that_is_are_warned_of(client):
    data = encoded(talk(LINES[:4]), "mp3")
    transcript = client.transcribe(data[: len(data) // 2], model="whisper", prompt="a b " * 200)
    assert [each.kind for each in transcript.warnings][:2] == ["cut_input", "missing_audio"]


@pytest.mark.parametrize(
    ("options", "reason", "phrase"),
    [
        ({"language": "Elvish"}, "INVALID_FIELD", "language: the model lacks 'Elvish'. Leave it"),
        ({"num_beams": 0}, "INVALID_FIELD", "num_beams: must be from 1"),
        ({"num_beams": 2, "temperature": 1}, "INVALID_FIELD", "cannot be combined"),
        ({"temperature": float("nan")}, "INVALID_FIELD", "temperature: must be"),
        ({"prompt": "a <|de|>"}, "INVALID_FIELD", "special token <|de|>"),
        ({"audio": b"RIFF"}, "INVALID_FIELD", "audio: is damaged"),
        ({"audio": b""}, "INVALID_FIELD", "audio: is empty"),
        ({"model": "t5"}, "UNSUPPORTED_TASK", "no task 'transcribe'"),
    ],
)
def test_a_bad_call_is_refused_by_name(client, options, reason, phrase):
    options = {"audio": encoded(silence(1)), "model": "whisper"} | options
    status, given, message = refusal(client.transcribe, **options)
    assert (status, given) == ("INVALID_ARGUMENT", reason) and phrase in message


def test_a_refusal_reaches_a_client_that_is_still_uploading(server, client):
    async def ask():
        async with AsyncClient(server.address) as own:
            await own.transcribe(bytes(50 * 2**20), model="absent")

    for _ in range(10):
        assert refusal(lambda: asyncio.run(ask()))[:2] == ("NOT_FOUND", "UNKNOWN_MODEL")
    assert refusal(client.transcribe, bytes(129 * 2**20), model="whisper")[1] == "EXCEEDS_QUEUE"
    server.wait_until_idle()


def test_the_client_names_a_bad_argument(client, tmp_path):
    with pytest.raises(FileNotFoundError):
        client.transcribe(tmp_path / "absent.wav")
    with pytest.raises(TypeError, match="Save samples as a WAV"):
        client.transcribe(silence(1))
    with pytest.raises(TypeError, match="beam_size: is no option"):
        client.transcribe(b"", beam_size=5)


def test_a_file_that_cannot_be_read_to_its_end_raises_its_own_error(server, client):
    class Failing(io.BytesIO):
        def read(self, size):
            if self.tell() > 2**19:
                raise OSError("the disk has gone")
            return super().read(size)

    async def ask():
        async with AsyncClient(server.address) as own:
            await own.transcribe(Failing(data), model="whisper")

    data = encoded(silence(30))
    for call in (
        lambda: client.transcribe(Failing(data), model="whisper"),
        lambda: asyncio.run(ask()),
    ):
        with pytest.raises(OSError, match="the disk has gone"):
            call()
    server.wait_until_idle()


def test_a_speech_model_lists_its_languages_and_takes_no_text(client):
    (model,) = (each for each in client.list_models() if each.name == "whisper")
    assert (model.tasks, len(model.spoken_languages)) == (["transcribe"], 99)
    assert refusal(client.generate, "a", model="whisper")[1] == "UNSUPPORTED_TASK"


def test_a_deadline_or_a_hang_up_ends_the_work(server, client):
    data, before = encoded(talk(LINES * 20), "ogg"), server.metric("audio_seconds_total")
    assert refusal(client.transcribe, data, model="whisper", timeout=1)[0] == "DEADLINE_EXCEEDED"
    parts = client.transcribe_stream(data, model="whisper")
    duration = next(parts).duration
    parts.close()
    server.wait_until_idle()
    assert server.metric("audio_seconds_total") - before < duration / 2


def test_an_english_model_in_replicas_with_a_key_and_a_slow_client(bundle, tmp_path):
    (keys := tmp_path / "keys").write_text("team 0123456789abcdef\n")
    flags = "--replicas=2", f"--api-keys-file={keys}", "--client-timeout=1"
    sound, folder = spoken(LINES[0]), bundle("whisper-english")
    with Server(folder, *flags) as server, server.client(api_key="0123456789abcdef") as client:
        with LocalClient(folder) as local:
            assert transcribe(client, sound, None) == transcribe(local, sound, None)
        assert transcribe(client, sound, None, language="en-GB").language == "en"
        assert "only English" in refusal(transcribe, client, sound, None, translate=True)[2]
        assert "lacks 'de'" in refusal(transcribe, client, sound, None, language="de")[2]
        assert refusal(transcribe, server.client(), sound, None)[1] == "INVALID_KEY"
        wait_until(lambda: server.metric("key_audio_seconds_total", key="team") > len(sound) / RATE)

        def trickle():
            for _ in range(100):
                yield pb.TranscribeRequest(audio=b"a")
                time.sleep(0.2)

        with grpc.insecure_channel(server.address) as channel:
            call, key = InferenceServiceStub(channel).Transcribe, "Bearer 0123456789abcdef"

            def send(requests):
                return [*call(iter(requests), metadata=[("authorization", key)])]

            assert refusal(send, trickle())[1] == "CLIENT_STALLED"
            late = [pb.TranscribeRequest(audio=b"a"), pb.TranscribeRequest(language="en")]
            assert "language: must be set in the first" in refusal(send, late)[2]
        server.wait_until_idle()


def test_without_the_extra_the_error_names_it(bundle):
    hiding = "import sys; sys.modules['av'] = None; from octavo.cli.main import main; main()"
    command = sys.executable, "-c", hiding
    with Server(bundle("whisper"), command=command) as server, server.client() as client:
        assert "[speech] extra" in refusal(transcribe, client, silence(1), None)[2]
        assert "[speech] extra" in server.log


def test_the_command_writes_each_format_and_its_subtitles_translate(server, tmp_path):
    (path := tmp_path / "talk.mp3").write_bytes(encoded(talk(LINES), "mp3"))
    flags = "--server", server.address, "--model"
    text = octavo("transcribe", path, *flags, "whisper").stdout
    assert errors(text, LINES).wer < 0.05 and len(text.splitlines()) > 4
    with path.open("rb") as file:
        whole = json.loads(
            octavo("transcribe", "-", "--format=JSON", *flags, "whisper", stdin=file).stdout
        )
    assert [each["text"].strip() for each in whole["segments"]] == text.splitlines()
    assert whole["text"].split() == text.split()
    for name in ("talk.srt", "talk.VTT"):
        assert not octavo("transcribe", path, "-o", tmp_path / name, *flags, "whisper").returncode
        german = octavo("translate", tmp_path / name, "--target=de", *flags, "t5").stdout
        timings = [
            [x for x in each.splitlines() if "-->" in x]
            for each in ((tmp_path / name).read_text(), german)
        ]
        assert timings[0] == timings[1] and len(timings[0]) == len(whole["segments"])
        assert "Museum" in german


def test_the_command_names_what_is_wrong_and_spares_the_files(server, tmp_path):
    (path := tmp_path / "talk.wav").write_bytes(b"not sound")
    (output := tmp_path / "talk.srt").write_text("older")
    flags = "--server", server.address, "--model", "whisper"
    assert_fails(octavo("transcribe", path, "-o", output, *flags), "is not WAV")
    assert_fails(octavo("transcribe", path, "-o", tmp_path / "b.MP3", *flags), "a recording's name")
    assert_fails(octavo("transcribe", output, "-o", output, *flags), "is the input")
    (lines := tmp_path / "lines.jsonl").write_text('{"audio": "talk.wav"}')
    assert "octavo transcribe" in "".join(
        vars(octavo("batch", lines, *flags))[x] for x in ("stdout", "stderr")
    )
    assert_fails(octavo("transcribe", tmp_path / "absent.wav", *flags), "absent.wav")
    assert output.read_text() == "older"
    path.write_bytes(encoded(silence(5)))
    quiet = octavo("transcribe", path, *flags)
    assert (quiet.returncode, quiet.stdout) == (0, "") and "No speech" in quiet.stderr


def test_bench_sends_a_folder_of_recordings(server, tmp_path):
    for name, line in zip(("a.WAV", "b.flac"), LINES, strict=False):
        (tmp_path / name).write_bytes(encoded(spoken(line)))
    (tmp_path / "notes.txt").write_text("not sound")
    flags = "--server", server.address, "--model=whisper", "--calls=4", "--concurrency=2"
    report = tmp_path / "report.json"
    assert "Audio: " in octavo("bench", tmp_path, "--language=en", "--json", report, *flags).stdout
    (run,) = json.loads(report.read_text())["runs"]
    seconds = 2 * sum(len(spoken(line)) for line in LINES[:2]) / RATE
    assert run["statuses"] == {"OK": 4}
    assert run["audio_seconds_per_second"] * run["seconds"] == pytest.approx(seconds)
    assert_fails(octavo("bench", *flags), "Name a recording")
    assert_fails(octavo("bench", tmp_path, "--top-k=3", *flags), "--top-k does not apply")
