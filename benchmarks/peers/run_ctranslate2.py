"""CTranslate2, with int8 weights."""

from collections.abc import Callable
from typing import Any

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


if __name__ == "__main__":
    worker.main(convert, load)
