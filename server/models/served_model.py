"""A bundle that is loaded and checked, with the engine that runs it."""

from functools import cached_property
from typing import Any

from octavo.engine.base import BaseEngine
from octavo.model.bundle import Bundle
from octavo.server.models.attention_maps import AttentionMaps
from octavo.server.text.grammars import Grammars
from octavo.server.text.prompts import Prompts
from octavo.server.text.spelling import Spelling
from octavo.server.text.vocabulary import Vocabulary


class ServedModel:
    def __init__(
        self, name: str, bundle: Bundle, engine: BaseEngine[Any], attention_maps: AttentionMaps
    ) -> None:
        self.name, self.bundle = name, bundle
        self.manifest, self.tokenizer = bundle.manifest, bundle.tokenizer
        self.engine, self.backend = engine, engine.backend
        self.attention_maps = attention_maps
        # A translation waits for these, so on a busy server they must not wait for idle time.
        self.tag_maps = AttentionMaps(bundle, attention_maps.kernels, niceness=0)
        self.vocabulary = Vocabulary(bundle.tokenizer)
        self.prompts = Prompts(bundle, self.vocabulary)
        self.spelling = Spelling(bundle.tokenizer.output)
        self.grammars = Grammars(bundle, self.spelling)

    @cached_property
    def tasks(self) -> list[str]:
        manifest = self.manifest
        others = {
            "chat": manifest.chat_template and not manifest.task,
            "translate": manifest.languages,
            "attention": manifest.attention,
        }
        main = manifest.task.name if manifest.task else "generate"
        return [main, *(task for task, is_offered in others.items() if is_offered)]
