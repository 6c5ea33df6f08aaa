"""Holds each execution mode of a bundle to transformers."""

import gc
from functools import partial

import numpy as np

from gpu_check import models
from gpu_check.differences import first_difference
from gpu_check.driving import Driver, encode_random
from gpu_check.reference import Reference, verdict
from octavo.engine.backends.cuda.modes import modes_of
from octavo.engine.backends.probe import log_softmax
from octavo.engine.jobs import Decoding, Job
from octavo.model.manifest import read_manifest
from support.oracle import encode

MOST_BYTES_A_STREAM = 2048
_LONG_KEYS, _LONG_KEYS_IF_TINY = 3000, 300


def check_tiny(setup, name, results):
    check_bundles(setup, models.tiny_bundles(setup, name, setup.folder / "parity" / name), results)


def check_large(setup, name, precision, results):
    if precision == "bf16" and not setup.new_gpu().has_bf16:
        results.skip("this GPU has no bf16")
    source, bundle = (models.folder_of(setup, name, kind) for kind in ("checkpoint", precision))
    check_bundles(setup, [(bundle, Reference.load(source, precision, setup.torch_device))], results)


def check_bundles(setup, bundles, results):
    wrong, keys = [], _LONG_KEYS_IF_TINY if setup.tiny else _LONG_KEYS
    for folder, reference in bundles:
        manifest = read_manifest(folder)
        check = _check_encoder if manifest.task else partial(_check_mode, keys=keys)
        for mode in modes_of(manifest):
            arguments = folder, setup.new_gpu(), mode, reference
            record = results.attempt(f"{manifest.precision}: {mode}", check, *arguments)
            if record.get("numbers_agree") is False:
                wrong.append((folder, mode))
            gc.collect()  # its sessions hold the weights on the device
    if wrong:  # once, and last, since a large model is slow on the CPU
        results.attempt("first difference", first_difference, *wrong[0], setup.new_gpu(), keys)


def _check_encoder(folder, gpu, mode, reference):
    ours, theirs = [], []
    for ids, rows in encode_random(folder, gpu, mode):
        if rows.shape[1] == reference.exact.config.vocab_size:  # a masked token's logits
            ours += list(np.abs(log_softmax(rows) - reference.fills(ids, [-1]))[0, :64])
            continue
        expected = encode(reference.exact, ids, [0])
        ours += list(np.abs(rows - expected).ravel())
        theirs += list(np.abs(encode(reference.half, ids, [0]) - expected).ravel())
    record = verdict(ours, theirs)
    return record | {
        "numbers_agree": record["passed"],
        "nodes_on_cpu": gpu.on_cpu,
        "passed": record["passed"] and not gpu.on_cpu,
    }


def _check_mode(folder, gpu, mode, reference, keys):
    driver = Driver(folder, gpu, mode)
    try:
        crowd, scored = driver.mixed_crowd(), driver.score(100)
        long, masked, outputs = _run_long_and_masked(driver, keys)
        streams = 16
        for _ in range(streams):
            driver.add(8, max_tokens=4)
        for _ in range(3):
            gpu.uploaded = gpu.downloaded = 0
            driver.engine.step()
        copied = [gpu.uploaded, gpu.downloaded]
    finally:
        driver.backend.close()

    # Apart, so that the many short rows cannot dilute an error of the long one.
    groups = {
        "crowd": reference.judge(crowd),
        "scored": reference.judge(scored),
        "long_row": reference.judge({long: outputs[long]}) | {"keys": len(long.prompt)},
        "rows_beside_it": reference.judge({j: o for j, o in outputs.items() if j is not long}),
    }
    regret = np.mean(_regrets(reference, crowd))
    masked_regret, forbidden = _judge_masked(reference, masked, outputs[masked].tokens)
    for job, output in crowd.items():
        if job.decoding.no_repeat_ngram_size:
            forbidden += len(output.tokens) - len(set(output.tokens) - set(job.prompt))
    agree = all(group["passed"] for group in groups.values())
    chose_well = np.max([regret, masked_regret]) <= groups["crowd"]["tolerance"] and not forbidden
    copies_little = 0 < sum(copied) <= streams * MOST_BYTES_A_STREAM
    return groups | {
        "numbers_agree": agree,
        "mean_regret": regret,
        "mean_regret_under_a_mask": masked_regret,
        "forbidden_tokens_chosen": forbidden,
        "nodes_on_cpu": gpu.on_cpu,
        "bytes_up_and_down_in_a_step_of_16": copied,
        "passed": bool(agree and chose_well and copies_little and not gpu.on_cpu),
    }


class _ShiftingMask:
    """A grammar that allows another tenth of the tokens at each position."""

    def __init__(self, size):
        self._size, self.masks = size, []
        self.accept(0)

    def accept(self, token):
        self.masks.append(np.random.default_rng(len(self.masks)).random(self._size) < 0.1)
        self.mask = self.masks[-1].tobytes()


def _run_long_and_masked(driver, keys):
    """The long row decodes beside short ones: first with a masked one among them, then without."""
    manifest, new_tokens = driver.manifest, 24
    length = min(keys, manifest.context_length - new_tokens)
    ids = np.random.default_rng(2).integers(3, manifest.vocabulary_size, length).tolist()
    source = ids[: manifest.max_source_tokens]
    long = Job(ids, Decoding(max_tokens=new_tokens, logprobs=True), source)
    driver.engine.add(long)
    for length in (3, 30):
        driver.add(length, max_tokens=new_tokens, logprobs=True)
    mask = _ShiftingMask(manifest.vocabulary_size)
    masked = driver.add(9, constraint=mask, max_tokens=new_tokens // 2, logprobs=True)
    return long, masked, driver.finish()


def _regrets(reference, outputs):
    """How far each token is below the worst that it was allowed to be."""
    regrets = []
    for job, output in outputs.items():
        if job.decoding.num_beams == 1 and not job.decoding.no_repeat_ngram_size:
            expected, _ = reference.logprobs(job.source, job.prompt, output.tokens)
            rank = -max(1, job.decoding.top_k)
            worst = np.partition(expected, rank)[:, rank]
            regrets += list(np.maximum(worst - expected[range(len(worst)), output.tokens], 0))
    return regrets


def _judge_masked(reference, job, tokens):
    """The mean regret, and how many tokens the mask forbade."""
    expected, _ = reference.logprobs(job.source, job.prompt, tokens)
    masks, chosen = np.array(job.constraint.masks[: len(tokens)]), (range(len(tokens)), tokens)
    best = np.where(masks, expected, -np.inf).max(axis=1)
    return np.maximum(best - expected[chosen], 0).mean(), int((~masks[chosen]).sum())
