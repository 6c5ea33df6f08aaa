"""A bundle that is loaded and checked, with all that turns its text into tokens and back."""

from functools import cached_property

from octavo.engine.backend import Limits
from octavo.engine.backends.cpu.library import Kernels
from octavo.model.bundle import Bundle
from octavo.server.models.attention_maps import AttentionMaps
from octavo.server.models.defaults import with_defaults
from octavo.server.settings import Generation
from octavo.server.text.grammars import Grammars
from octavo.server.text.pieces import Pieces
from octavo.server.text.prompts import Prompts
from octavo.server.text.spelling import Spelling
from octavo.server.text.vocabulary import Vocabulary


class ServedModel:
    def __init__(
        self,
        name: str,
        bundle: Bundle,
        limits: Limits,
        pages: int,
        kernels: Kernels,
        truncates: bool = False,  # for a call that does not say
        generation: Generation | None = None,
        is_in_fleet: bool = False,
    ) -> None:
        self.name, self.bundle, self.truncates = name, bundle, truncates
        self.manifest, self.tokenizer = with_defaults(bundle.manifest, generation), bundle.tokenizer
        self.limits, self.pages = limits, pages  # that every replica has
        self.attention_maps = AttentionMaps(bundle, kernels)
        # A translation waits for these, so on a busy server they must not wait for idle time.
        self.tag_maps = AttentionMaps(bundle, kernels, niceness=0)
        self.vocabulary = Vocabulary(bundle.tokenizer)
        self.prompts = Prompts(bundle, self.vocabulary)
        self.spelling = Spelling(bundle.tokenizer.output)
        self.pieces = Pieces(bundle.tokenizer.output, self.manifest.vocabulary_size)
        self.grammars = Grammars(bundle, self.spelling, is_in_fleet)

    def close(self) -> None:
        self.attention_maps.close()
        self.tag_maps.close()

    @cached_property
    def tasks(self) -> list[str]:
        manifest, task = self.manifest, self.manifest.task
        if manifest.speech:
            return ["transcribe"]
        others = {
            "chat": manifest.chat_template and not task,
            "translate": manifest.languages,
            "score": not task and manifest.selection_version > 1,
            "rerank": task and task.name == "classify" and task.size == 1,
            "fill_mask": manifest.mask_token is not None,
            "attention": manifest.attention,
        }
        main = task.name if task else "generate"
        return [main, *(name for name, is_offered in others.items() if is_offered)]
