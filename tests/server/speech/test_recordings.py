"""Files as people have them, and those that must be refused."""

import io
import socket
import struct
import tracemalloc
import wave
from fractions import Fraction
from itertools import product

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from octavo.model.errors import InputError, InputTooLongError
from octavo.server.speech import container, decoding
from octavo.server.speech.recording import Recording
from support.speech import FORMATS, LINES, RATE, encoded, noise, silence, spoken, talk

PCM = "pcm_f32le"


def whole(data):
    return np.concatenate([silence(0), *(block.samples for block in decoding.decode(data))])


def checked(data):
    recording = Recording(data)
    while recording.length is None:
        recording.check_more()
    return recording


def envelope(sound):
    return np.sqrt(np.mean(sound[: 3 * RATE].reshape(-1, RATE // 4) ** 2, axis=1))


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("suffix", FORMATS)
def test_every_format_gives_the_same_sound(suffix, channels):
    sound = spoken(LINES[0])
    recording = checked(encoded(sound, suffix, channels))
    assert recording.seconds == pytest.approx(len(sound) / RATE, abs=0.07)
    assert recording.missing_seconds < 0.1
    np.testing.assert_allclose(envelope(recording.read(0, 10**6)), envelope(sound), atol=0.015)


@pytest.mark.parametrize(
    "form",
    [
        {"codec": "pcm_mulaw", "rate": 8000},
        {"codec": "pcm_u8", "rate": 11_025},
        {"codec": "pcm_s24le", "rate": 192_000, "channels": 6},
        {"suffix": "ogg", "codec": "vorbis", "channels": 2},
        {"suffix": "webm", "live": "1"},  # as a browser records: it states no length
        {"suffix": "mp3", "write_xing": "0"},
        {"suffix": "m4a", "movflags": "frag_keyframe+empty_moov"},
    ],
    ids=str,
)
def test_so_do_the_rarer_forms(form):
    sound = spoken(LINES[0])
    data = encoded(sound, **form)
    assert Recording(data).seconds == pytest.approx(len(sound) / RATE, abs=0.3)
    recording = checked(data)
    assert recording.seconds == pytest.approx(len(sound) / RATE, abs=0.1)
    assert recording.missing_seconds < 0.1
    # With no header, the encoder's delay stays at the start.
    assert np.linalg.norm(recording.read(0, 10**6)) == pytest.approx(np.linalg.norm(sound), rel=0.1)


@pytest.mark.parametrize("suffix", ["mp3", "ogg"])
def test_files_that_were_joined_are_heard_to_the_end(suffix):
    sound = spoken(LINES[0])
    joined = encoded(sound, suffix) + encoded(sound, suffix)
    assert checked(joined).seconds == pytest.approx(2 * len(sound) / RATE, abs=0.3)


@pytest.mark.parametrize("gains", [[0, 0, 1], [0, 0, 0, 1, 0, 0], [0] * 7 + [1], [1, -1]], ids=str)
def test_no_channel_is_left_out_or_cancels_another(gains):
    sound, file = spoken(LINES[0]), io.BytesIO()
    with wave.open(file, "wb") as plain:
        plain.setparams((len(gains), 2, RATE, 0, "NONE", ""))
        plain.writeframes(np.outer(sound * 2**15, gains).astype("<i2").tobytes())
    assert abs(np.corrcoef(whole(file.getvalue()), sound)[0, 1]) > 0.999


@pytest.mark.parametrize("options", [{}, {"live": "1"}], ids=str)
def test_a_late_start_and_a_gap_keep_their_time_and_the_gap_is_missing(options):
    sound, file = noise(1, 0.1), io.BytesIO()
    with av.open(file, "w", "matroska", options) as output:
        late, early = (output.add_stream("pcm_f32le", RATE, layout="mono") for _ in range(2))
        for stream, second in ((early, 0), (late, 5), (late, 9)):
            frame = av.AudioFrame.from_ndarray(sound[None], "flt", "mono")
            frame.sample_rate, frame.pts, frame.time_base = RATE, second * RATE, Fraction(1, RATE)
            output.mux(stream.encode(frame))
    recording = Recording(file.getvalue())
    expected = np.concatenate([silence(5), sound, silence(3), sound])
    np.testing.assert_array_equal(recording.read(0, 10**6), expected)
    recording.check_more()
    assert (recording.seconds, recording.missing_seconds, recording.first_gap) == (10, 3, 6)


def matroska(*tracks):
    """Each track is a sound, its codec, and whether it is marked as the default."""
    file = io.BytesIO()
    with av.open(file, "w", "matroska") as output:
        streams = [output.add_stream(codec, RATE, layout="mono") for _, codec, _ in tracks]
        for stream, (_, _, is_default) in zip(streams, tracks, strict=True):
            stream.disposition = av.stream.Disposition.default * is_default
        for stream, (sound, _, _) in zip(streams, tracks, strict=True):
            for start in range(0, len(sound), 1600):
                frame = av.AudioFrame.from_ndarray(sound[None, start : start + 1600], "flt", "mono")
                frame.sample_rate, frame.pts, frame.time_base = RATE, start, Fraction(1, RATE)
                output.mux(stream.encode(frame))
            output.mux(stream.encode(None))
    return file.getvalue()


@pytest.mark.parametrize(
    ("tracks", "heard"),
    [
        ([(PCM, False), (PCM, False)], 0),
        ([(PCM, False), (PCM, True), (PCM, True)], 1),
        ([("wavpack", True), (PCM, True)], 1),
    ],
    ids=str,
)
def test_of_several_sound_tracks_the_default_is_heard(tracks, heard):
    tracks = [(noise(1, 0.1 * number), *each) for number, each in enumerate(tracks, 1)]
    np.testing.assert_array_equal(whole(matroska(*tracks)), tracks[heard][0])


def test_no_track_stands_in_for_a_default_that_cannot_be_read():
    data = matroska((silence(1), PCM, False), (silence(1), "wavpack", True))
    with pytest.raises(InputError, match=r"not supported \(WavPack\) in sound track 2"):
        checked(data)


def test_a_cut_file_of_several_tracks_lacks_sound_and_one_with_a_short_track_does_not():
    long, short = (noise(8, 0.1), PCM, False), (noise(2, 0.1), PCM, True)
    recording = checked(matroska(long, short))
    assert (recording.seconds, recording.missing_seconds) == (2, 0)
    data = matroska(long, long)
    assert checked(data[: len(data) // 4]).missing_seconds == pytest.approx(6, abs=0.3)


@pytest.mark.parametrize("rate", [8000, 44_100])
@pytest.mark.parametrize(
    "end", [bytes(10**5), b"\xff" * 10**5, bytes(10**5) + b"TAG" + b" " * 125], ids=range(3)
)
def test_what_follows_an_mp3_is_missing_audio_only_where_its_sound_should_be(rate, end):
    data = encoded(talk(LINES[:4]), "mp3", rate=rate)
    assert checked(data + end).missing_seconds < 0.1
    unfinished = data[: len(data) // 2] + end[: len(data) // 2]  # as a download that was stopped
    assert checked(unfinished).missing_seconds == pytest.approx(7, abs=1)


def test_a_wav_whose_header_is_behind_its_sound_is_heard_to_the_end():
    sound = spoken(LINES[0])
    first = encoded(sound[:RATE])
    np.testing.assert_array_equal(whole(first + sound[RATE:].tobytes()), sound)
    assert len(whole(first + b"ID3" + bytes(9999))) == RATE


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "webm"])
def test_what_is_left_of_a_cut_file_is_read(suffix):
    data = encoded(sound := talk(LINES[:4]), suffix)
    recording = checked(data[: len(data) // 2])
    assert recording.seconds + recording.missing_seconds == pytest.approx(
        len(sound) / RATE, abs=0.1
    )
    assert 4 < recording.seconds < 9


def test_a_wav_from_a_pipe_states_no_true_size_and_lacks_nothing():
    data = bytearray(encoded(sound := spoken(LINES[0])))
    for at in (4, data.index(b"data") + 4):
        data[at : at + 4] = b"\xff" * 4
    assert len(whole(bytes(data))) == len(sound)
    assert checked(bytes(data)).missing_seconds < 0.1


# A hole in a WAV is silence, and an Ogg stream may end at any page.
@pytest.mark.parametrize(
    ("suffix", "damage"),
    sorted({*product(FORMATS, ["cut", "hole"])} - {("wav", "hole"), ("ogg", "cut")}),
)
def test_damage_is_refused_or_shows_as_missing_audio(suffix, damage):
    data = encoded(talk(LINES[:4]), suffix)
    third = len(data) // 3
    data = data[:third] + (b"" if damage == "cut" else bytes(third) + data[2 * third :])
    try:
        assert checked(data).missing_seconds > 2
    except InputError as error:
        assert "damaged" in str(error)


@pytest.mark.parametrize(
    ("data", "phrase"),
    [
        (b"", "is empty"),
        (b"Only some text.\n" * 99, "is not WAV, FLAC"),
        (encoded(np.float32([0, np.nan, 0] * 999)), "not a number"),
        (encoded(silence(1), rate=1000), "at 1000 Hz"),
        (encoded(silence(0.1), channels=16), "has 16 channels"),
    ],
    ids=range(5),
)
def test_what_is_no_recording_is_named(data, phrase):
    with pytest.raises(InputError, match=phrase):
        checked(data)


def test_a_playlist_opens_nothing_that_it_names(tmp_path):
    (tmp_path / "secret.wav").write_bytes(encoded(spoken(LINES[0])))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.mp3"
        for place in (tmp_path / "secret.wav", url):
            for text in (
                f"ffconcat version 1.0\nfile '{place}'\n",
                f"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:5,\n{place}\n#EXT-X-ENDLIST\n",
                str(place),
            ):
                with pytest.raises(InputError, match="is not WAV"):
                    checked(text.encode())
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_stated_length_past_the_limit_is_refused_before_any_decoding():
    data = bytearray(encoded(silence(1), "flac", rate=RATE))
    data[22:26] = struct.pack(">I", 5 * 3600 * RATE)  # the count of samples, in its first block
    with pytest.raises(InputTooLongError, match="limit of 4 hours"):
        Recording(bytes(data))


@pytest.mark.parametrize("form", [{"suffix": "flac"}, {"suffix": "webm", "live": "1"}], ids=str)
def test_so_is_a_true_one_that_the_file_hides(monkeypatch, form):
    data = bytearray(encoded(silence(30), **form))
    if form["suffix"] == "flac":
        data[22:26] = struct.pack(">I", 96_000)
    monkeypatch.setattr(container, "MAX_AUDIO_SECONDS", 10)
    with pytest.raises(InputTooLongError):
        checked(bytes(data))


def test_a_long_recording_is_never_held_whole():
    recording = Recording(encoded(silence(1200), "flac", rate=RATE))
    tracemalloc.start()
    for start in range(0, 1200 * RATE, 25 * RATE):
        recording.check_more()
        assert len(recording.read(start, 30 * RATE)) == min(30 * RATE, 1200 * RATE - start)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 5 * 30 * RATE * 4


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_file_with_random_bytes_changed_is_read_or_refused(suffix):
    good, endings = encoded(spoken(LINES[1])[:RATE], suffix), set()
    places = st.integers(0, 120) | st.integers(0, len(good) - 1)

    @settings(max_examples=60)
    @given(st.dictionaries(places, st.integers(0, 255), max_size=6))
    def attempt(changes):
        data = bytearray(good)
        for place, value in changes.items():
            data[place] = value
        try:
            endings.add(checked(bytes(data)).seconds < 100)
        except InputError:
            endings.add("refused")

    attempt()
    assert endings == {True, "refused"}
