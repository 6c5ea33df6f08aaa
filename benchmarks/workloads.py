"""The work that Octavo and its peers are given."""

import argparse
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from tokenizers import Tokenizer

from octavo.engine.backends.cores import usable_cores
from octavo.model.hub import locate

T5 = "google-t5/t5-small"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BART = "facebook/bart-large-cnn"
PREFIX = "translate English to German: "
LINES = 256
_ARTICLES, _LINES_AN_ARTICLE = 8, 16


@dataclass(frozen=True)
class Workload:
    task: Literal["translate", "summarize", "chat", "embed"]
    model: str
    prompts: list[Any]  # text, or token ids to continue
    max_tokens: int
    peer: str
    peer_settings: list[dict[str, Any]]  # each is tried, and the fastest competes
    beams: int = 1
    one_at_a_time: bool = False
    is_live: bool = False  # its figure is the highest rate of Poisson arrivals that is kept up with
    kernels: Literal["auto", "avx2"] = "auto"  # the peer is held to the same
    speculates: bool = True
    references: list[str] = field(default_factory=list)

    @property
    def unit(self) -> str:
        return {"chat": "tokens/s", "summarize": "articles/s"}.get(self.task, "sentences/s")

    @property
    def amount(self) -> int:
        return len(self.prompts) * (self.max_tokens if self.task == "chat" else 1)


def new_parser(program: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=program, description=description)
    parser.add_argument("names", nargs="*", help="workloads (default: all)")
    parser.add_argument("--source", required=True, type=Path, help="English, a sentence a line")
    parser.add_argument("--reference", required=True, type=Path, help="the same lines in German")
    parser.add_argument("--rounds", type=int, default=5)
    return parser


def chosen_workloads(
    parser: argparse.ArgumentParser,
) -> tuple[argparse.Namespace, dict[str, Workload]]:
    arguments = parser.parse_args()
    paths = arguments.source, arguments.reference
    if not all(path.is_file() for path in paths):
        parser.error("give two files: SOURCE=english.txt REFERENCE=german.txt")
    source, references = (path.read_text(encoding="utf-8-sig").splitlines() for path in paths)
    if len(source) != len(references) or len(source) < LINES:
        parser.error(
            f"the files have {len(source)} and {len(references)} lines; "
            f"both need the same {LINES} or more"
        )
    known = workloads(source, references, usable_cores())
    if unknown := set(arguments.names) - set(known):
        parser.error(f"{', '.join(unknown)} is not among {', '.join(known)}")
    return arguments, {name: known[name] for name in arguments.names or known}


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

    def chat(streams: int, size: int = 128) -> Workload:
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
        if size > 512:
            settings += [{"step_tokens": size}]
        return Workload("chat", SMOL, prompts, 64, "openvino", settings)

    alone = [{"inter_threads": 1, "intra_threads": threads, "batch": 1} for threads in {1, cores}]
    starts = range(0, _ARTICLES * _LINES_AN_ARTICLE, _LINES_AN_ARTICLE)
    articles = [" ".join(source[start : start + _LINES_AN_ARTICLE]) for start in starts]
    together = {"inter_threads": 1, "intra_threads": cores, "batch": _ARTICLES}
    one_by_one, one_stream = translate(32, alone, one_at_a_time=True), chat(1)
    return {
        "translate": translate(LINES, batches(16, 32, 64)),
        "translate-avx2": translate(LINES, batches(16, 32, 64), kernels="avx2"),
        "translate-beam": translate(LINES, batches(8, 16, 32), beams=4),
        "translate-one": one_by_one,
        "translate-one-no-speculation": replace(one_by_one, speculates=False),
        "translate-live": translate(LINES, batches(8, 16, 32), is_live=True),
        "summarize": Workload(
            "summarize", BART, articles, 141, "ctranslate2", [*batches(2, 4), together], beams=4
        ),
        "chat": chat(16),
        "chat-one": one_stream,
        "chat-one-no-speculation": replace(one_stream, speculates=False),
        "chat-long": chat(4, 2048),
        "embed": Workload("embed", MINILM, source, 0, "ctranslate2", batches(8, 16, 32, 64)),
    }
