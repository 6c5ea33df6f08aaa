"""Whisper against transformers: its features, its settings, and the tokens of a window."""

import shutil
from functools import cache

import numpy as np
import pytest
import torch
import transformers

from octavo.engine.backends.cuda.modes import MODES
from octavo.export.plan import Customization, plan_bundle
from octavo.export.verify.babble import babble
from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError
from octavo.model.language_codes import spoken_language, spoken_name
from octavo.model.log_mel import log_mel, mel_power
from octavo.server.models.defaults import with_defaults
from octavo.server.settings import Generation
from octavo.server.tasks import speech_model
from support import kept
from support.checkpoints import WHISPERS, edit_json
from support.emulation import StrictGpu
from support.hearing import SteppingLease, hear_alone, hear_together
from support.models import LocalModel
from support.speech import LINES, RATE, WHISPER_TINY, WhisperOracle, noise, spoken, talk
from support.tiers import slow

SOUNDS = [babble(text, voice)[: 2 * RATE] for voice, text in enumerate(LINES[:3])]
MANNERS = [
    {"timestamps": timestamps, "num_beams": beams}
    for timestamps in (True, False)
    for beams in (1, 3)
]
CROWD = [(sound, manner) for sound in SOUNDS for manner in MANNERS]
CROWD += [(SOUNDS[0], {"temperature": 0.7}), (SOUNDS[1], {"overlap": (70, 71)})]


@cache
def oracle(name):
    return WhisperOracle(kept.checkpoint(name))


def plan(folder, **given):
    return plan_bundle(Checkpoint(folder), Customization("m", **given))


def set_defaults(model, **settings):
    generation = model.manifest.generation.model_copy(update=settings)
    model.served.manifest = model.manifest.model_copy(update={"generation": generation})


@pytest.mark.parametrize("bands", [80, 128])
@pytest.mark.parametrize("seconds", [0.01, 3.21, 29.999, 30])
@pytest.mark.parametrize("level", [0, 0.01])
def test_the_features_are_those_of_transformers(bands, seconds, level):
    sound = np.resize(spoken(LINES[0])[3000:], round(seconds * RATE)) + noise(seconds, level)
    extractor = transformers.WhisperFeatureExtractor(feature_size=bands)
    expected = extractor(sound, sampling_rate=RATE).input_features[0].T
    np.testing.assert_allclose(log_mel(mel_power(sound, bands, 3000)), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("manner", MANNERS, ids=str)
@pytest.mark.parametrize("name", WHISPERS)
def test_each_shape_writes_the_tokens_of_transformers(bundle, name, manner):
    model = LocalModel(bundle(name), speculative_decoding=True)
    language = {"language": "de"} if model.manifest.speech.languages else {}
    for sound in SOUNDS:
        expected = oracle(name).first_window(sound, **manner, **language)
        assert len(expected) > 3
        assert hear_alone(model, sound, **manner, **language)[1].tokens == expected


@pytest.mark.parametrize("manner", MANNERS, ids=str)
@pytest.mark.parametrize("name", [WHISPER_TINY, slow("openai/whisper-base")])
def test_a_real_model_writes_the_tokens_of_transformers(bundle, name, manner):
    sound, model = talk(LINES[:4]), LocalModel(bundle(name), speculative_decoding=True)
    language, attempt = hear_alone(model, sound, language="", **manner)
    assert (language, attempt.tokens) == ("en", oracle(name).first_window(sound, **manner))


def test_the_language_the_task_the_prompt_and_the_scores_are_those_of_transformers(bundle):
    model, reference = LocalModel(bundle("whisper")), oracle("whisper")
    speech, start = model.manifest.speech, model.manifest.generation.start_token
    for sound in SOUNDS:
        features, prompt = reference.features(sound), [70, 71, 72]
        language, attempt = hear_alone(model, sound, "", prompt=prompt, translates=True)
        assert speech.languages[language] == reference.model.detect_language(features).item()
        options = {"language": f"<|{language}|>", "task": "translate"}
        options["prompt_ids"] = torch.tensor([speech.previous_token, *prompt])
        assert attempt.tokens == reference.first_window(sound, True, **options)

        logits = reference.model(features, decoder_input_ids=torch.tensor([[start]])).logits
        expected = logits[0, 0].softmax(0)[speech.no_speech_token].item()
        assert attempt.no_speech_prob == pytest.approx(expected, rel=1e-3)
        options |= {"return_dict_in_generate": True, "output_scores": True}
        output = reference.model.generate(
            features, return_timestamps=True, force_unique_generate_call=True, **options
        )
        best = torch.cat(output.scores).log_softmax(1).amax(1)
        assert attempt.avg_logprob == pytest.approx(best.mean().item(), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "settings", "manner"),
    [
        (WHISPER_TINY, {"min_length": 30}, {"timestamps": False}),
        ("whisper", {"renormalize_logits": True}, {"timestamps": True, "num_beams": 3}),
    ],
    ids=["min_length", "renormalize_logits"],
)
def test_a_checkpoint_s_generation_settings_are_followed(bundle, name, settings, manner):
    model = LocalModel(bundle(name))
    sounds = [spoken(LINES[1])] if name == WHISPER_TINY else SOUNDS
    usual = [hear_alone(model, sound, **manner)[1].tokens for sound in sounds]
    set_defaults(model, **settings)
    expected = [oracle(name).first_window(s, language="en", **manner, **settings) for s in sounds]
    assert [hear_alone(model, sound, **manner)[1].tokens for sound in sounds] == expected != usual


