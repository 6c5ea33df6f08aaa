"""Whether spans, tags and terms survive, and what they do to the other words."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sacrebleu.metrics.bleu import BLEU

from octavo.client import Client

LINES = 300
SPANS = {
    "URLs and addresses": ["https://example.org/shop?Size=42&colour=blue", "ann@example.org"],
    "file names and code": ["Report.PDF", "src/main.py", "`make test`", "max_tokens"],
    "placeholders": ["{name}", "{{name}}", "%s", "%(name)s", "${name}", "{count}", "%d"],
    "characters": ["µm", "10^3", "Фёдор", "©", "字"],
}
_TERMS = 30


class Lines(NamedTuple):
    client: Client
    source: list[str]
    references: list[str]
    files: list[Path]
    model: str
    other: str | None  # an `octavo` program

    def translate(self, lines: Sequence[str], **fields: Any) -> tuple[list[str], int]:
        """With the number of lines that took the last resort."""
        text = "\n".join(lines)
        translation = self.client.translate(text, target="de", **fields)
        resorts = (each for each in translation.warnings if each.kind == "last_resort")
        return translation.text.split("\n"), len({text.count("\n", 0, w.start) for w in resorts})

    def bleu(self, lines: Sequence[str]) -> float:
        return float(BLEU().corpus_score(lines, [self.references[: len(lines)]]).score)


def in_middle(line: str, span: str) -> str:
    words = line.split()
    return " ".join([*words[: len(words) // 2], span, *words[len(words) // 2 :]])


def spans(lines: Lines) -> None:
    """A span in the middle of each of 300 lines. BLEU is of the other words."""
    source = lines.source[:LINES]
    print(f"  untouched: BLEU {lines.bleu(lines.translate(source)[0]):.2f}")
    for kind, own in SPANS.items():
        put = (own * LINES)[:LINES]
        written, resorts = lines.translate([*map(in_middle, source, put)])
        kept = sum(line.count(span) == 1 for line, span in zip(written, put, strict=True))
        others = [line.replace(span, "") for line, span in zip(written, put, strict=True)]
        _show(kind, kept, resorts, lines.bleu(others))


def tags(lines: Lines) -> None:
    """Tags around the two middle words of 300 lines, and around words of a known translation."""

    def tagged(words: list[str]) -> str:
        half = max(0, len(words) // 2 - 1)
        return " ".join(
            [*words[:half], f"<b>{' '.join(words[half : half + 2])}</b>", *words[half + 2 :]]
        )

    written, resorts = lines.translate([tagged(line.split()) for line in lines.source[:LINES]])
    kept = sum(re.findall("</?b>", line) == ["<b>", "</b>"] for line in written)
    _show("inline tags", kept, resorts, lines.bleu([re.sub("</?b>", "", line) for line in written]))

    uses = [
        (use.string[: use.start()] + f"<b>{word}</b>" + use.string[use.end() :], known)
        for word, known in _cooccurring(lines.source, lines.references)[:60]
        for use in [*filter(None, (re.search(rf"\b{word}\b", line) for line in lines.source))][:5]
    ]
    written, _ = lines.translate([line for line, _ in uses])
    pairs = zip(written, uses, strict=True)
    judged = [(re.split("</?b>", line)[1], known) for line, (_, known) in pairs if known in line]
    right = [inner for inner, known in judged if known in inner]
    exact = sum(len(inner.split()) == 1 for inner in right)
    print(f"  of {len(judged)}, {len(right)} enclose the right word, and {exact} no other")


def glossary(lines: Lines) -> None:
    """30 terms that go together in the references, which the model seldom chooses by itself."""
    plain, _ = lines.translate(lines.source)

    def obeyed(written: Sequence[str], term: str, wanted: str) -> tuple[int, int]:
        uses = [len(re.findall(rf"(?i)\b{term}\b", line)) for line in lines.source]
        given = (len(re.findall(rf"\b{wanted}\b", line)) for line in written)
        return sum(map(min, uses, given)), sum(uses)

    def is_seldom_chosen(pair: tuple[str, str]) -> bool:
        chosen, uses = obeyed(plain, *pair)
        return 4 * chosen <= uses

    terms = dict([*filter(is_seldom_chosen, _cooccurring(lines.source, lines.references))][:_TERMS])
    written, resorts = lines.translate(lines.source, glossary=terms)
    print(f"  {len(terms)} terms: {terms}")
    for name, each in (("without", plain), ("with", written)):
        chosen, uses = map(sum, zip(*(obeyed(each, *pair) for pair in terms.items()), strict=True))
        print(f"  {name}: {chosen} of {uses} uses, BLEU {lines.bleu(each):.2f}")
    print(f"  {resorts} lines took the last resort")


def _cooccurring(source: list[str], references: list[str]) -> list[tuple[str, str]]:
    """English words and German nouns that are mostly in the same lines, commonest first."""
    english = [set(re.findall(r"\b[a-z]{4,}\b", line)) for line in source]
    german = [set(re.findall(r"(?<=\w )[A-ZÄÖÜ][a-zäöüß]{3,}\b", line)) for line in references]
    counts = Counter(word for words in english + german for word in words)
    both = Counter((a, b) for x, y in zip(english, german, strict=True) for a in x for b in y)
    dice = {(a, b): 2 * n / (counts[a] + counts[b]) for (a, b), n in both.items() if n >= 3}
    pairs: dict[str, str] = {}
    for word, noun in sorted(dice, key=lambda pair: (-dice[pair], pair)):
        if dice[word, noun] >= 0.6 and word not in pairs and noun not in pairs.values():
            pairs[word] = noun
    return sorted(pairs.items(), key=lambda pair: -both[pair])


def _show(kind: str, kept: int, resorts: int, bleu: float) -> None:
    print(f"  {kind}: {kept} survive, {resorts} take the last resort, BLEU {bleu:.2f}", flush=True)
