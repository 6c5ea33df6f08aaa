"""A bundle run in this process, a step at a time."""

import asyncio
from contextlib import closing
from dataclasses import replace
from functools import cached_property

from octavo.engine.backends.cuda.modes import STANDARD
from octavo.engine.backends.devices import Cpu
from octavo.engine.backends.opening import open_backend
from octavo.engine.backends.probe import outputs_of
from octavo.engine.engine import Engine
from octavo.engine.jobs import Caller
from octavo.engine.step import Packer, Step, ints
from octavo.export.store import BundleStore
from octavo.model.bundle import Bundle
from octavo.proto.v1.options import Options
from octavo.server.models.registry import Registry
from octavo.server.models.served_model import ServedModel
from octavo.server.models.starting import load_models
from octavo.server.tasks.generate import Generate


def load_engine(folder, settings):
    """As a small server does. It is closed, and its sizes can still be read."""

    async def load():
        own = settings.model_copy(update={"models": [f"m={folder}"]})
        with closing(Registry(own)) as registry:
            await load_models(registry, own, BundleStore())
            return registry.models["m"].current.replicas[0]._engine

    return asyncio.run(load())


class _Local:
    def __init__(self, folder, kernels="auto", gpu=None, mode=STANDARD):
        """A CUDA bundle needs a `gpu`."""
        self.bundle = Bundle(folder)
        self.manifest, self.tokenizer = self.bundle.manifest, self.bundle.tokenizer
        self.backend = open_backend(self.bundle, gpu or Cpu(kernels), mode)


class LocalModel(_Local):
    def __init__(
        self,
        folder,
        pages=1024,
        kernels="auto",
        gpu=None,
        mode=STANDARD,
        prefix_cache=True,
        speculative_decoding=False,
        overlaps=False,
        **limits,
    ):
        super().__init__(folder, kernels, gpu, mode)
        self.backend.reserve(pages)
        self.backend.limits = replace(self.backend.limits, **limits)
        self.engine = Engine(
            self.backend, prefix_cache=prefix_cache, speculative_decoding=speculative_decoding
        )
        self.updates, self._overlaps = {}, overlaps

    @cached_property
    def served(self):
        return ServedModel("local", self.bundle, self.backend.limits, self.backend.pages, "auto")

    def add(self, prompt, **options):
        task = Generate(self.served, [prompt], Options(**options))
        task.prepare(Caller())
        (job,) = task.jobs
        self.engine.add(job)
        return job

    def step(self, count=1):
        for _ in range(count):
            self.engine.submit_step()
            if self._overlaps:
                self.engine.plan_ahead()
            updates = self.engine.collect_step(is_next=True)
            self.updates.update((update.job, update) for update in updates)

    def outputs(self, job):
        while job not in self.updates:
            self.step()
        return self.updates[job].outputs

    def tokens(self, job):
        return self.outputs(job)[0].tokens

    def generate(self, prompt, **options):
        return self.tokens(self.add(prompt, **options))

    def logprobs(self, source, tokens):
        return outputs_of(self.backend, self.manifest, source, tokens)


class LocalEncoder(_Local):
    def inputs(self, texts):
        encode = self.tokenizer.encode_texts
        return [encode("text", [t] if isinstance(t, str) else t, True) for t in texts]

    def encode(self, inputs, masks=()):
        """All in one step. `masks` are places among all their tokens."""
        texts = Packer()
        for given in inputs:
            texts.add(given.ids, len(given.ids))
        types = ints(kind for given in inputs for kind in given.types)
        self.backend.submit(Step(sources=texts.packed(), source_types=types, rows=ints(masks)))
        return self.backend.collect().outputs
