"""Finds the field that a caller meant, where a body has one that its route lacks."""

import json
import re
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from typing import Any, NamedTuple, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

Names = tuple[str, ...]

_LEAVE_OUT = "Leave it out."
_LONGEST_NAME = 64
_NEAR = 0.85  # below it are other settings, such as top_a and add_special_tokens
# Our names for one thing, likeliest first, and other names for it: mostly those of vLLM,
# CTranslate2, transformers and text-embeddings-inference.
_SAME_THINGS = {
    "prompts prompt texts inputs input documents text content context": (
        "sentences sequences passages docs contents source_sentence"
    ),
    "messages": "prompts prompt inputs input text conversation",
    "prompt": "messages source",
    "token_ids ids prompt": "prompt_token_ids input_ids tokens start_tokens",
    "query question": "text_1",
    "documents text_pair": "text_2",
    "model": "model_id model_name",
    "source": "src_lang source_lang source_language",
    "target": "tgt_lang target_lang target_language text_target",
    "max_tokens": (
        "max_new_tokens max_length max_decoding_length max_completion_tokens max_output_tokens"
    ),
    "min_tokens": "min_new_tokens min_length min_decoding_length",
    "temperature": "sampling_temperature do_sample",
    "top_k top_n": "sampling_topk",
    "top_p": "sampling_topp",
    "seed": "random_seed",
    "num_beams": "use_beam_search beam_size beam_width best_of",
    "num_return_sequences n": "num_hypotheses",
    "stop": "stop_strings stop_sequences",
    "stop_token_ids": "eos_token_id end_token",
    "logprobs": "return_scores return_log_probs output_scores",
    "echo": "prompt_logprobs return_full_text include_prompt_in_result",
    "logit_bias": "sequence_bias suppress_tokens",
    "truncate": "truncate_prompt_tokens truncation max_input_length",
    "response_format json_schema": "guided_json structured_outputs guided_decoding",
    "regex": "guided_regex",
    "choices": "guided_choice",
    "labels": "candidate_labels",
    "return_documents": "return_text",
    "multi_label": "multi_class",
    "dimensions": "truncate_dim",
    "align": "return_attention",
    "options": "parameters sampling_params generation_config generate_kwargs extra_body",
}


class _Place(NamedTuple):
    """A field, somewhere in a body."""

    names: Names  # from the top
    are_lists: tuple[bool, ...]  # for each of those
    field: FieldInfo

    @property
    def path(self) -> str:
        outer = zip(self.names[:-1], self.are_lists, strict=False)
        return "".join(f"{name}{'[0]' * is_list}." for name, is_list in outer) + self.names[-1]


def advice_on(name: str, within: Names, body: type[BaseModel]) -> str:
    """For `name` in the object that `within` leads to."""
    name = _plain(name[:_LONGEST_NAME])
    places = [each for each in _places_in(body) if each.names != within[: len(each.names)]]
    meant = [name, name + "s", name.removesuffix("s"), *_synonyms_of(name)]

    def distance(place: _Place) -> tuple[int, int]:
        """A field that is inside some other list is the least likely."""
        shared = sum(place.names[:depth] == within[:depth] for depth in range(1, len(within) + 1))
        return sum(place.are_lists[shared:-1]), meant.index(_plain(place.names[-1]))

    if found := [each for each in places if _plain(each.names[-1]) in meant]:
        return _recommend(min(found, key=lambda each: (*distance(each), len(each.names))))
    if "options" in meant and not within:
        return "Put its fields at the top of the body."
    if name == "stream" and not within and "options" in body.model_fields:
        return "/v1/completions and /v1/chat/completions stream."
    if near := [each for each in places if _is_misspelling(name, _plain(each.names[-1]))]:
        return f"Did you mean {min(near, key=lambda each: len(each.names)).path}?"
    return _LEAVE_OUT


def shape_at(names: Names, body: type[BaseModel]) -> str | None:
    """Of a field that takes only a list or an object."""
    return next((_shape_of(each.field) for each in _places_in(body) if each.names == names), None)


def _recommend(place: _Place) -> str:
    if shape := _shape_of(place.field):
        return f"Use {place.path}, as in {shape}."
    about = re.split(r"(?<=\.) ", place.field.description or "")[0]
    return f"Use {place.path}: {about[0].lower()}{about[1:]}" if about else f"Use {place.path}."


def _plain(name: str) -> str:
    """So that maxTokens, max-tokens and max_tokens are one name."""
    return re.sub(r"[-_ ]", "", name).lower()


def _synonyms_of(name: str) -> Iterator[str]:
    for ours, theirs in _SAME_THINGS.items():
        if name in map(_plain, f"{ours} {theirs}".split()):
            yield from map(_plain, ours.split())


def _is_misspelling(given: str, name: str) -> bool:
    return sorted(given) == sorted(name) or SequenceMatcher(None, given, name).ratio() >= _NEAR


def _places_in(
    body: type[BaseModel], names: Names = (), are_lists: tuple[bool, ...] = ()
) -> Iterator[_Place]:
    for name, field in _fields_of(body).items():
        kinds = [*_kinds_in(field.annotation)]
        place = _Place((*names, name), (*are_lists, list in kinds), field)
        yield place
        for inner in dict.fromkeys(filter(_is_object, kinds)):
            yield from _places_in(inner, place.names, place.are_lists)


def _fields_of(body: type[BaseModel]) -> Mapping[str, FieldInfo]:
    return {field.alias or name: field for name, field in body.model_fields.items()}


def _kinds_in(annotation: Any) -> Iterator[Any]:
    """The classes that it has, outermost first and without None."""
    origin = get_origin(annotation)
    if origin in (list, dict):
        yield origin
    elif origin is None and isinstance(annotation, type) and annotation is not type(None):
        yield annotation
    for inner in get_args(annotation):
        yield from _kinds_in(inner)


def _is_object(kind: type) -> bool:
    return issubclass(kind, BaseModel)


def _shape_of(field: FieldInfo) -> str | None:
    sample = _sample_of(field)
    return json.dumps(sample) if isinstance(sample, list | dict) else None


def _sample_of(field: FieldInfo) -> Any:
    """The least that it takes, in its first form."""

    def sample(kind: Any = str, *inner: Any) -> Any:
        if kind is list:
            return [sample(*inner)]
        if not _is_object(kind):
            return {int: 1, float: 0.5, bool: True, dict: None}.get(kind, "...")
        fields = _fields_of(kind)
        needed = [name for name, each in fields.items() if each.is_required()] or [*fields][:1]
        return {name: _sample_of(fields[name]) for name in needed}

    return sample(*_kinds_in(field.annotation))
