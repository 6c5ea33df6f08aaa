"""Structured output: a request's grammar, which says at each step which tokens may come next."""

import json
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass
from typing import Any, Self
from weakref import WeakValueDictionary

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper
from tokenizers import Tokenizer

from octavo.engine.jobs import ConstraintError
from octavo.model.bundle import Bundle
from octavo.model.errors import quoted
from octavo.server.errors import invalid
from octavo.server.limits import MAX_GRAMMAR_CHARACTERS, MAX_PATTERN_CHARACTERS, MAX_SCHEMA_OBJECTS
from octavo.server.text.dates import with_real_dates
from octavo.server.text.forced_text import END, Scout, UsualTokens
from octavo.server.text.spelling import Spelling

_LIMITS = LLParserLimits(verbose_errors=False, max_lexer_states=50_000)
# Spacing is fixed. Given a choice, a small model may write blanks until its tokens run out.
_JSON_OPTIONS: Any = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "lenient": False,
    "coerce_one_of": False,
}
_SPECIAL = b"\xff"  # llguidance never allows a token that starts with this
_ANY_TEXT = "start: /(?s:.*)/"  # which forces nothing
_STACK_BYTES = 2**28  # compiling recurses through every $ref. Only what it touches takes memory.

Recipe = tuple[str, str | tuple[str, ...], bool]  # the arguments of `Grammars.compile`


def start_compiler() -> ThreadPoolExecutor:
    """One thread, so that slow grammars keep no other prompt waiting, and take one core at most."""
    compiler = ThreadPoolExecutor(1, thread_name_prefix="octavo-grammars")
    usual = threading.stack_size(_STACK_BYTES)
    compiler.submit(int)  # starts the thread
    threading.stack_size(usual)
    return compiler


class Grammar:
    """One sequence's place in a grammar."""

    def __init__(
        self, recipe: Recipe, matcher: LLMatcher, scout: Scout, usual: UsualTokens
    ) -> None:
        self.recipe, self._matcher, self._scout, self._usual = recipe, matcher, scout, usual
        self.mask = self._next_mask()

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)  # a fault stays in the matcher
        self._scout.accept(self._usual.spell(token))
        self.mask = self._next_mask()

    def fork(self) -> Self:
        other = copy(self)
        other._matcher, other._scout = self._matcher.deep_copy(), self._scout.fork()
        return other

    def _next_mask(self) -> bytes:
        allowed = _allowed_tokens(self.recipe[0], self._matcher)
        usual = [token for token in self._usual.next_tokens(self._scout) if allowed[token]]
        if not usual:
            return allowed
        mask = bytearray(len(allowed))
        for token in usual:
            mask[token] = allowed[token]
        return bytes(mask)


class _Lexicon:
    """A vocabulary as llguidance takes it. Making it holds the GIL, and takes tens of MiB."""

    def __init__(self, tokenizer: Tokenizer, size: int, end_tokens: Sequence[int]) -> None:
        spelling = Spelling(tokenizer)
        tokens = [
            spelling.of(n) if spelling.is_text(n) else _SPECIAL + b"%d" % n for n in range(size)
        ]
        wrapper = TokenizerWrapper(_Vocabulary(tokens, end_tokens[0]))
        self.vocabulary = LLTokenizer(wrapper, eos_token=[*end_tokens])
        self.usual = UsualTokens(tokenizer, tokens)
        single = [*(bytes([byte]) for byte in range(END)), _SPECIAL + b"end"]
        self.single_bytes = LLTokenizer(TokenizerWrapper(_Vocabulary(single, END)), slices=[])
        spaced = next((n for n, each in enumerate(tokens) if each[:1] == b" " != each), 0)
        self.drops_first_space = not tokenizer.decode([spaced]).startswith(" ")


_lexicons = WeakValueDictionary[tuple[Tokenizer, int, tuple[int, ...]], _Lexicon]()