def test_a_forced_end_token_is_not_text_and_the_window_still_counts_as_cut(bundle):
    model, sound = LocalModel(bundle(WHISPER_TINY)), spoken(LINES[1])
    (end,) = model.manifest.generation.end_tokens
    set_defaults(model, max_tokens=5, forced_last_token=end)
    settings = {"max_new_tokens": 5, "forced_eos_token_id": end}
    expected = oracle(WHISPER_TINY).first_window(sound, False, **settings)
    _, attempt = hear_alone(model, sound, timestamps=False)
    assert (attempt.tokens, len(expected), attempt.is_cut) == (expected, 4, True)


def test_a_length_penalty_leaves_a_beam_s_mean_log_probability_alone(bundle):
    model, attempts = LocalModel(bundle(WHISPER_TINY)), []
    for penalty in (1, 0):
        model.served.manifest = with_defaults(model.manifest, Generation(length_penalty=penalty))
        attempts.append(hear_alone(model, spoken(LINES[1]), num_beams=3, timestamps=False)[1])
    assert attempts[0].tokens == attempts[1].tokens
    assert attempts[0].avg_logprob == pytest.approx(attempts[1].avg_logprob)


@pytest.mark.parametrize("precision", ["fp32", "int8", "int4"])
def test_a_window_is_heard_alike_alone_in_a_crowd_and_when_preempted(bundle, precision):
    folder = bundle("whisper", precision)
    alone = [hear_alone(LocalModel(folder), sound, **options) for sound, options in CROWD]
    assert hear_together(LocalModel(folder, speculative_decoding=True), CROWD) == alone
    tight = LocalModel(folder, pages=30, prefix_cache=False)
    assert hear_together(tight, CROWD) == alone
    assert tight.engine.stats.preemptions


def test_int8_gives_the_same_bits_on_every_instruction_set(bundle):
    folder = bundle("whisper", "int8")
    assert hear_together(LocalModel(folder, kernels="portable"), CROWD) == hear_together(
        LocalModel(folder), CROWD
    )


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("name", ["whisper", slow("whisper-english")])
def test_every_cuda_mode_gives_the_tokens_of_the_cpu(bundle, name, mode):
    expected, gpu = hear_together(LocalModel(bundle(name)), CROWD), StrictGpu()
    model = LocalModel(bundle(name, "fp16"), 400, gpu=gpu, mode=mode, overlaps=True)
    for (_, actual), (_, exact) in zip(hear_together(model, CROWD), expected, strict=True):
        assert actual.tokens == exact.tokens
        assert actual.avg_logprob == pytest.approx(exact.avg_logprob, abs=5e-3)
    assert (gpu.replays > 5) == mode.replays


