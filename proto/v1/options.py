# Generated from inference.proto by `make stubs`. Do not edit.
"""The fields of GenerationOptions, for Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict


class OptionArguments(TypedDict, total=False):
    """One that is left out, or None, takes the model's default. See docs/api.md."""

    max_tokens: int | None
    min_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    seed: int | None
    repetition_penalty: float | None
    no_repeat_ngram_size: int | None
    num_beams: int | None
    length_penalty: float | None
    early_stopping: bool | None
    num_return_sequences: int | None
    stop: str | Sequence[str] | None
    ignore_eos: bool | None
    logprobs: bool | None
    top_logprobs: int | None
    truncate: bool | None
    skip_special_tokens: bool | None
    json_schema: Mapping[str, Any] | str | None
    regex: str | None
    choices: Sequence[str] | None
    min_p: float | None
    frequency_penalty: float | None
    presence_penalty: float | None
    logit_bias: Mapping[int, float] | None
    stop_token_ids: Sequence[int] | None
    echo: bool | None
    target_prefix: str | None


@dataclass(frozen=True, slots=True)
class Options:
    """As the caller gave them: None inherits."""

    max_tokens: int | None = None
    min_tokens: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None
    repetition_penalty: float | None = None
    no_repeat_ngram_size: int | None = None
    num_beams: int | None = None
    length_penalty: float | None = None
    early_stopping: bool | None = None
    num_return_sequences: int | None = None
    stop: Sequence[str] = ()
    ignore_eos: bool | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = None
    truncate: bool | None = None
    skip_special_tokens: bool | None = None
    json_schema: str | None = None
    regex: str | None = None
    choices: Sequence[str] = ()
    min_p: float | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    logit_bias: Mapping[int, float] | None = None
    stop_token_ids: Sequence[int] = ()
    echo: bool | None = None
    target_prefix: str | None = None


class OptionField(NamedTuple):
    kind: type
    is_repeated: bool
    about: str


OPTION_FIELDS = {
    'max_tokens': OptionField(int, False, 'The most new tokens, the end token included.'),
    'min_tokens': OptionField(int, False, 'The fewest new tokens: the end token is banned until then.'),
    'temperature': OptionField(float, False, '0 turns sampling off. Above 0 it turns off beams that the model would use by default.'),
    'top_k': OptionField(int, False, 'Samples from this many of the best tokens. 0 keeps every token.'),
    'top_p': OptionField(float, False, 'Samples from the best tokens that have this much probability.'),
    'seed': OptionField(int, False, 'With a seed, the same request gets the same answer.'),
    'repetition_penalty': OptionField(float, False, 'Above 1 it discourages repeats.'),
    'no_repeat_ngram_size': OptionField(int, False, 'No run of this many tokens occurs twice. 0 allows any.'),
    'num_beams': OptionField(int, False, 'Searches with this many beams.'),
    'length_penalty': OptionField(float, False, "A finished beam's score is divided by its length to this power, so higher favours longer."),
    'early_stopping': OptionField(bool, False, 'Ends a beam search as soon as num_beams sequences have finished.'),
    'num_return_sequences': OptionField(int, False, 'Sequences per prompt: independent samples, or the best beams.'),
    'stop': OptionField(str, True, 'The text ends before the first of these.'),
    'ignore_eos': OptionField(bool, False, 'Goes on past end tokens.'),
    'logprobs': OptionField(bool, False, "Returns each token's log-probability."),
    'top_logprobs': OptionField(int, False, 'Also returns this many of the best tokens at each position.'),
    'truncate': OptionField(bool, False, 'Cuts input that is too long, instead of refusing it.'),
    'skip_special_tokens': OptionField(bool, False, 'Leaves special tokens out of the text. True unless set.'),
    'json_schema': OptionField(str, False, 'Writes JSON that fits this schema. Give at most one of json_schema, regex and choices. A sequence that reaches max_tokens may be unfinished.'),
    'regex': OptionField(str, False, 'Writes text that matches all of this regular expression.'),
    'choices': OptionField(str, True, 'Writes one of these texts.'),
    'min_p': OptionField(float, False, "Samples only from tokens that have this share of the best one's probability. It applies after temperature, top_k and top_p."),
    'frequency_penalty': OptionField(float, False, "Is taken from a token's logit for each time that the answer already has it. From -2 to 2."),
    'presence_penalty': OptionField(float, False, 'Is taken from the logit of each token that the answer already has. From -2 to 2.'),
    'logit_bias': OptionField(dict, False, 'Is added to the logits of these token ids. From -100 to 100.'),
    'stop_token_ids': OptionField(int, True, 'The text ends before the first of these tokens.'),
    'echo': OptionField(bool, False, "Puts the prompt before the text. With logprobs, it also returns those of the prompt's tokens."),
    'target_prefix': OptionField(str, False, 'The answer starts with this text, and the model goes on from there.'),
}
