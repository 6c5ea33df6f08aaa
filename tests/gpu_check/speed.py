"""Times a real server through gRPC, the bare engine, and transformers, on the same work."""

import gc
import time
from statistics import median
from typing import NamedTuple

import numpy as np
import psutil
import torch
import transformers

from gpu_check import models
from gpu_check.clients import Clients
from gpu_check.driving import Driver
from gpu_check.machine import CORES
from gpu_check.reference import TORCH_TYPES
from gpu_check.server import Server
from octavo.engine.backends.cuda.modes import MODES
from octavo.model.manifest import read_manifest

TARGETS = {1: 4, 16: 3, 128: 3}  # times transformers when greedy, by streams
SEARCHES = {"greedy": {}, "sampled": {"temperature": 0.8, "top_p": 0.9}, "beams": {"num_beams": 4}}
_STATUS_SECONDS = 0.15  # by when the metrics have the replica's last step
_BUSY = "gpu_busy_seconds_total"


class Cell(NamedTuple):
    search: str
    streams: int
    length: int  # of each prompt, and of each answer

    @property
    def name(self):
        return f"{self.search} at {self.streams}"

    @property
    def target(self):
        return TARGETS.get(self.streams) if self.search == "greedy" else None

    @property
    def rounds(self):
        return 3 if self.target else 1

    @property
    def tokens(self):
        return self.streams * self.length


def measure(setup, name, results):
    """One after another, since the server takes most of the memory. Ours come first."""
    counts, length = ((1, 16, 20), 8) if setup.tiny else ((1, 16, 128, 256), 128)
    cells = [Cell(search, streams, length) for search in SEARCHES for streams in counts]
    bundle = models.folder_of(setup, name, setup.precision)
    with Server(setup, bundle) as server:
        load = _Load(server, read_manifest(bundle).vocabulary_size)
        peer = _Peer(setup, models.folder_of(setup, name, "checkpoint"))
        results.save("server", started := server.wait_until_ready())
        load.clients.connect(server.address)
        gc.freeze()  # a collection would walk all of torch in the middle of a round
        for cell in cells:
            results.attempt(cell.name, load.measure, cell)

    used = started["gpu_fused_graphs"], started["gpu_graph_replay"]
    mode = next(mode for mode in MODES if (mode.fused, mode.replays) == used)
    greedy = [cell for cell in cells if cell.search == "greedy"]
    results.attempt("engine", _measure_engine, bundle, setup.new_gpu(), mode, greedy, results)
    gc.collect()

    for cell in cells:
        results.attempt(cell.name, peer.measure, cell)
        if "error" not in (record := results.records[cell.name]):
            ratio = record["tokens_a_second"] / record["peer_tokens_a_second"]
            passed = ratio >= (cell.target or 0)
            results.save(cell.name, {"ratio": ratio, "target": cell.target, "passed": passed})


class _Load:
    def __init__(self, server, vocabulary_size):
        self.clients = Clients(min(8, max(1, CORES // 2)))
        self._server, self._words = server, np.array(models.words(vocabulary_size))
        self._process, self._random = psutil.Process(server.process.pid), np.random.default_rng(0)

    def measure(self, cell):
        """The round of median speed, after one that warms the same shapes."""
        warm_up, *rounds = (self._round(cell) for _ in range(1 + cell.rounds))
        rates = [each["tokens_a_second"] for each in rounds]
        cold = warm_up["tokens_a_second"]
        return rounds[rates.index(median(rates))] | {"rounds": rates, "cold_round": cold}

    def _cpu_seconds(self):
        return sum(sum(each.cpu_times()[:2]) for each in (self._process, *self._process.children()))

    def _round(self, cell):
        # The tokenizer adds one token of its own.
        words = self._random.choice(self._words, (cell.streams, cell.length - 1)).tolist()
        prompts = [" " + " ".join(each) for each in words]
        options = {"max_tokens": cell.length, "ignore_eos": True, "top_k": 0}
        before, cpu = self._server.metrics(), self._cpu_seconds()
        calls, client_cpu = self.clients.call(prompts, options | SEARCHES[cell.search])
        time.sleep(_STATUS_SECONDS)
        cpu, after = self._cpu_seconds() - cpu, self._server.metrics()

        counts = {(call.prompt_tokens, call.cached_tokens, call.tokens) for call in calls}
        assert counts == {(cell.length, 0, cell.length)}, f"in, cached and out were {counts}"
        seconds = max(call.ended for call in calls) - min(call.started for call in calls)
        record = {
            "tokens_a_second": cell.tokens / seconds,
            "idle_share": 1 - (after[_BUSY] - before[_BUSY]) / seconds if _BUSY in after else None,
            "server_cores": cpu / seconds,
            "busiest_client_cores": client_cpu / seconds,
        }
        if waits := [call.first_token - call.started for call in calls if call.first_token]:
            record["median_first_token_seconds"] = median(waits)
            record["worst_first_token_seconds"] = max(waits)
        return record


def _measure_engine(bundle, gpu, mode, cells, results):
    driver = Driver(bundle, gpu, mode, cache_tokens=3 * cells[-1].tokens + 256 * cells[-1].streams)

    def rate(cell):
        for _ in range(cell.streams):
            driver.add(cell.length, max_tokens=cell.length)
        started = time.perf_counter()
        tokens = sum(len(output.tokens) for output in driver.finish().values())
        return tokens / (time.perf_counter() - started)

    for cell in cells:
        rate(cell)
        results.save(cell.name, {"engine_tokens_a_second": rate(cell)})
    driver.backend.close()
    return {"mode": str(mode)}


class _Peer:
    """transformers at its defaults. It gets token ids and gives them, so it pays for no text."""

    def __init__(self, setup, checkpoint):
        (name,) = transformers.AutoConfig.from_pretrained(checkpoint).architectures
        dtype = TORCH_TYPES[setup.precision]
        model = getattr(transformers, name).from_pretrained(checkpoint, dtype=dtype)
        # As ignore_eos does. `min_new_tokens` would add work to each of its steps.
        model.config.eos_token_id = model.generation_config.eos_token_id = None
        self._model, self._warm = model.to(setup.torch_device).eval(), set()

    def measure(self, cell):
        # Kernels and memory are chosen by shape, so a new shape is warmed at every length.
        shape = cell.streams, cell.search == "beams"
        warm_up = self._seconds(cell, 4 if shape in self._warm else cell.length)
        self._warm.add(shape)
        rates = [cell.tokens / self._seconds(cell, cell.length) for _ in range(cell.rounds)]
        return {
            "peer_tokens_a_second": median(rates),
            "peer_rounds": rates,
            "peer_warm_up_seconds": warm_up,
            "peer_first_token_seconds": None if cell.search == "beams" else self._seconds(cell, 1),
        }

    def _seconds(self, cell, new_tokens):
        model, options = self._model, SEARCHES[cell.search]
        if "temperature" in options:
            options = options | {"do_sample": True, "top_k": 0}
        ids = torch.randint(3, model.config.vocab_size, (cell.streams, cell.length))
        started = time.perf_counter()
        ids = ids.to(model.device)
        mask = torch.ones_like(ids)
        out = model.generate(ids, attention_mask=mask, max_new_tokens=new_tokens, **options).cpu()
        seconds = time.perf_counter() - started
        given = 1 if model.config.is_encoder_decoder else cell.length
        assert out.shape == (cell.streams, given + new_tokens), out.shape
        return seconds
