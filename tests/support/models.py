"""A bundle run in this process, a step at a time."""

from functools import cached_property

from octavo.engine.backends.cpu.encoder import CpuEncoder
from octavo.engine.backends.cpu.generator import CpuRunner
from octavo.engine.backends.cuda.encoder import CudaEncoder
from octavo.engine.backends.cuda.generator import CudaRunner
from octavo.engine.backends.probe import outputs_of
from octavo.engine.engine import Engine
from octavo.engine.scheduling.scheduler import Limits
from octavo.engine.step import Packed
from octavo.model.manifest import read_manifest
from octavo.server.models.served_model import ServedModel
from octavo.server.tasks.generate import GenerateCall, Generation
from octavo.server.tasks.options import Options, choose_strategy
from octavo.server.text.grammars import Grammars
from octavo.server.text.prompts import Prompts


class LocalModel:
    def __init__(self, folder, pages=1024, kernels="auto", gpu=None, way=(False, False), **limits):
        """A CUDA bundle needs a `gpu`, and runs the `way` given: whether fused, and replayed."""
        self.manifest = read_manifest(folder)
        self.prompts = Prompts(folder, self.manifest)
        if gpu:
            allowed, (fused, replays) = self.prompts.allowed_tokens(), way
            self.runner = CudaRunner(
                folder, self.manifest, allowed, gpu, fused=fused, replays=replays
            )
            self.runner.reserve(pages)
        else:
            self.runner = CpuRunner(
                folder, self.manifest, pages, self.prompts.allowed_tokens(), kernels
            )
        self.engine = Engine(self.runner, pages, Limits(self.manifest.layout.page_size, **limits))
        self.updates = {}

    @cached_property
    def grammars(self):
        return Grammars(self.prompts, self.manifest)

    def add(self, prompt, **options):
        call = GenerateCall([prompt], Options(**options), streams=False)
        strategy = choose_strategy(call.options, self.manifest.generation, streams=False)
        parts = self.manifest, self.prompts, self.engine, self.runner
        served = ServedModel("local", *parts, None, None, self.grammars)
        (job,) = Generation(served, call, strategy, 0.0, float("inf")).jobs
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
        return outputs_of(self.runner, self.manifest, source, tokens)


class LocalEncoder:
    def __init__(self, folder, kernels="auto", gpu=None, fused=False):
        self.manifest = read_manifest(folder)
        self.prompts = Prompts(folder, self.manifest)
        self.runner = (
            CudaEncoder(folder, self.manifest, gpu, fused=fused)
            if gpu
            else CpuEncoder(folder, self.manifest.task, kernels)
        )

    def inputs(self, texts):
        return [
            self.prompts.encode_texts("text", [t] if isinstance(t, str) else t, True) for t in texts
        ]

    def encode(self, inputs):
        """All in one step."""
        counts = [len(given.ids) for given in inputs]
        packed = Packed([token for given in inputs for token in given.ids], counts, counts)
        return self.runner.encode(packed, [kind for given in inputs for kind in given.types])
