"""Holds a speech model's encoder and its rules for timestamps to transformers, in each mode."""

import gc
from copy import deepcopy

import numpy as np
import torch
import transformers

from gpu_check.driving import Driver
from gpu_check.reference import TORCH_TYPES, verdict
from octavo.engine.backends.cuda.modes import modes_of
from octavo.engine.backends.opening import open_backend
from octavo.export.plan import Customization
from octavo.export.verify.checked_export import export_checked
from octavo.model.bundle import Bundle
from octavo.model.checkpoint import Checkpoint
from support import checkpoints


def check(setup, name, results):
    checkpoints.TINY[name](source := setup.folder / "speech" / name / "checkpoint")
    exact = transformers.WhisperForConditionalGeneration.from_pretrained(source).eval()
    for precision in ["fp16", "bf16"][: 1 + setup.new_gpu().has_bf16]:
        folder = source.with_name(precision)
        manifest = export_checked(Checkpoint(source), folder, precision, Customization(name))[0]
        models = exact, deepcopy(exact).to(TORCH_TYPES[precision])
        for mode in modes_of(manifest):
            arguments = folder, setup.new_gpu(), mode, models
            results.attempt(f"{precision}: {mode}", _check_mode, *arguments)
            gc.collect()  # its sessions hold the weights on the device
        results.attempt(f"{precision}: start", _check_start, folder, setup.new_gpu())


def _check_start(folder, gpu):
    backend = open_backend(Bundle(folder), gpu)
    replays = backend.statistics()["gpu_graph_replay"]
    backend.close()
    return {"passed": bool(replays)}


@torch.no_grad()
def _check_mode(folder, gpu, mode, models):
    driver = Driver(folder, gpu, mode)
    try:
        outputs = driver.mixed_crowd()
    finally:
        driver.backend.close()
    ours, theirs, broken, choices = [], [], 0, 0
    for job, output in outputs.items():
        fed, features = torch.tensor([job.prompt + output.tokens[:-1]]), job.source.features.T[None]
        exact, half = (
            model(torch.tensor(features, dtype=model.dtype), decoder_input_ids=fed)
            .logits[0]
            .float()
            .log_softmax(-1)
            for model in models
        )
        chosen = range(len(output.tokens)), output.tokens
        ours += [*np.abs(exact[chosen].numpy() - [each.chosen for each in output.logprobs])]
        theirs += (exact - half)[chosen].abs().tolist()
        if job.decoding.temperature:  # a sampled row strays wherever it is let
            rules = transformers.WhisperTimeStampLogitsProcessor(models[0].generation_config, 1)
            for place, token in enumerate(output.tokens):
                broken += rules(fed[:, : place + 1], exact[None, place])[0, token].isinf().item()
                choices += 1
    record = verdict(ours, theirs)
    follows_rules = broken <= choices // 20  # rounding may tip the weighing of timestamps
    return record | {
        "choices_against_the_rules": broken,
        "nodes_on_cpu": gpu.on_cpu,
        "passed": record["passed"] and follows_rules and not gpu.on_cpu,
    }
