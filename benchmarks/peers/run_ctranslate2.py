"""CTranslate2, with int8 weights."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
import worker

# bart-large-cnn's generation_config.json, which the converter does not carry over.
BART_DEFAULTS = {"length_penalty": 2.0, "min_decoding_length": 55, "no_repeat_ngram_size": 3}


def convert(model: str, precision: str, folder: str) -> None:
    from ctranslate2.converters import TransformersConverter

    TransformersConverter(model, copy_files=["tokenizer.json"]).convert(
        folder, quantization=precision, force=True
    )


def load(job: worker.Job) -> Callable[..., list[Any]]:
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
        defaults: dict[str, Any] = {}
        if job["task"] == "summarize":
            defaults = BART_DEFAULTS | {"target_prefix": [["<s>"]] * len(prompts)}
        results = translator.translate_batch(
            [encoding.tokens for encoding in tokenizer.encode_batch(prompts)],
            max_batch_size=batch,
            beam_size=job["beams"],
            max_decoding_length=job["max_tokens"],
            **defaults,
        )
        ids = [[vocabulary[token] for token in result.hypotheses[0]] for result in results]
        return list(tokenizer.decode_batch(ids))

    if job["one_at_a_time"]:
        return lambda: [translate([prompt])[0] for prompt in job["prompts"]]

    def run(arrivals: list[float] | None = None) -> list[Any]:
        if not arrivals:
            return translate(job["prompts"])
        return serve(translate, job["prompts"], arrivals, batch, job["settings"]["inter_threads"])

    return run


def serve(
    translate: Callable[[list[str]], list[str]],
    prompts: list[str],
    arrivals: list[float],
    batch: int,
    threads: int,
) -> list[float]:
    """A dynamic batcher. Returns the seconds from each arrival to its answer.

    A free worker takes all that waits, so no time is lost on a timer. The library sorts that by
    length and cuts it into batches of at most `batch`.
    """
    waiting: SimpleQueue[tuple[float, str] | None] = SimpleQueue()
    latencies: list[float] = []

    def work() -> None:
        is_last = False
        while not is_last:
            taken = [waiting.get()]
            with suppress(Empty):
                while taken[-1] and len(taken) < threads * batch:
                    taken.append(waiting.get_nowait())
            is_last, requests = not taken[-1], [request for request in taken if request]
            translate([prompt for _, prompt in requests])
            latencies.extend(time.perf_counter() - due for due, _ in requests)

    with ThreadPoolExecutor(threads) as pool:
        workers, started = [pool.submit(work) for _ in range(threads)], time.perf_counter()
        for arrival, prompt in zip(arrivals, cycle(prompts)):
            time.sleep(max(0, started + arrival - time.perf_counter()))
            waiting.put((started + arrival, prompt))
        for _ in workers:
            waiting.put(None)
    for finished in workers:
        finished.result()
    return latencies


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
