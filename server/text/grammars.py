"""Structured output: a request's grammar, which says at each step which tokens may come next."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from octavo.model.manifest import Manifest
from octavo.server.engine.jobs import ConstraintError
from octavo.server.errors import invalid
from octavo.server.limits import MAX_GRAMMAR_CHARACTERS
from octavo.server.text.prompts import Prompts

_LIMITS = LLParserLimits(verbose_errors=False, max_lexer_states=50_000)
# One way to space JSON. Given a choice, a small model may write blanks until its tokens run out.
_SPACING: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_SPECIAL = b"\xff"  # llguidance never allows a token that starts with this


class Grammar:
    """One sequence's place in a grammar."""

    def __init__(self, matcher: LLMatcher, mask: bytes) -> None:
        self._matcher, self.mask = matcher, mask

    def accept(self, token: int) -> None:
        if not self._matcher.consume_token(token):
            raise ConstraintError(_explain(self._matcher))
        self.mask = _next_mask(self._matcher)

    def fork(self) -> Self:
        return type(self)(self._matcher.deep_copy(), self.mask)


class Grammars:
    """Compiles grammars for one model. Making it holds the GIL; compiling does not."""

    def __init__(self, prompts: Prompts, manifest: Manifest) -> None:
        spelling, size, end_tokens = (
            prompts.spelling,
            manifest.vocabulary_size,
            manifest.generation.end_tokens,
        )
        self._vocabulary: LLTokenizer | None = None
        if end_tokens and spelling.is_exact:
            tokens = [
                spelling.of(n) if spelling.is_text(n) else _SPECIAL + b"%d" % n for n in range(size)
            ]
            wrapper = TokenizerWrapper(_Vocabulary(tokens, end_tokens[0]))
            self._vocabulary = LLTokenizer(wrapper, eos_token=[*end_tokens], slices=[])
            spaced = next((n for n, each in enumerate(tokens) if each[:1] == b" " != each), 0)
            self._drops_first_space = not prompts.output_tokenizer.decode([spaced]).startswith(" ")

    def compile(self, field: str, given: str | Sequence[str], starts_text: bool) -> Grammar:
        """`field` is json_schema, regex or choices. Without `starts_text` it continues a prompt."""
        if not self._vocabulary:
            raise invalid(field, "needs a model with an end token, and a BPE or unigram tokenizer")
        size = len(given) + (0 if isinstance(given, str) else sum(map(len, given)))
        if size > MAX_GRAMMAR_CHARACTERS:
            raise invalid(
                field, f"has {size} characters, and the limit is {MAX_GRAMMAR_CHARACTERS}"
            )
        space = '" "' if starts_text and self._drops_first_space else ""
        # Forcing would scan all of a long fixed text at once, on the engine's thread.
        top = {"lark_grammar": f'%llguidance {{"no_forcing": true}}\nstart: {space} @body'}
        try:
            whole = json.dumps({"grammars": [top, _body(field, given) | {"name": "body"}]})
            matcher = LLMatcher(self._vocabulary, whole, log_level=0, limits=_LIMITS)
            return Grammar(matcher, _next_mask(matcher))
        except (ValueError, ConstraintError) as error:
            raise invalid(field, str(error)) from error


def _body(field: str, given: str | Sequence[str]) -> dict[str, Any]:
    if not isinstance(given, str):
        listed = " | ".join(json.dumps(choice, ensure_ascii=False) for choice in given)
        return {"lark_grammar": f"start: CHOICE\nCHOICE: {listed}"}
    if field == "regex":
        grammar = LLMatcher.grammar_from_regex(given)
    else:
        grammar = LLMatcher.grammar_from_json_schema(given, defaults=_SPACING)
    body: dict[str, Any] = json.loads(grammar)["grammars"][0]
    return body


def _next_mask(matcher: LLMatcher) -> bytes:
    mask = matcher.compute_logit_bias()
    if matcher.is_error():
        raise ConstraintError(_explain(matcher))
    return mask


def _explain(matcher: LLMatcher) -> str:
    cause = " ".join(matcher.get_error().removesuffix("<non-verbose/>").split())[:400]
    if cause.startswith("NoExtension"):
        return "no text that the model's tokens can spell matches it"
    return cause


@dataclass
class _Vocabulary:
    """What llguidance asks of a tokenizer. It encodes text only to force tokens."""

    tokens: list[bytes]
    eos_token_id: int
    bos_token_id: None = None

    def __call__(self, text: bytes) -> list[int]:
        return []