class Grammars:
    """Compiles grammars for one model, which does not hold the GIL."""

    def __init__(self, bundle: Bundle, spelling: Spelling, is_in_fleet: bool = False) -> None:
        manifest, end_tokens = bundle.manifest, bundle.manifest.generation.end_tokens
        self._has_grammars = bool(end_tokens and spelling.is_exact)
        self._key = bundle.tokenizer.output, manifest.vocabulary_size, end_tokens
        # Such a bundle, as Marian's, may know only how its sources are split.
        self._knows_usual = not manifest.source_shares_ids
        self._lexicon = _lexicons.get(self._key)
        # A fleet may have dozens of models, and only chat models often get a grammar.
        if self._has_grammars and (manifest.chat_template or not is_in_fleet):
            self._prepare()

    def _prepare(self) -> _Lexicon:
        self._lexicon = self._lexicon or _lexicons.get(self._key) or _Lexicon(*self._key)
        return _lexicons.setdefault(self._key, self._lexicon)

    def compile(self, field: str, given: str | Sequence[str], starts_text: bool) -> Grammar:
        """`field` is json_schema, regex or choices. Without `starts_text` it continues a prompt."""
        if not self._has_grammars:
            raise invalid(field, "needs a model with an end token, and a BPE or unigram tokenizer")
        lexicon = self._prepare()
        space = '" "' if starts_text and lexicon.drops_first_space else ""
        # Its forcing would scan all of a long fixed text at once. A `Scout` goes a little way.
        top = {"lark_grammar": f'%llguidance {{"no_forcing": true}}\nstart: {space} @body'}
        try:
            whole = json.dumps({"grammars": [top, _body(field, given) | {"name": "body"}]})
            matcher = LLMatcher(lexicon.vocabulary, whole, log_level=0, limits=_LIMITS)
            scouted = whole if self._knows_usual else _ANY_TEXT
            scout = Scout(LLMatcher(lexicon.single_bytes, scouted, log_level=0, limits=_LIMITS))
            recipe = field, given if isinstance(given, str) else tuple(given), starts_text
            return Grammar(recipe, matcher, scout, lexicon.usual)
        except ConstraintError as error:
            raise invalid(field, error.cause) from error
        except (ValueError, RecursionError) as error:
            raise invalid(field, str(error)) from error


def _body(field: str, given: str | Sequence[str]) -> dict[str, Any]:
    if not isinstance(given, str):
        _check_size(len(given) + sum(map(len, given)), MAX_GRAMMAR_CHARACTERS, "characters")
        listed = " | ".join(json.dumps(choice, ensure_ascii=False) for choice in given)
        return {"lark_grammar": "start: CHOICE\nCHOICE: " + listed.replace("\x7f", "\\u007f")}
    if field == "regex":
        _check_size(len(given), MAX_PATTERN_CHARACTERS, "characters")
        grammar = LLMatcher.grammar_from_regex(given)
    else:
        _check_schema(given)
        grammar = LLMatcher.grammar_from_json_schema(
            with_real_dates(given), overrides=_JSON_OPTIONS
        )
    body: dict[str, Any] = json.loads(grammar)["grammars"][0]
    return body


def _check_schema(text: str) -> None:
    """Work grows faster than these counts, and a long pattern's falls on the engine's thread."""
    _check_size(len(text), MAX_GRAMMAR_CHARACTERS, "characters")
    objects: list[dict[str, Any]] = []

    def note(found: dict[str, Any]) -> dict[str, Any]:
        objects.append(found)
        return found

    json.loads(text, object_hook=note)
    _check_size(len(objects), MAX_SCHEMA_OBJECTS, "objects")
    for each in objects:
        _check_exact([each.get("enum"), each.get("const")])
    patterns = {each["pattern"] for each in objects if isinstance(each.get("pattern"), str)}
    for each in objects:
        if isinstance(by_pattern := each.get("patternProperties"), dict):
            patterns.update(by_pattern)
    _check_size(sum(map(len, patterns)), MAX_PATTERN_CHARACTERS, "characters of patterns")


def _check_exact(value: Any) -> None:
    """llguidance reads a number as a double, and would write that in its place."""
    if isinstance(value, list):
        for item in value:
            _check_exact(item)
    elif isinstance(value, int) and abs(value) > 2**53:
        raise ValueError(f"cannot write {quoted(str(value))} exactly. Give it as a string.")


def _check_size(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise ValueError(f"has {count} {unit}, and the limit is {limit}. Make it smaller.")


def _allowed_tokens(field: str, matcher: LLMatcher) -> bytes:
    mask = matcher.compute_logit_bias()
    if not matcher.is_error():
        return mask
    cause = " ".join(matcher.get_error().removesuffix("<non-verbose/>").split())[:400]
    if cause.startswith("NoExtension"):
        cause = "nothing matches it, or it needs a character that the model lacks, as T5 lacks {"
    elif "coerce_one_of" in cause:
        cause = "oneOf cannot be enforced here. Use anyOf."
    raise ConstraintError(field, cause)


@dataclass
class _Vocabulary:
    """What llguidance asks of a tokenizer. It would encode text only to force tokens."""

    tokens: list[bytes]
    eos_token_id: int
    bos_token_id: None = None

    def __call__(self, text: bytes) -> list[int]:
        return []
