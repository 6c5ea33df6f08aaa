"""Checks a request's generation options, and fills them in from the model's defaults."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from octavo.engine.jobs import Decoding
from octavo.model.manifest import GenerationDefaults, Manifest
from octavo.proto.v1.options import OPTION_FIELDS, Options
from octavo.server import limits
from octavo.server.errors import CallError, invalid

T = TypeVar("T")

DEFAULT_MAX_TOKENS = 256
STRUCTURES = ("json_schema", "regex", "choices")
_UNSTRUCTURED = ("min_tokens", "no_repeat_ngram_size", "ignore_eos", "target_prefix")
_NEED_SELECT_V2 = ("min_p", "frequency_penalty", "presence_penalty", "logit_bias")
_MOST_BIAS = 100
# The engine gets these by name: the request's value, or else the bundle's, or else its own default.
_PASSED_ON = [name for name in Decoding._fields if name in OPTION_FIELDS]
INHERITED = OPTION_FIELDS.keys() & GenerationDefaults.model_fields.keys()


def structures(options: Options) -> list[tuple[str, str | Sequence[str]]]:
    """Each field that constrains the output, with its value."""
    if options.json_schema is None and options.regex is None and not options.choices:
        return []
    given = ((name, getattr(options, name)) for name in STRUCTURES)
    return [(name, value) for name, value in given if value or value == ""]


@dataclass(frozen=True, slots=True)
class Strategy:
    temperature: float
    num_beams: int
    sequences_per_prompt: int
    jobs_per_prompt: int  # samples are independent jobs; beams are one


def choose_strategy(options: Options, defaults: GenerationDefaults, streams: bool) -> Strategy:
    _check(options)
    beams, temperature = options.num_beams, options.temperature
    if beams is None:
        beams = 1 if streams or temperature or structures(options) else defaults.num_beams
    if temperature is None:
        temperature = defaults.temperature if beams == 1 else 0.0
    if beams > 1 and streams:
        raise invalid("num_beams", "cannot be streamed: the best beam is known only at the end")
    if beams > 1 and temperature:
        raise invalid("num_beams", "cannot be combined with a temperature above 0")
    count = options.num_return_sequences or 1
    if count > beams and not temperature:
        raise invalid("num_return_sequences", f"{count} needs as many beams, or a temperature")
    return Strategy(temperature, beams, count, count if beams == 1 else 1)


def check_against(options: Options, manifest: Manifest) -> None:
    """For what only some models and bundles can do."""
    lacking = [name for name in _NEED_SELECT_V2 if getattr(options, name)]
    if options.echo and manifest.max_source_tokens:
        raise invalid(
            "echo", "needs a model that continues its prompt. Score gives log-probabilities."
        )
    if options.echo and (options.logprobs or options.top_logprobs):
        lacking.append("echo")
    if options.target_prefix:
        check_splits_targets("target_prefix", manifest)
    if lacking and manifest.selection_version == 1:
        raise invalid(lacking[0], "needs a bundle from this release. Export the model again.")
    size = manifest.vocabulary_size
    for field in ("logit_bias", "stop_token_ids"):
        for token in getattr(options, field) or ():
            if not 0 <= token < size:
                raise invalid(field, f"token id {token} is outside the vocabulary of {size}")


def check_splits_targets(field: str, manifest: Manifest) -> None:
    if manifest.family == "marian" and not manifest.has_target_pieces:
        raise invalid(field, "needs the checkpoint's target.spm. Export the model again, with it.")


def input_room(options: Options, manifest: Manifest) -> int:
    """The most tokens that a prompt may have."""
    if manifest.max_source_tokens:
        return manifest.max_source_tokens
    context = manifest.context_length
    if not options.truncate:
        return context - 1
    wanted = options.max_tokens or min(
        manifest.generation.max_tokens or DEFAULT_MAX_TOKENS, context // 2
    )
    if wanted >= context:
        raise _too_many_tokens(wanted, 1, context)
    return context - wanted


def resolve(
    options: Options,
    strategy: Strategy,
    manifest: Manifest,
    prompt_length: int,
    usual_max_tokens: int = DEFAULT_MAX_TOKENS,  # where neither request nor bundle has one
) -> Decoding:
    """`prompt_length` counts what the decoder starts from."""
    defaults, room = manifest.generation, manifest.context_length - prompt_length
    if options.max_tokens and options.max_tokens > room:
        raise _too_many_tokens(options.max_tokens, prompt_length, manifest.context_length)
    if options.min_tokens and options.min_tokens > (options.max_tokens or room):
        raise invalid("min_tokens", f"is more than the {options.max_tokens or room} tokens allowed")
    inherited = default_max_tokens(defaults, prompt_length, usual_max_tokens)
    max_tokens = options.max_tokens or min(max(inherited, options.min_tokens or 0), room)
    min_tokens = _given(defaults.min_tokens, max(0, defaults.min_length - prompt_length))
    values: dict[str, Any] = {name: getattr(defaults, name) for name in INHERITED}
    values |= {"min_tokens": min_tokens, "min_p": defaults.min_p or 0.0}
    if structures(options):  # these bans could leave a grammar no token
        values |= {"min_tokens": 0, "no_repeat_ngram_size": 0}
    values |= {name: given for name in _PASSED_ON if (given := getattr(options, name)) is not None}
    logprobs = bool(options.logprobs or options.top_logprobs)
    end_tokens = *(() if options.ignore_eos else defaults.end_tokens), *options.stop_token_ids
    values |= {
        "max_tokens": max_tokens,
        "end_tokens": frozenset(end_tokens),
        "logit_bias": tuple(options.logit_bias.items()) if options.logit_bias else (),
        "forced_first_token": defaults.forced_first_token if prompt_length == 1 else None,
        "forced_last_token": None if options.ignore_eos else defaults.forced_last_token,
        "temperature": strategy.temperature,
        "num_beams": strategy.num_beams,
        "num_results": strategy.sequences_per_prompt // strategy.jobs_per_prompt,
        "renormalizes": defaults.renormalize_logits,
        "logprobs": logprobs,
        "scored_tokens": prompt_length - 1 if options.echo and logprobs else 0,
    }
    return Decoding(**values)


def default_max_tokens(
    defaults: GenerationDefaults, prompt_length: int, otherwise: int = DEFAULT_MAX_TOKENS
) -> int:
    if defaults.max_tokens:
        return defaults.max_tokens
    if defaults.max_length and defaults.max_length > prompt_length:
        return defaults.max_length - prompt_length
    return otherwise


def _check(options: Options) -> None:
    limits.check_ranges(options)
    if given := structures(options):
        clashes = [field for field, _ in given[1:]]
        clashes += [name for name in _UNSTRUCTURED if getattr(options, name)]
        if clashes := clashes + ["num_beams"] * ((options.num_beams or 1) > 1):
            raise invalid(clashes[0], f"cannot be combined with {given[0][0]}")
    if options.logit_bias:
        limits.check_count("logit_bias", options.logit_bias, limits.MAX_BIASED_TOKENS)
        if not all(abs(bias) <= _MOST_BIAS for bias in options.logit_bias.values()):
            raise invalid("logit_bias", f"each must be from -{_MOST_BIAS} to {_MOST_BIAS}")
    limits.check_count("stop_token_ids", options.stop_token_ids, limits.MAX_STOP_TOKENS, least=0)
    limits.check_count("stop", options.stop, limits.MAX_STOP_STRINGS, least=0)
    if options.stop and not all(
        0 < len(text) <= limits.MAX_STOP_CHARACTERS for text in options.stop
    ):
        raise invalid("stop", f"each must have from 1 to {limits.MAX_STOP_CHARACTERS} characters")


def _too_many_tokens(wanted: int, prompt_length: int, context: int) -> CallError:
    message = (
        f"{wanted} new tokens after a prompt of {prompt_length} exceed the context of {context}. "
        f"Ask for {context - prompt_length} at most."
    )
    return CallError("INPUT_TOO_LONG", message, "max_tokens")


def _given(value: T | None, default: T) -> T:
    return default if value is None else value
