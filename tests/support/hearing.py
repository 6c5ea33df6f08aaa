"""A speech model's jobs, run in this process."""

import asyncio
from contextlib import contextmanager

from octavo.engine.jobs import Caller
from octavo.server.speech.recording import Recording
from octavo.server.speech.windows import Windows
from octavo.server.tasks.speech_model import Manner, Overlap, SpeechModel
from support.speech import encoded


class SteppingLease:
    """Steps a `LocalModel` until a job has ended. Those who share one take turns."""

    def __init__(self, model):
        self._model, self.jobs = model, []

    @contextmanager
    def submit(self, jobs):
        async def updates():
            while job not in self._model.updates:
                await asyncio.sleep(0)
                self._model.step(self._model.engine.is_busy)
            yield [self._model.updates[job]]

        (job,) = jobs
        self.jobs.append(job)
        self._model.engine.add(job)
        yield updates()


async def hear(model, sound, language="en", overlap=(), lease=None, **manner):
    """The language and the attempt, for a sound's first window."""
    manifest = model.manifest
    recording, bands = Recording(encoded(sound)), manifest.speech.mel_bands
    window = Windows(recording, bands, manifest.max_source_tokens).at(0)
    usual = Manner([], False, True, 1, 0.0, False)
    listener = SpeechModel(model.served, usual._replace(**manner), Caller())
    return await listener.hear(lease or SteppingLease(model), window, language, Overlap(overlap))


def hear_alone(*arguments, **options):
    return asyncio.run(hear(*arguments, **options))


def hear_together(model, cases):
    """Each case is a sound and its options."""

    async def gather():
        return await asyncio.gather(*(hear(model, sound, **options) for sound, options in cases))

    return asyncio.run(gather())
