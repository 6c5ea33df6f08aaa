"""Batches on a real model that costs almost nothing, so that the host's work is all there is."""

import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from tokenizers import Tokenizer, decoders, models

from benchmarks.processes import Server
from octavo.client import Client

_VOCABULARY, _PROMPTS, _PROMPT_TOKENS, _TOKENS = 512, 256, 16, 128
_SEARCHES = {"greedy": 1, "beams": 4}


def measure(programs: Mapping[str, Sequence[str]], rounds: int) -> None:
    """Each is an `octavo` program, and serves with its default settings."""
    prompts = np.random.default_rng(0).integers(3, _VOCABULARY, (_PROMPTS, _PROMPT_TOKENS))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        _save_checkpoint(folder / "tiny")
        clients = {}
        for side, program in programs.items():
            store = {"OCTAVO_CACHE_DIR": str(folder / side)}
            server = Server(
                str(folder / "tiny"), "--no-prefix-cache", program=program, environment=store
            )
            clients[side] = stack.enter_context(Client(stack.enter_context(server).address))
        for name, beams in _SEARCHES.items():
            rates: dict[str, list[float]] = {side: [] for side in clients}
            for _ in range(1 + rounds):
                for side, client in clients.items():
                    started = time.perf_counter()
                    client.generate_batch(
                        prompts.tolist(), max_tokens=_TOKENS, num_beams=beams, ignore_eos=True
                    )
                    rates[side].append(_PROMPTS * _TOKENS / (time.perf_counter() - started))
            shown = [f"{side} {median(own[1:]):,.0f} tokens/s" for side, own in rates.items()]
            if "other" in rates:
                ratios = np.divide(rates["this"], rates["other"])[1:]
                shown.append(f"{median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f})")
            print(f"tiny, {name}: {', '.join(shown)}", flush=True)


def _save_checkpoint(folder: Path) -> None:
    import transformers

    transformers.set_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 256, "num_attention_heads": 4}
    config = transformers.AutoConfig.for_model(
        "llama", vocab_size=_VOCABULARY, num_hidden_layers=1, **sizes
    )
    family: Any = transformers.AutoModelForCausalLM
    family.from_config(config).save_pretrained(folder)
    letters = [chr(code) for code in range(ord("!"), ord("~") + 1)]
    words = [*letters, "▁", *(f"▁w{number}" for number in range(_VOCABULARY))][:_VOCABULARY]
    tokenizer = Tokenizer(models.BPE({word: number for number, word in enumerate(words)}, []))
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.save(str(folder / "tokenizer.json"))
