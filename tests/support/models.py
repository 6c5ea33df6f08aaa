"""A bundle run in this process, a step at a time."""

from dataclasses import replace
from functools import cached_property

from octavo.engine.backends.cuda.modes import STANDARD
from octavo.engine.backends.devices import Cpu
from octavo.engine.backends.opening import open_backend
from octavo.engine.backends.probe import outputs_of
from octavo.engine.engine import Engine
from octavo.engine.jobs import Caller
from octavo.engine.step import Packer, Step
from octavo.model.bundle import Bundle
from octavo.proto.v1.options import Options
from octavo.server.models.attention_maps import AttentionMaps
from octavo.server.models.served_model import ServedModel
from octavo.server.tasks.generate import Generate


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
        **limits,
    ):
        super().__init__(folder, kernels, gpu, mode)
        self.backend.reserve(pages)
        self.backend.limits = replace(self.backend.limits, **limits)
        self.engine = Engine(
            self.backend, prefix_cache=prefix_cache, speculative_decoding=speculative_decoding
        )
        self.updates = {}

    @cached_property
    def served(self):
        maps = AttentionMaps(self.bundle, "auto")
        return ServedModel("local", self.bundle, self.engine, maps)

    def add(self, prompt, **options):
        task = Generate(self.served, [prompt], Options(**options))
        task.prepare(Caller())
        (job,) = task.jobs
        self.engine.add(job)
        return job

    def step(self, count=1):
        for _ in range(count):
            self.updates.update((update.job, update) for update in self.engine.step())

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

    def encode(self, inputs):
        """All in one step."""
        texts = Packer()
        for given in inputs:
            texts.add(given.ids, len(given.ids))
        types = tuple(kind for given in inputs for kind in given.types)
        self.backend.submit(Step(sources=texts.packed(), source_types=types))
        return self.backend.collect().outputs
