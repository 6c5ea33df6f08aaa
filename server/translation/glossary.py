"""A caller's terms, and where a passage uses them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from octavo.model.errors import InputError, quoted
from octavo.server.documents.passages import MARKS, Mark, Passage
from octavo.server.limits import MAX_GLOSSARY_TERMS, MAX_TERM_CHARACTERS
from octavo.server.text.words import is_in_word

_NOT_IN_TERM = re.compile(f"[\0-\x1f\x7f-\x9f\u2028\u2029{MARKS}]")
_KEY = 2  # characters, by which terms are looked up


class Glossary:
    """A term matches whole words. One in lower case matches in any case, and another as written."""

    def __init__(self, terms: Mapping[str, str]) -> None:
        if len(terms) > MAX_GLOSSARY_TERMS:
            raise InputError(
                "glossary", f"has {len(terms)} terms, and the limit is {MAX_GLOSSARY_TERMS}"
            )
        self._terms: dict[str, str] = {}
        lengths: dict[str, set[int]] = defaultdict(set)
        for given, wanted in terms.items():
            term, translation = _checked(given, given), _checked(wanted, given)
            if self._terms.setdefault(term, translation) != translation:
                raise InputError("glossary", f"has two translations of {quoted(term)}")
            lengths[term[:_KEY].lower()].add(len(term))
        self._lengths = {key: sorted(each, reverse=True) for key, each in lengths.items()}

    def protect(self, passage: Passage) -> Passage:
        return passage.marked(self._uses(passage.text)) if self._terms else passage

    def _uses(self, text: str) -> Iterator[tuple[int, int, Mark]]:
        """Of terms that start together, the longest wins."""
        done = 0
        for start in range(len(text)):
            if start < done or not _is_boundary(text, start):
                continue
            keys = (text[start : start + size].lower() for size in range(_KEY, 0, -1))
            for end in (start + length for key in keys for length in self._lengths.get(key, ())):
                used = text[start:end].replace("\xa0", " ")
                wanted = self._terms.get(used) or self._terms.get(used.lower())
                if wanted and end <= len(text) and _is_boundary(text, end):
                    yield start, (done := end), Mark("term", wanted)
                    break


def _checked(text: str, term: str) -> str:
    if not 0 < len(text.strip()) <= MAX_TERM_CHARACTERS or _NOT_IN_TERM.search(text):
        raise InputError(
            "glossary",
            f"the entry for {quoted(term)} needs a term and a translation, each one line of at "
            f"most {MAX_TERM_CHARACTERS} characters",
        )
    return text.strip()


def _is_boundary(text: str, index: int) -> bool:
    return not (0 < index < len(text) and is_in_word(text[index - 1]) and is_in_word(text[index]))
