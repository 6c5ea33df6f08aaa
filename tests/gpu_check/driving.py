"""Drives the engine directly, and watches the device while it does."""

import numpy as np

from octavo.engine.backends.cuda.device import CudaDevice
from octavo.engine.backends.opening import open_backend
from octavo.engine.backends.probe import source_of
from octavo.engine.engine import Engine
from octavo.engine.jobs import Decoding, Job, Output, TimestampRules
from octavo.engine.step import Packer, Step, ints
from octavo.model.bundle import Bundle

_END = 1


class Watching:
    """Mixed into a device. Counts the bytes that cross, and lists the nodes left on the CPU."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.uploaded = self.downloaded = 0
        self.on_cpu = []

    def upload(self, address, array):
        self.uploaded += array.nbytes
        super().upload(address, array)

    def download(self, address, array):
        self.downloaded += array.nbytes
        super().download(address, array)


class WatchedGpu(Watching, CudaDevice):
    def options(self):
        options = super().options()
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        return options

    def open(self, graph, *arguments, **options):
        session = super().open(graph, *arguments, **options)
        for part in session.get_provider_graph_assignment_info():
            if part.ep_name != "CUDAExecutionProvider":
                self.on_cpu += [f"{graph.name}: {node.op_type}" for node in part.get_nodes()]
        return session


def open_bundle(folder, manifest=None):
    """Any token may be chosen, even one that the tokenizer lacks."""
    bundle = Bundle(folder, manifest)
    bundle.allowed_tokens = np.ones(bundle.manifest.vocabulary_size, np.uint8)
    return bundle


def encode_random(folder, device, mode):
    """Pairs of an input's ids and an encoder-only model's rows for it.

    A masked model gives the last input's last logits instead.
    """
    bundle, random, texts = open_bundle(folder), np.random.default_rng(0), Packer()
    backend = open_backend(bundle, device, mode)
    backend.warm_up()
    size = bundle.manifest.vocabulary_size
    ids = [random.integers(4, size, count).tolist() for count in (3, 100, 17, 40)]
    for each in ids:
        each += [_END] * (bundle.manifest.family == "bart")  # whose row it pools
        texts.add(each, len(each))
    masks = ints([len(texts.tokens) - 1] * (bundle.manifest.mask_token is not None))
    types = ints([0] * len(texts.tokens))
    backend.submit(Step(sources=texts.packed(), source_types=types, rows=masks))
    rows = backend.collect().outputs
    backend.close()
    return list(zip(ids, rows, strict=True))


class Driver:
    def __init__(self, folder, device, mode, cache_tokens=40_000):
        bundle = open_bundle(folder)
        self.manifest, self.backend = bundle.manifest, open_backend(bundle, device, mode)
        self.backend.reserve(self.backend.limits.pages_for(cache_tokens))
        self.engine = Engine(self.backend)
        self._random = np.random.default_rng(0)

    def add(self, length, seed=None, constraint=None, **decoding):
        """A random prompt, so that the prefix cache never has it."""
        ids = self._random.integers(3, self.manifest.vocabulary_size, length).tolist()
        source, prompt = (ids, [0]) if self.manifest.max_source_tokens else ([], ids)
        if speech := self.manifest.speech:
            first, generation = speech.first_timestamp, self.manifest.generation
            latest = first + speech.latest_first_timestamp
            decoding["timestamps"] = TimestampRules(generation.end_tokens[0], first, latest)
            source, prompt = source_of(self.manifest, ids), [generation.start_token]
        job = Job(prompt, Decoding(**decoding), source, seed, constraint=constraint)
        self.engine.add(job)
        return job

    def finish(self):
        outputs = {}
        while self.engine.is_busy:
            for update in self.engine.step():
                assert not update.error, update.error
                outputs[update.job] = update.outputs[0]
        return outputs

    def score(self, length):
        """A random target beside a sequence that decodes. Returns it as a job and its output."""
        source, (first, *tokens) = self._random.integers(
            3, self.manifest.vocabulary_size, (2, length)
        ).tolist()
        source = source if self.manifest.max_source_tokens else []
        self.add(5, max_tokens=4)
        self.engine.step()
        job = Job([first, *tokens], Decoding(1, scored_tokens=len(tokens)), source)
        self.engine.add(job)
        updates = {}
        while self.engine.is_busy:
            updates |= {update.job: update for update in self.engine.step()}
        return {
            Job([first], job.decoding, source): Output(tokens, updates[job].prompt_logprobs, None)
        }

    def mixed_crowd(self):
        """Every graph runs: prompts join decode steps, beams fork, and rows are sampled."""
        options = {"max_tokens": 12, "logprobs": True}
        for length in (5, 40, 100):
            self.add(length, **options)
            self.add(length, num_beams=3, **options)
            self.add(length, seed=1, temperature=0.8, top_k=20, top_p=0.9, **options)
            self.add(length, repetition_penalty=1.5, no_repeat_ngram_size=1, **options)
            self.engine.step()
        return self.finish()