@pytest.mark.parametrize("prefix_cache", [True, False])
def test_a_window_is_encoded_once_for_all_its_tries_and_in_a_step_of_its_own(
    bundle, monkeypatch, prefix_cache
):
    model = LocalModel(bundle("whisper"), prefix_cache=prefix_cache, source_tokens=68)
    model.engine.pool.idle_limit, windows, submit = 4 * 7, [], model.backend.submit

    def watch(step):
        windows.append(len(step.sources.features))
        submit(step)

    monkeypatch.setattr(speech_model, "_LEAST_LOGPROB", 0)  # so that every try is unsure
    monkeypatch.setattr(model.backend, "submit", watch)
    lease, sounds = SteppingLease(model), [np.roll(SOUNDS[0], n) for n in range(6)]
    options = {"language": "", "falls_back": True, "lease": lease}
    hear_together(model, [(sound, options) for sound in sounds])
    temperatures = [job.decoding.temperature for job in lease.jobs if job.decoding.wants_score]
    assert sorted(temperatures) == [each for each in (0, 0.2, 0.4, 0.6, 0.8, 1) for _ in sounds]
    assert (sum(windows), max(windows)) == (len(sounds), 1)
    assert model.engine.stats.input_tokens < 1.5 * 100 * len(sounds)


@pytest.mark.parametrize(
    ("settings", "language", "translates"),
    [
        ({}, "", False),
        ({"language": "german", "task": "translate"}, "de", True),
        ({"language": "<|jw|>", "forced_decoder_ids": [[1, 261]]}, "jw", False),
        ({"forced_decoder_ids": [[1, 261], [2, 263]]}, "de", True),
        ({"forced_decoder_ids": [[1, None], [2, 264]], "lang_to_id": None}, "", False),
    ],
)
def test_a_fine_tuned_model_keeps_its_language_and_task(checkpoint, settings, language, translates):
    speech = plan(checkpoint("whisper"), generation_config=settings).speech
    assert (speech.language, speech.translates) == (language, translates)
    assert speech.spoken == ["de", "en", "jw"]


@pytest.mark.parametrize(
    ("file", "change", "phrase"),
    [
        ("preprocessor_config.json", {"sampling_rate": 8000}, "sampling_rate"),
        ("preprocessor_config.json", {"feature_size": 128}, "feature_size"),
        ("preprocessor_config.json", {"chunk_length": 30}, "chunk_length"),
        ("generation_config.json", {"condition_on_prev_tokens": True}, "condition_on_prev_tokens"),
        ("generation_config.json", {"language": "klingon"}, "klingon"),
        ("generation_config.json", {"forced_decoder_ids": [1, 2]}, "forced_decoder_ids"),
        ("generation_config.json", {"begin_suppress_tokens": [9999]}, "9999"),
        ("config.json", {"architectures": ["WhisperForAudioClassification"]}, "architecture"),
        ("config.json", {"architectures": ["WhisperForCausalLM"]}, "WhisperForCausalLM"),
    ],
)
def test_what_would_change_the_answer_is_refused_by_name(
    checkpoint, tmp_path, file, change, phrase
):
    folder = shutil.copytree(checkpoint("whisper"), tmp_path / "model")
    edit_json(folder / file, **change)
    with pytest.raises(CheckpointError, match=phrase):
        plan(folder)


def test_the_flags_for_text_are_refused(checkpoint):
    with pytest.raises(CheckpointError, match="--max-source-tokens applies to models that read"):
        plan(checkpoint("whisper"), max_source_tokens=50)


def test_every_language_is_found_by_its_code_and_has_the_name_that_whisper_gives_it():
    names = transformers.models.whisper.tokenization_whisper.LANGUAGES
    assert {code: spoken_name(code) for code in names} == names
    for code, name in names.items():
        assert spoken_language(names, code) == spoken_language(names, name.title()) == code
    asked = "de-CH", "deu", "pt_BR", "jv", "nb", "zh-Hant", "Burmese", "xx", ""
    found = ["de", "de", "pt", "jw", "no", "zh", "my", "", ""]
    assert [spoken_language(names, each) for each in asked] == found
