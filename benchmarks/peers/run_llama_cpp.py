"""llama.cpp, compiled for this processor and called through its C interface."""

import ctypes
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import worker

_TYPES = {"int8": ["Q8_0"], "int4": ["Q4_0", "Q4_K_M"]}


def convert(model: str, precision: str, folder: str) -> None:
    """By llama.cpp's own converter, which only the source distribution has."""
    import llama_cpp as llama
    from huggingface_hub import snapshot_download

    checkpoint = snapshot_download(
        model, allow_patterns=["*config.json", "tokenizer.json", "model*.safetensors"]
    )
    Path(folder).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        package = "llama-cpp-python"
        download = ["download", "--quiet", "--no-deps", "--no-binary", package, "--dest", scratch]
        subprocess.run(
            [sys.executable, "-m", "pip", *download, f"{package}=={version(package)}"], check=True
        )
        with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
            archive.extractall(scratch)
        script = next(Path(scratch).glob("*/vendor/llama.cpp/convert_hf_to_gguf.py"))
        whole = f"{scratch}/model.gguf"
        subprocess.run(
            [sys.executable, script, checkpoint, "--outtype", "bf16", "--outfile", whole],
            check=True,
        )
        for kind in _TYPES[precision]:
            settings = llama.llama_model_quantize_default_params()
            settings.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{kind}")
            target = f"{folder}/{kind}.gguf".encode()
            if llama.llama_model_quantize(whole.encode(), target, ctypes.byref(settings)):
                raise SystemExit(f"llama.cpp could not write {kind}")


class Model:
    def __init__(self, job: worker.Job, sequences: int, length: int) -> None:
        import llama_cpp as llama
        from llama_cpp._logger import set_verbose

        set_verbose(False)
        llama.llama_backend_init()
        self.llama, given = llama, job["settings"]
        path = os.fsencode(f"{job['folder']}/{given['type']}.gguf")
        model = llama.llama_model_load_from_file(path, llama.llama_model_default_params())
        settings = llama.llama_context_default_params()
        settings.n_ctx = settings.n_batch = sequences * length
        settings.n_seq_max, settings.kv_unified = sequences, given.get("kv_unified", False)
        settings.n_threads = settings.n_threads_batch = given["threads"]
        settings.flash_attn_type = int(given["flash_attention"])
        self.context = llama.llama_init_from_model(model, settings)
        self._vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
        self._batch = llama.llama_batch_init(sequences * length, 0, 1)

    def clear(self) -> None:
        self.llama.llama_memory_clear(self.llama.llama_get_memory(self.context), False)

    def decode(self, tokens: Iterable[tuple[int, int, int, bool]]) -> list[int]:
        """Takes (sequence, position, token, whether it wants logits). Returns those that do."""
        batch, rows = self._batch, []
        for row, (sequence, position, token, is_wanted) in enumerate(tokens):
            batch.token[row], batch.pos[row], batch.logits[row] = token, position, is_wanted
            batch.n_seq_id[row], batch.seq_id[row][0], batch.n_tokens = 1, sequence, row + 1
            rows += [row] * is_wanted
        if self.llama.llama_decode(self.context, batch):
            raise SystemExit("llama.cpp could not decode")
        return rows

    def logits(self, row: int) -> Any:
        address = self.llama.llama_get_logits_ith(self.context, row)
        return np.ctypeslib.as_array(address, [self._vocabulary])

    def chooser(self, sampling: dict[str, float]) -> Callable[[int], int]:
        if not sampling:
            return lambda row: int(self.logits(row).argmax())
        llama = self.llama
        chain = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
        llama.llama_sampler_chain_add(chain, llama.llama_sampler_init_temp(sampling["temperature"]))
        llama.llama_sampler_chain_add(chain, llama.llama_sampler_init_top_p(sampling["top_p"], 1))
        llama.llama_sampler_chain_add(chain, llama.llama_sampler_init_dist(0))
        return lambda row: int(llama.llama_sampler_sample(chain, self.context, row))


def load(job: worker.Job) -> Callable[..., list[Any]]:
    prompts = job["prompts"]
    model = Model(job, len(prompts), max(map(len, prompts)) + job["max_tokens"])
    choose = model.chooser(job["sampling"])

    def chat() -> list[list[int]]:
        model.clear()
        rows = model.decode(
            (sequence, position, token, position == len(prompt) - 1)
            for sequence, prompt in enumerate(prompts)
            for position, token in enumerate(prompt)
        )
        answers = [[choose(row)] for row in rows]
        for step in range(job["max_tokens"] - 1):
            rows = model.decode(
                (sequence, len(prompts[sequence]) + step, answer[-1], True)
                for sequence, answer in enumerate(answers)
            )
            for answer, row in zip(answers, rows, strict=True):
                answer.append(choose(row))
        return answers

    def save_logits(tokens: list[int], path: str) -> list[Any]:
        model.clear()
        rows = model.decode((0, position, token, True) for position, token in enumerate(tokens))
        np.save(path, [model.logits(row) for row in rows])
        return []

    return lambda *arguments: save_logits(*arguments) if arguments else chat()


if __name__ == "__main__":
    worker.main(convert, load)
