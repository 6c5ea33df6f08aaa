"""Limits on one call. docs/api.md lists them, with those of model/bundle_tokenizer.py."""

from collections.abc import Sized

from octavo.server.errors import invalid

MAX_PROMPTS = 1024
LEAST_JOBS, JOBS_PER_PLACE = 2**15, 32  # that one call may come to: the larger counts
MAX_MESSAGES = 4096  # in one conversation
MAX_CALL_MESSAGES = 2**15
MAX_BEAMS = 64
MAX_RETURN_SEQUENCES = 128
MAX_TOP_LOGPROBS = 20
MAX_STOP_STRINGS = 32
MAX_STOP_CHARACTERS = 256
MAX_STOP_TOKENS = 64
MAX_BIASED_TOKENS = 1024
MAX_LOGPROBS = 2**20  # that one call may come to
MAX_REPEATED = 2**23  # characters and tokens of echoes and prefixes, in all of a call's sequences
MAX_CONTEXT_TOKENS = 2**16  # that a question is asked of
MAX_LABELS = 1024
MAX_HYPOTHESIS_CHARACTERS = 2**12  # of the template
MAX_ZERO_SHOT_TOKENS = 2**20  # in all of a call's pairs of a text and a hypothesis
MAX_FILLS = 100
MAX_TOKENIZED = 2**20  # tokens from one Tokenize call
MAX_GRAMMAR_CHARACTERS = 2**15
MAX_PATTERN_CHARACTERS = 2**11
MAX_SCHEMA_OBJECTS = 2**10
MAX_JSON_VALUES = 2**21  # in an HTTP body
MAX_JSON_FIELDS = 2**17  # of those, the fields, objects and arrays
MAX_SENTENCES = 2**15  # in one text to translate
MAX_DOCUMENT_CHARACTERS = 2**22
MAX_MARKUP = 2**18  # signs in one document: tags, brackets, emphasis and lines, by its format
MAX_GLOSSARY_TERMS = 2**14
MAX_TERM_CHARACTERS = 256
MAX_ALIGNED_SENTENCES = 256
MAX_AUDIO_SECONDS = 4 * 3600
MAX_AUDIO_CHANNELS = 8
SAMPLE_RATES = 4_000, 384_000  # the least and the most
MAX_ATTENTION_TOKENS = 512  # in each of the encoder and the decoder
MAX_ATTENTION_WEIGHTS = 2**21  # in one reply
MAX_ATTENTION_MAPS = 2**12
MAX_TEMPLATE_SECONDS = 2  # of CPU, for one conversation
MAX_TEMPLATE_BYTES = 2**30
MAX_TEMPLATE_CHARACTERS = 2**21  # that it adds to the messages
_INT32 = 2**31 - 1
_OPTION_RANGES: dict[str, tuple[float, float]] = {
    "max_tokens": (1, _INT32),
    "min_tokens": (0, _INT32),
    "temperature": (0, 1000),
    "top_k": (0, _INT32),
    "top_p": (0, 1),
    "min_p": (0, 1),
    "repetition_penalty": (0.01, 100),
    "frequency_penalty": (-2, 2),
    "presence_penalty": (-2, 2),
    "no_repeat_ngram_size": (0, _INT32),
    "num_beams": (1, MAX_BEAMS),
    "length_penalty": (-20, 20),
    "num_return_sequences": (1, MAX_RETURN_SEQUENCES),
    "top_logprobs": (0, MAX_TOP_LOGPROBS),
}


def check_ranges(options: object) -> None:
    """Of the generation options that it has."""
    for field, (least, most) in _OPTION_RANGES.items():
        value = getattr(options, field, None)
        if value is not None and not least <= value <= most:  # NaN fails too
            bounds = f"at least {least}" if most == _INT32 > value else f"from {least} to {most}"
            raise invalid(field, f"must be {bounds}, not {value}")
    if getattr(options, "top_p", None) == 0:
        raise invalid("top_p", "must be above 0")


def check_count(field: str, items: Sized, most: int, least: int = 1) -> None:
    if not least <= len(items) <= most:
        raise invalid(field, f"must have from {least} to {most} entries, and has {len(items)}")
