"""The work that Octavo and its peers are given."""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from tokenizers import Tokenizer

from octavo.engine.backends.cores import usable_cores
from octavo.model.hub import locate

T5 = "google-t5/t5-small"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGE_SMOL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BART = "facebook/bart-large-cnn"
PREFIX = "translate English to German: "
LINES = 256
_ARTICLES, _LINES_AN_ARTICLE = 8, 16
LLAMA_CPP_TYPES = {"int8": ["Q8_0"], "int4": ["Q4_0", "Q4_K_M"]}

Settings = dict[str, Any]


@dataclass(frozen=True)
class Workload:
    task: Literal["translate", "summarize", "chat", "embed", "transcribe"]
    model: str
    prompts: list[Any]  # text, token ids to continue, or the paths of recordings
    max_tokens: int
    peers: dict[str, list[Settings]]  # each of a peer's settings is tried, and the fastest competes
    precision: str = "int8"
    sampling: dict[str, float] = field(default_factory=dict)
    beams: int = 1
    one_at_a_time: bool = False
    is_live: bool = False  # its figure is the highest rate of Poisson arrivals that is kept up with
    kernels: Literal["auto", "avx2"] = "auto"  # the peer is held to the same
    speculates: bool = True
    references: list[str] = field(default_factory=list)
    callers: int = 0  # that send recordings, each one after another
    audio_seconds: float = 0.0

    @property
    def unit(self) -> str:
        units = {"chat": "tokens/s", "summarize": "articles/s", "transcribe": "s of audio/s"}
        return units.get(self.task, "sentences/s")

    @property
    def options(self) -> dict[str, Any]:
        """Of each of Octavo's calls."""
        if self.task == "chat":
            return {"max_tokens": self.max_tokens, "ignore_eos": True, "top_k": 0} | self.sampling
        return {"max_tokens": self.max_tokens, "num_beams": self.beams}

    @property
    def amount(self) -> float:
        return self.audio_seconds or len(self.prompts) * (
            self.max_tokens if self.task == "chat" else 1
        )


def new_parser(program: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=program, description=description)
    parser.add_argument("names", nargs="*", help="workloads (default: all)")
    parser.add_argument("--source", required=True, type=Path, help="English, a sentence a line")
    parser.add_argument("--reference", required=True, type=Path, help="the same lines in German")
    parser.add_argument("--rounds", type=int, default=5)
    return parser


def chosen_workloads(
    parser: argparse.ArgumentParser, more: Mapping[str, Callable[[list[str]], Workload]] = {}
) -> tuple[argparse.Namespace, dict[str, Workload]]:
    """Each of `more` is made from the English lines, if it is chosen."""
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
    names = [*known, *more]
    if unknown := set(arguments.names) - set(names):
        parser.error(f"{', '.join(unknown)} is not among {', '.join(names)}")
    return arguments, {
        name: known.get(name) or more[name](source) for name in arguments.names or names
    }


def workloads(source: list[str], references: list[str], cores: int) -> dict[str, Workload]:
    def translate(count: int, settings: list[Settings], **how: Any) -> Workload:
        prompts = [PREFIX + line for line in source[:count]]
        return Workload(
            "translate",
            T5,
            prompts,
            128,
            {"ctranslate2": settings},
            references=references[:count],
            **how,
        )

    def batches(*sizes: int) -> list[Settings]:
        return [{"inter_threads": cores, "intra_threads": 1, "batch": size} for size in sizes]

    ids = Tokenizer.from_file(str(locate(SMOL) / "tokenizer.json")).encode(" ".join(source)).ids

    def chat(streams: int, size: int = 128, model: str = SMOL, precision: str = "int8") -> Workload:
        prompts = [ids[number * size : (number + 1) * size] for number in range(streams)]
        in_f32 = {"INFERENCE_PRECISION_HINT": "f32"}
        in_groups = in_f32 | {"DYNAMIC_QUANTIZATION_GROUP_SIZE": 64}
        openvino: list[Settings] = [
            {},
            in_f32,
            in_groups,
            in_groups | {"KV_CACHE_PRECISION": "f16"},
        ]
        openvino += [{"step_tokens": size}] if size > 512 else []
        ways = [(True, False), (False, False), *[(True, True)] * (streams > 1)]
        llama_cpp = [
            {"type": kind, "flash_attention": flash, "kv_unified": unified, "threads": cores}
            for kind in LLAMA_CPP_TYPES[precision]
            for flash, unified in ways
        ]
        peers = {"openvino": openvino, "llama_cpp": llama_cpp}
        return Workload("chat", model, prompts, 64, peers, precision, speculates=model == SMOL)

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
            "summarize", BART, articles, 141, {"ctranslate2": [*batches(2, 4), together]}, beams=4
        ),
        "chat": chat(16),
        "chat-sampled": replace(chat(16), sampling={"temperature": 0.7, "top_p": 0.9}),
        "chat-one": one_stream,
        "chat-one-no-speculation": replace(one_stream, speculates=False),
        "chat-long": chat(4, 2048),
        "chat-large": chat(4, model=LARGE_SMOL),
        "chat-large-one": chat(1, model=LARGE_SMOL),
        "chat-large-int4": chat(4, model=LARGE_SMOL, precision="int4"),
        "chat-large-one-int4": chat(1, model=LARGE_SMOL, precision="int4"),
        "embed": Workload("embed", MINILM, source, 0, {"ctranslate2": batches(8, 16, 32, 64)}),
    }
