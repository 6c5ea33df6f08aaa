"""Tokenizing: the ids that the model would be fed."""

from octavo.engine.jobs import Caller
from octavo.server.limits import MAX_TOKENIZED
from octavo.server.tasks.task import Demand, Lease, Task


class Tokenize(Task[list[list[int]]]):
    field = "prompts"

    def prepare(self, caller: Caller) -> Demand:
        self._encoded: list[list[int]] = []
        room = MAX_TOKENIZED
        for number, prompt in enumerate(self.inputs):
            ids = self.model.prompts.encode(self.field_of(number), prompt, room, False)
            self._encoded.append(ids)
            self.warnings += self.model.prompts.losses(prompt, number)
            room -= len(ids)
        return Demand()

    async def run(self, lease: Lease) -> None:
        lease.count_input(sum(map(len, self._encoded)))

    def finish(self) -> list[list[int]]:
        return self._encoded
