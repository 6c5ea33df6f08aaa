"""CTranslate2, with int8 weights."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import worker


def convert(model: str, folder: str) -> None:
    from ctranslate2.converters import TransformersConverter

    TransformersConverter(model, copy_files=["tokenizer.json"]).convert(
        folder, quantization="int8", force=True
    )


def load(job: worker.Job) -> Callable[[], list[Any]]:
    import ctranslate2
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(f"{job['folder']}/tokenizer.json")
    vocabulary = tokenizer.get_vocab()
    batch = job["settings"].pop("batch")
    if job["task"] == "embed":
        tokenizer.no_padding()
        tokenizer.no_truncation()
        encoder = ctranslate2.Encoder(job["folder"], compute_type="int8", **job["settings"])
        return lambda: embed(
            encoder, tokenizer, job["prompts"], batch, job["settings"]["inter_threads"]
        )
    translator = ctranslate2.Translator(job["folder"], compute_type="int8", **job["settings"])

    def translate(prompts: list[str]) -> list[str]:
        results = translator.translate_batch(
            [encoding.tokens for encoding in tokenizer.encode_batch(prompts)],
            max_batch_size=batch,
            beam_size=job["beams"],
            max_decoding_length=job["max_tokens"],
        )
        ids = [[vocabulary[token] for token in result.hypotheses[0]] for result in results]
        return list(tokenizer.decode_batch(ids))

    if job["one_at_a_time"]:
        return lambda: [translate([prompt])[0] for prompt in job["prompts"]]
    return lambda: translate(job["prompts"])


def embed(encoder: Any, tokenizer: Any, texts: list[str], batch: int, threads: int) -> list[Any]:
    """It is given all the texts at once, and sorts them by length to pad the least."""
    ids = [encoding.ids for encoding in tokenizer.encode_batch(texts)]
    order = sorted(range(len(ids)), key=lambda index: len(ids[index]))

    def run(start: int) -> dict[int, Any]:
        indices = order[start : start + batch]
        states = np.asarray(
            encoder.forward_batch([ids[index] for index in indices]).last_hidden_state
        )
        means = {
            index: rows[: len(ids[index])].mean(axis=0)
            for index, rows in zip(indices, states, strict=True)
        }
        return {index: mean / np.linalg.norm(mean) for index, mean in means.items()}

    with ThreadPoolExecutor(threads) as pool:
        found = {
            index: vector
            for part in pool.map(run, range(0, len(ids), batch))
            for index, vector in part.items()
        }
    return [found[index] for index in range(len(ids))]


if __name__ == "__main__":
    worker.main(convert, load)
