"""OpenVINO GenAI's continuous batching, with weights of eight or four bits."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import worker


def convert(model: str, precision: str, folder: str) -> None:
    tool = Path(sys.executable).with_name("optimum-cli")
    options = ["--task", "text-generation-with-past", "--weight-format", precision]
    if precision == "int4":  # its fastest form: by default it keeps some layers in int8
        options += ["--sym", "--group-size", "128", "--ratio", "1.0"]
    subprocess.run([tool, "export", "openvino", "--model", model, *options, folder], check=True)


def load(job: worker.Job) -> Callable[[], list[Any]]:
    import numpy as np
    import openvino
    import openvino_genai as genai

    scheduling = genai.SchedulerConfig()
    scheduling.enable_prefix_caching = False
    scheduling.max_num_batched_tokens = job["settings"].pop("step_tokens", 512)
    pipeline = genai.ContinuousBatchingPipeline(job["folder"], scheduling, "CPU", job["settings"])
    sampling = job["sampling"] and job["sampling"] | {"do_sample": True}
    config = genai.GenerationConfig(max_new_tokens=job["max_tokens"], ignore_eos=True, **sampling)
    prompts = [openvino.Tensor(np.array([ids], np.int64)) for ids in job["prompts"]]
    return lambda: [
        list(result.m_generation_ids[0])
        for result in pipeline.generate(prompts, [config] * len(prompts))
    ]


if __name__ == "__main__":
    os.environ["CI"] = "true"  # turns OpenVINO's usage reporting off
    worker.main(convert, load)
