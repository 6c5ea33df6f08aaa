"""The checks of one model. Each returns a record with `passed` in it."""

import statistics
import time
from copy import deepcopy

import numpy as np
import torch

from gpu_check.driving import Driver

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


def check_way(folder, gpu, way, exact, half):
    """Octavo may be three times as far from fp32 as transformers is at the same precision."""
    driver = Driver(folder, gpu, way)
    ours, theirs, regrets, repeats = [], [], [], 0
    for job, output in driver.mixed_crowd().items():
        chosen = range(len(output.tokens)), output.tokens
        expected = logprobs(exact, job, output.tokens)
        ours += list(np.abs([entry.chosen for entry in output.logprobs] - expected[chosen]))
        theirs += list(np.abs(logprobs(half, job, output.tokens)[chosen] - expected[chosen]))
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
    driver.runner.close()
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


def check_speed(folder, gpu, way, half):
    driver = Driver(folder, gpu, way)

    def octavo(streams):
        for _ in range(streams):
            driver.add(PROMPT_TOKENS, max_tokens=NEW_TOKENS)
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
    driver.runner.close()
    return record


def narrowed(model, precision):
    return deepcopy(model).to(TORCH_TYPES[precision])
