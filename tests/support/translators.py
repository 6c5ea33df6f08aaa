"""The translation of documents, with a function in the place of a model."""

import asyncio
import re

import numpy as np

from octavo.server.documents.blocks import Document
from octavo.server.translation.document import DocumentSentences, Reader
from octavo.server.translation.glossary import Glossary
from octavo.server.translation.placing import WordAttention
from octavo.server.translation.ways import Draft, translate_sentences


def words(text):
    return [each.span() for each in re.finditer(r"\w+|\S", text)]


class FunctionModel:
    """A word looks at the source's words of its own spelling, or else at the one in its place."""

    def __init__(self, function, lacking="", attends=True):
        self.function, self.lacking, self.attends = function, lacking, attends
        self.seen = []

    def lost_in(self, text):
        return [index for index, each in enumerate(text) if each in self.lacking]

    def is_readable(self, text):
        return not self.lost_in(text)

    async def translate(self, texts):
        self.seen += texts
        return [Draft(self.function(text).strip()) for text in texts]

    async def attend(self, text, draft):
        sources, targets = words(text), words(draft.text)
        if not self.attends:
            return None
        weights = np.zeros((len(targets), len(sources)), np.float32)
        spelled = [text[slice(*place)].lower() for place in sources]
        for row, place in enumerate(targets):
            word, near = draft.text[slice(*place)].lower(), row * len(sources) // len(targets)
            same = [column for column, each in enumerate(spelled) if each == word]
            weights[row, min(same or [near], key=lambda column: abs(column - near))] = 1
        return WordAttention(sources, targets, weights)

    async def work(self, function):
        return function()


def translated(model, text, format="text", *, unwrap=False, glossary=None, part=None, target="de"):
    model = model if isinstance(model, FunctionModel) else FunctionModel(model)
    reader = Reader(model.lost_in, lambda sentence: len(sentence.text) < 300, 10**6)
    document = Document(text, "en", target, unwrap)
    whole = part or (0, len(text))
    found = DocumentSentences(document, format, whole, Glossary(glossary or {}), reader)
    return found.write(asyncio.run(translate_sentences(found.sentences, model)))


def kinds(written):
    return [each.kind for each in written.warnings]


def backwards(text):
    return " ".join(reversed(text.rstrip(".").split()))
