"""Where windows start and end, and what is kept of their answers."""

from functools import cache
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from octavo.server.speech.recording import Recording
from octavo.server.speech.segments import is_sparse, settle
from octavo.server.speech.subtitles import write_subtitles
from octavo.server.speech.windows import Window, Windows
from support.speech import LINES, RATE, encoded, noise, silence, spoken, talk

FIRST = 1000  # the token of the first timestamp


def windows_of(sound):
    windows, start, found = Windows(Recording(encoded(sound)), 80, 1500), 0, []
    while (window := windows.at(start)) is not None:
        found += [window] * isinstance(window, Window)
        start = window.start + window.length if isinstance(window, Window) else window
    return found


@cache
def running_on():
    return windows_of(talk(LINES, pause=0))[0]


def time(seconds):
    return FIRST + round(50 * seconds)


def rumble(seconds):
    spectrum = np.fft.rfft(noise(seconds, 1))
    sound = np.fft.irfft(spectrum / np.maximum(np.arange(len(spectrum)), 10 * seconds))
    return (0.03 * sound / sound.std()).astype(np.float32)


@pytest.mark.parametrize(
    "sound",
    [
        silence(60),
        silence(0.1),
        noise(60, 3e-5),
        noise(60.5, 0.1),
        rumble(60),
        np.float32(0.02 * np.sin(np.arange(60 * RATE) / 51)),
        noise(60, 1e-3) + 0.5 * np.float32(np.arange(60 * RATE) % 50_000 == 7),
    ],
    ids=["silence", "a moment", "dither", "hiss", "rumble", "hum", "clicks"],
)
def test_what_does_not_rise_and_fall_has_no_window(sound):
    assert windows_of(sound) == []


@pytest.mark.parametrize(("gain", "level"), [(1, 0), (0.003, 0), (1, 0.15)])
def test_speech_is_found_however_quiet_or_noisy_and_its_window_starts_just_before_it(gain, level):
    sound = np.concatenate([silence(44), gain * spoken(LINES[0]), silence(40)])
    (window,) = windows_of(sound + noise(len(sound) / RATE, level))
    assert 4350 <= window.start <= 4400
    assert window.is_faint == (gain < 1)


def test_a_word_that_is_cut_close_is_heard():
    assert len(windows_of(spoken(LINES[0])[3000:7000])) == 1


def test_a_window_ends_in_a_pause():
    first, second = windows_of(sound := talk(LINES))
    assert 2500 <= first.length == second.start < 3000
    assert np.abs(sound[160 * first.length - 800 :][:1600]).max() < 0.02


def test_where_speech_runs_on_the_next_window_writes_the_last_segment_again():
    window = running_on()
    end = time(window.length / 100 - 0.2)
    tokens = [time(0), 1, 2, time(20), time(20), 3, 4, 5, 6, 7, end]
    stretches, advance, overlap = settle(window, tokens, FIRST, 64)
    assert abs(advance - 2000) <= 25
    assert overlap == (3, 4)
    assert [each.tokens for each in stretches] == [tokens[:4], tokens[4:]]


@given(st.lists(st.integers(0, 1500) | st.none(), max_size=12))
def test_any_answer_advances_and_keeps_its_segments_in_order(marks):
    window, times = running_on(), iter(sorted(each for each in marks if each is not None))
    tokens = [7 if each is None else FIRST + next(times) for each in marks]
    stretches, advance, overlap = settle(window, tokens, FIRST, 64)
    assert 25 <= advance <= window.length
    edges = [edge for each in stretches for edge in each[:2]]
    assert all(a <= b for a, b in pairwise([0, *edges, window.length]))
    assert all(each.end <= advance for each in stretches[: -1 if overlap else None])


def test_what_the_model_makes_up_for_a_silence_is_left_out():
    (window,) = windows_of(np.concatenate([spoken(LINES[0]), silence(20)]))
    tokens = [time(0), 1, time(4), time(15), 2, time(17)]
    assert [each.tokens for each in settle(window, tokens, FIRST, 64).stretches] == [tokens[:3]]


def test_a_segment_that_is_timed_over_a_pause_ends_with_its_sound():
    (window,) = windows_of(np.concatenate([sound := spoken(LINES[0]), silence(20)]))
    (stretch,) = settle(window, [time(0), 1, time(15)], FIRST, 64).stretches
    assert 0.5 < stretch.end / 100 - len(sound) / RATE <= 1.1


@pytest.mark.parametrize(("count", "is_little"), [(4, True), (30, False)])
def test_long_sound_with_little_text_is_noticed(count, is_little):
    stretches = settle(running_on(), [time(0), *[7] * count, time(12)], FIRST, 64).stretches
    assert is_sparse(running_on(), stretches) == is_little


def test_a_segment_s_text_stays_text_in_subtitles():
    segment = SimpleNamespace(start=3599.9996, end=3661.5, text=" <b>a\n\nb --> {\\an8} &")
    assert "".join(write_subtitles([segment], "srt")) == (
        "1\n01:00:00,000 --> 01:01:01,500\n< b>a b -- > { \\an8} &\n\n"
    )
    assert "".join(write_subtitles([segment], "vtt")) == (
        "WEBVTT\n\n01:00:00.000 --> 01:01:01.500\n&lt;b&gt;a b --&gt; {\\an8} &amp;\n\n"
    )
