"""The attention maps of a translation, whose languages the model is told as Translate tells it."""

from octavo.engine.jobs import Caller
from octavo.model.errors import InputTooLongError
from octavo.proto.v1.options import Options
from octavo.server.errors import CallError
from octavo.server.models.served_model import ServedModel
from octavo.server.tasks.attention import Attend, MapChoice, decoder_inputs, weights_of
from octavo.server.tasks.options import DEFAULT_MAX_TOKENS
from octavo.server.tasks.sentence_model import SentenceModel
from octavo.server.tasks.task import Demand, Lease
from octavo.server.tasks.translate import find_direction


class AttendToTranslation(Attend):
    """The text is taken as one sentence."""

    def __init__(self, model: ServedModel, text: str, source: str, target: str) -> None:
        super().__init__(model, text, None, MapChoice())
        if not (model.manifest.languages and "cross" in model.manifest.attention):
            raise CallError("UNSUPPORTED_TASK", f"{model.name} has no maps of a translation")
        direction = find_direction(model.manifest, source, target)
        options = Options(max_tokens=min(self._target_room, DEFAULT_MAX_TOKENS))
        self._text, self._translator = text, SentenceModel(model, direction, options, aligns=True)

    def prepare(self, caller: Caller) -> Demand:
        try:
            self.inputs = [self._translator.encode(self._text).ids]
        except InputTooLongError:  # its own remedy is to truncate, which this call cannot
            raise InputTooLongError("text", "is too long for one sentence. Shorten it.") from None
        demand = super().prepare(caller)
        self.warnings = self.model.prompts.losses(self._text, 0)
        return demand

    async def run(self, lease: Lease) -> None:
        (piece,) = await lease.complete(self._translator.generation([self._source]))
        self._decoded = decoder_inputs(self.model, piece.token_ids)
        self._weights = await weights_of(
            self.model.attention_maps, self._source, self._decoded, self._wanted()
        )
