"""Drives the engine directly, and watches the device while it does."""

from itertools import chain

import numpy as np

from octavo.engine.backends.cuda.device import CudaDevice
from octavo.engine.backends.cuda.encoder import CudaEncoder
from octavo.engine.backends.cuda.generator import CudaRunner
from octavo.engine.backends.cuda.opening import WAYS
from octavo.engine.engine import Engine
from octavo.engine.jobs import Decoding, Job
from octavo.engine.step import Packed
from octavo.model.manifest import read_manifest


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

    def open(self, graph, replays):
        session = super().open(graph, replays)
        for part in session.get_provider_graph_assignment_info():
            if part.ep_name != "CUDAExecutionProvider":
                self.on_cpu += [f"{graph.name}: {node.op_type}" for node in part.get_nodes()]
        return session


def ways_of(folder):
    has_fused, decodes = any(folder.glob("*.fused.onnx")), (folder / "decoder.onnx").exists()
    return {
        name: (fused, replays)
        for name, (fused, replays) in WAYS.items()
        if fused <= has_fused and replays <= decodes
    }


def encode_random(folder, device, way):
    """Pairs of an input's ids and an encoder-only model's rows for it."""
    manifest, random = read_manifest(folder), np.random.default_rng(0)
    encoder = CudaEncoder(folder, manifest, device, fused=way[0])
    encoder.warm_up()
    counts = [3, 100, 17, 40]
    ids = [random.integers(4, manifest.vocabulary_size, count).tolist() for count in counts]
    rows = encoder.encode(Packed(list(chain(*ids)), counts, counts), [0] * sum(counts))
    encoder.close()
    return list(zip(ids, rows, strict=True))


class Driver:
    def __init__(self, folder, device, way, cache_tokens=40_000):
        self.manifest = manifest = read_manifest(folder)
        allowed, (fused, replays) = np.ones(manifest.vocabulary_size, np.uint8), way
        self.runner = CudaRunner(folder, manifest, allowed, device, fused=fused, replays=replays)
        self.pages = cache_tokens // manifest.layout.page_size
        self.runner.reserve(self.pages)
        self.engine = Engine(self.runner, self.pages, self.runner.limits)
        self._random = np.random.default_rng(0)

    def add(self, length, seed=None, **decoding):
        """A random prompt, so that the prefix cache never has it."""
        ids = self._random.integers(3, self.manifest.vocabulary_size, length).tolist()
        source, prompt = (ids, [0]) if self.manifest.max_source_tokens else ([], ids)
        job = Job(prompt, Decoding(**decoding), source, seed)
        self.engine.add(job)
        return job

    def finish(self):
        outputs = {}
        while self.engine.is_busy:
            for update in self.engine.step():
                assert not update.error, update.error
                outputs[update.job] = update.outputs[0]
        return outputs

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
