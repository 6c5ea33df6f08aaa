"""The checks of one model. Each returns a record with `passed` in it."""

import statistics
import time
from copy import deepcopy
from functools import partial
from queue import SimpleQueue

import numpy as np
import torch

from gpu_check.driving import Driver, encode_random, open_bundle
from octavo.engine.backends.opening import open_backend
from octavo.engine.engine import Engine
from octavo.engine.jobs import Decoding, Job
from octavo.engine.thread import EngineThread
from octavo.model.manifest import Probe, read_manifest
from octavo.server.models.loading import GPU_CACHE_SHARE
from support.oracle import encode

TORCH_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
PROMPT_TOKENS = NEW_TOKENS = 128
TARGETS = {1: 4, 16: 3, 128: 3}  # times transformers, by streams
MOST_BYTES_A_STREAM = 2048


@torch.no_grad()
def logprobs(model, job, tokens):
    """[tokens, vocabulary], for each of the tokens that follow the job's prompt."""
    fed = torch.tensor([job.prompt + tokens[:-1]], device=model.device)
    source = torch.tensor([job.source], device=model.device)
    output = model(source, decoder_input_ids=fed) if job.source else model(fed)
    return output.logits[0, -len(tokens) :].float().log_softmax(-1).cpu().numpy()


def errors(job, output, exact, half):
    """How far Octavo and transformers are from fp32, on each token that Octavo chose."""
    chosen = range(len(output.tokens)), output.tokens
    expected, theirs = (logprobs(model, job, output.tokens)[chosen] for model in (exact, half))
    return list(np.abs([entry.chosen for entry in output.logprobs] - expected)), list(
        np.abs(theirs - expected)
    )


def check_mode(folder, gpu, mode, exact, half):
    """Octavo may be three times as far from fp32 as transformers is at the same precision."""
    driver = Driver(folder, gpu, mode)
    ours, theirs, regrets, repeats = [], [], [], 0
    for job, output in driver.mixed_crowd().items():
        chosen = range(len(output.tokens)), output.tokens
        expected = logprobs(exact, job, output.tokens)
        own, other = errors(job, output, exact, half)
        ours, theirs = ours + own, theirs + other
        decoding = job.decoding
        if decoding.no_repeat_ngram_size:
            repeats += len(output.tokens) - len(set(output.tokens) - set(job.prompt))
        elif decoding.num_beams == 1:  # how far below the worst that it was allowed to choose
            worst = np.sort(expected)[:, -max(1, decoding.top_k)]
            regrets += list(np.maximum(worst - expected[chosen], 0))

    streams = 16
    for _ in range(streams):
        driver.add(8, max_tokens=4)
    for _ in range(3):
        gpu.uploaded = gpu.downloaded = 0
        driver.engine.step()
    driver.backend.close()
    error, tolerance = float(np.mean(ours)), float(3 * np.nanmean(theirs) + 0.01)
    return {
        "mean_logprob_error": error,
        "tolerance": tolerance,
        "mean_regret": float(np.mean(regrets)),
        "banned_tokens_chosen": repeats,
        "nodes_on_cpu": gpu.on_cpu,
        "bytes_up_and_down_in_a_step_of_16": [gpu.uploaded, gpu.downloaded],
        "passed": bool(
            max(error, np.mean(regrets)) <= tolerance
            and not (repeats or gpu.on_cpu)
            and gpu.uploaded + gpu.downloaded <= streams * MOST_BYTES_A_STREAM
        ),
    }


def check_encoder(folder, gpu, mode, exact, half):
    ours, theirs = [], []
    for ids, rows in encode_random(folder, gpu, mode):
        expected = encode(exact, ids, [0])
        ours += list(np.abs(rows - expected).ravel())
        theirs += list(np.abs(encode(half, ids, [0]) - expected).ravel())
    error, tolerance = float(np.mean(ours)), float(3 * np.nanmean(theirs) + 0.01)
    passed = error <= tolerance and not gpu.on_cpu
    return {
        "mean_error": error,
        "tolerance": tolerance,
        "nodes_on_cpu": gpu.on_cpu,
        "passed": passed,
    }


def check_serving(folder, gpu, exact, half):
    """Starts as the server does, with the cache at full size. Then the engine's own thread decodes
    across pages, for two equal prompts that share their pages within one step."""
    manifest = read_manifest(folder)
    ids = np.random.default_rng(1).integers(3, manifest.vocabulary_size, 380).tolist()
    encodes, options = manifest.max_source_tokens > 0, Decoding(max_tokens=20, logprobs=True)
    jobs = [Job([0], options, ids) if encodes else Job(ids, options) for _ in range(2)]
    if not manifest.probe:  # measuring a large model on the CPU would take minutes
        job = Job([0], options, ids[:16]) if encodes else Job(ids[:1], options)
        values = logprobs(exact, job, ids[1:17])[:, 5]
        indices = np.arange(16) * manifest.vocabulary_size + 5
        probe = Probe(
            source=job.source,
            tokens=job.prompt + ids[1:16],
            indices=indices.tolist(),
            values=values.tolist(),
            tolerance=0.1,
        )
        manifest = manifest.model_copy(update={"probe": probe})
    backend = open_backend(open_bundle(folder, manifest), gpu)
    # As the server's, less what the reference models need to run beside it.
    budget = gpu.memory()[0] * GPU_CACHE_SHARE - 2**31
    pages = int(np.clip(budget // manifest.layout.page_bytes, 200, 2**22))
    backend.reserve(pages)
    engine, updates = Engine(backend), SimpleQueue()
    thread = EngineThread([engine], lambda batch: list(map(updates.put, batch)), updates.put)
    thread.submit(engine, jobs)
    thread.start()
    ended = [updates.get(timeout=120) for _ in jobs]
    thread.stop(120)
    backend.close()
    ours, theirs = zip(*(errors(u.job, u.outputs[0], exact, half) for u in ended), strict=True)
    error, tolerance = float(np.mean(ours)), float(3 * np.nanmean(theirs) + 0.01)
    replays = backend.statistics()["gpu_graph_replay"]
    record = {"replays": replays, "shared_tokens": ended[1].cached_tokens, "pages": pages}
    passed = error <= tolerance and all(record.values())
    return record | {"mean_logprob_error": error, "tolerance": tolerance, "passed": passed}


def check_speed(folder, gpu, mode, half):
    driver = Driver(folder, gpu, mode)

    def octavo(streams, **options):
        for _ in range(streams):
            driver.add(PROMPT_TOKENS, max_tokens=NEW_TOKENS, **options)
        driver.finish()

    def transformers(streams):
        ids = torch.randint(
            3, driver.manifest.vocabulary_size, (streams, PROMPT_TOKENS), device=half.device
        )
        lengths = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS}
        half.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, **lengths).cpu()

    def rate(run, streams):
        started = time.perf_counter()
        run(streams)
        return streams * NEW_TOKENS / (time.perf_counter() - started)

    record = {"passed": True}
    for streams, target in TARGETS.items():
        rounds = [(rate(octavo, streams), rate(transformers, streams)) for _ in range(4)][1:]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        record[f"tokens_a_second_at_{streams}"] = {
            "octavo": ours,
            "transformers": theirs,
            "target_ratio": target,
        }
        record["passed"] &= ours >= target * theirs
    record["sampled_tokens_a_second_at_16"] = rate(partial(octavo, temperature=0.8, top_p=0.9), 16)
    driver.backend.close()
    return record


def narrowed(model, precision):
    return deepcopy(model).to(TORCH_TYPES[precision])
