"""The work that Octavo and its peers are given."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from tokenizers import Tokenizer

from octavo.model.hub import locate

T5 = "google-t5/t5-small"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PREFIX = "translate English to German: "
LINES = 256
_CHAT_PROMPT_TOKENS = 128


@dataclass(frozen=True)
class Workload:
    task: Literal["translate", "chat", "embed"]
    model: str
    prompts: list[Any]  # text, or token ids to continue
    max_tokens: int
    peer: str
    peer_settings: list[dict[str, Any]]  # each is tried, and the fastest competes
    beams: int = 1
    one_at_a_time: bool = False
    references: list[str] = field(default_factory=list)

    @property
    def unit(self) -> str:
        return "tokens/s" if self.task == "chat" else "sentences/s"

    @property
    def amount(self) -> int:
        return len(self.prompts) * (self.max_tokens if self.task == "chat" else 1)


def read_lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8-sig").splitlines()


def workloads(source: list[str], references: list[str], cores: int) -> dict[str, Workload]:
    def translate(count: int, settings: list[dict[str, Any]], **how: Any) -> Workload:
        prompts = [PREFIX + line for line in source[:count]]
        return Workload(
            "translate",
            T5,
            prompts,
            128,
            "ctranslate2",
            settings,
            references=references[:count],
            **how,
        )

    def batches(*sizes: int) -> list[dict[str, Any]]:
        return [{"inter_threads": cores, "intra_threads": 1, "batch": size} for size in sizes]

    ids = Tokenizer.from_file(str(locate(SMOL) / "tokenizer.json")).encode(" ".join(source)).ids

    def chat(streams: int) -> Workload:
        size = _CHAT_PROMPT_TOKENS
        prompts = [ids[number * size : (number + 1) * size] for number in range(streams)]
        settings: list[dict[str, Any]] = [
            {},
            {"INFERENCE_PRECISION_HINT": "f32"},
            {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 64},
            {
                "INFERENCE_PRECISION_HINT": "f32",
                "DYNAMIC_QUANTIZATION_GROUP_SIZE": 64,
                "KV_CACHE_PRECISION": "f16",
            },
        ]
        return Workload("chat", SMOL, prompts, 64, "openvino", settings)

    alone = [{"inter_threads": 1, "intra_threads": threads, "batch": 1} for threads in {1, cores}]
    return {
        "translate": translate(LINES, batches(16, 32, 64)),
        "translate-beam": translate(LINES, batches(8, 16, 32), beams=4),
        "translate-one": translate(32, alone, one_at_a_time=True),
        "chat": chat(16),
        "chat-one": chat(1),
        "embed": Workload("embed", MINILM, source, 0, "ctranslate2", batches(8, 16, 32, 64)),
    }
