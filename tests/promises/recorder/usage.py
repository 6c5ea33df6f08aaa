"""What is asked of a release. Add a new method, route or option here before recording."""

from .bundles import NAMES

TEXT = "rain is wet"
CHAT = [{"role": "system", "content": "be brief"}, {"role": "user", "content": "hello"}]
T5, LLAMA = {"model": "t5-fp32"}, {"model": "llama-fp32"}
SAMPLING = {"temperature": 0.8, "top_k": 4, "top_p": 0.9, "seed": 2}
BEAMS = {"num_beams": 3, "num_return_sequences": 2, "length_penalty": 0.8, "early_stopping": True}
RULES = {
    "max_tokens": 8,
    "min_tokens": 2,
    "repetition_penalty": 1.5,
    "no_repeat_ngram_size": 2,
    "stop": ["zz"],
    "ignore_eos": True,
    "truncate": True,
    "skip_special_tokens": False,
}
PENALTIES = {"min_p": 0.2, "frequency_penalty": 0.5, "presence_penalty": 0.5, "stop_token_ids": [9]}
SCHEMA = {"type": "boolean"}


def call(method, *arguments, **options):
    return {"method": method, "arguments": arguments, "options": options}


def _questions(model):
    family, on = model.partition("-")[0], {"model": model}
    if family in ("t5", "llama", "unfused"):
        yield "greedy", call("generate", TEXT, logprobs=True, **on)
        yield "sampled", call("generate", TEXT, logprobs=True, **SAMPLING, **on)
        yield "beams", call("generate", TEXT, **BEAMS, **on)
    if family == "t5":
        yield "translation", call("translate", "Rain.\n\nSun.", target="fr", **on)
        yield "attention", call("attention", "a", target="bc", layers=[1], heads=[1], **on)
    elif family == "llama":
        yield "chat", call("generate", messages=CHAT, logprobs=True, **on)
        if model.endswith("fp32"):
            yield "attention", call("attention", "abc", **on)
    elif family in ("embed", "tag"):
        yield family, call(family, [TEXT, "sun"], **on)
    elif family == "classify":
        yield family, call(family, [TEXT, [TEXT, "sun"]], **on)
    elif family == "answer":
        yield family, call(family, "what is wet", context=TEXT, **on)


# Of each bundle.
ANSWERS = {f"{model} {name}": entry for model in NAMES for name, entry in _questions(model)}
# Of the clients.
CALLS = {
    "generate": call("generate", TEXT, logprobs=True, top_logprobs=2, timeout=60, **RULES, **T5),
    "token ids": call("generate", [2, 270, 271], **LLAMA),
    "batch": call("generate_batch", [TEXT, CHAT], **BEAMS, **LLAMA),
    "regex": call("generate", TEXT, regex="[a-f]{3}", **LLAMA),
    "choices": call("generate", TEXT, choices=["yes", "no"], **LLAMA),
    "schema": call("generate", TEXT, json_schema=SCHEMA, max_tokens=12, **LLAMA),
    "stream": call("stream", TEXT, logprobs=True, **T5),
    "streams": call("stream", messages=CHAT, num_return_sequences=2, **SAMPLING, **LLAMA),
    "translate": call("translate", "A b. C.", source="en", target="de", align=True, **T5),
    "attention": call("attention", "a", target="b", kinds=["cross"], layers=[-1], **T5),
    "embed": call("embed", [TEXT * 30], truncate=True, model="embed-fp32"),
    "classify": call("classify", [[TEXT, "sun"]], truncate=True, model="classify-fp32"),
    "tag": call("tag", [TEXT], truncate=True, model="tag-fp32"),
    "answer": call("answer", "what", context=TEXT, model="answer-fp32"),
    "sampling": call("generate", TEXT, **SAMPLING, **PENALTIES, **LLAMA),
    "echo": call("generate", TEXT, echo=True, logprobs=True, target_prefix=" and", **LLAMA),
    "score": call("score", TEXT, target="sun", **T5),
    "score_batch": call("score_batch", [TEXT, CHAT], **LLAMA),
    "tokenize": call("tokenize", messages=CHAT, **LLAMA),
    "list_models": call("list_models"),
    "refusal of a field": call("generate", TEXT, temperature=-1, **T5),
    "refusal of a stream": call("stream", TEXT, temperature=-1, **T5),
    "refusal of a long text": call("generate", TEXT * 30, **T5),
    "refusal of a task": call("embed", [TEXT], **T5),
    "refusal of a model": call("generate", TEXT, model="absent"),
    "refusal of a key": call("list_models") | {"key": "wrong"},
}


def post(path, **body):
    return {"path": path, "body": body}


_OPENAI = {"temperature": 0.8, "top_p": 0.9, "top_k": 4, "seed": 1, "n": 2, "user": "u", **RULES}
_OPENAI |= {"frequency_penalty": 0, "presence_penalty": 0, "logit_bias": {}, **LLAMA}
_STREAM = {"stream": True, "stream_options": {"include_usage": True}, **LLAMA}
_PROMPTS = [{"text": TEXT}, {"token_ids": {"ids": [2, 270]}}, {"conversation": {"messages": CHAT}}]
_FORMAT = {"type": "json_schema", "json_schema": {"name": "flag", "schema": SCHEMA}}
_CHAT, _TEXT = "/v1/chat/completions", "/v1/completions"
_PAGES = "/", "/docs", "/health", "/ready", "/metrics", "/api/models", "/v1/models"
REQUESTS = {
    **{path: {"path": path} for path in (*_PAGES, "/v1/models/t5-fp32")},
    "openapi": {"path": "/openapi.json"},
    "chat": post(_CHAT, messages=CHAT, logprobs=True, top_logprobs=1, **_OPENAI),
    "chat with a schema": post(
        _CHAT, messages=CHAT, response_format=_FORMAT, max_completion_tokens=12, **LLAMA
    ),
    "chat with choices": post(_CHAT, messages=CHAT, choices=["yes", "no"], **LLAMA),
    "chat stream": post(_CHAT, messages=CHAT, **_STREAM),
    "completion": post(_TEXT, prompt=TEXT, logprobs=1, echo=False, **_OPENAI),
    "completion with beams": post(_TEXT, prompt=[TEXT, "sun"], num_beams=2, **T5),
    "completion with a regex": post(_TEXT, prompt=TEXT, regex="[a-f]{3}", **LLAMA),
    "completion stream": post(_TEXT, prompt=TEXT, **_STREAM),
    "embeddings": post("/v1/embeddings", input=[TEXT], encoding_format="float", model="embed-fp32"),
    "generate": post("/api/generate", prompts=_PROMPTS, options=RULES | SAMPLING, **LLAMA),
    "translate": post("/api/translate", text="A b.", source="en", target="de", align=True, **T5),
    "attention": post("/api/attention", prompt={"text": "a"}, target="b", kinds=["cross"], **T5),
    "embed": post("/api/embed", texts=[TEXT], truncate=True, model="embed-fp32"),
    "classify": post(
        "/api/classify", inputs=[{"text": TEXT, "text_pair": "sun"}], model="classify-fp32"
    ),
    "tag": post("/api/tag", texts=[TEXT], model="tag-fp32"),
    "answer": post("/api/answer", question="what", context=TEXT, model="answer-fp32"),
    "score": post("/api/score", inputs=[{"prompt": {"text": TEXT}, "target": "sun"}], **T5),
    "completion with a bias": post(_TEXT, prompt=TEXT, logit_bias={"270": 5}, **LLAMA),
    "tokenize": post("/api/tokenize", prompts=_PROMPTS, **LLAMA),
    "refusal of a field": post(_TEXT, prompt=TEXT, temperature=-1, **T5),
    "refusal of a model": post(_TEXT, prompt=TEXT, model="absent"),
    "refusal of a key": {"path": "/v1/models", "key": "wrong"},
    "refusal of a route": {"path": "/absent"},
    "refusal of a method": {"path": "/api/embed"},
}


def command(line, model, text="", **more):
    return {"arguments": [*line.split(), "--model", model], "input": text, **more}


COMMANDS = {
    "generate": command("generate --json --max-tokens 4 --num-beams 2", "t5-fp32", TEXT),
    "chat": command("chat --system brief --regex [a-f]{3}", "llama-fp32", "hello\n"),
    "translate": command("translate --target de", "t5-fp32", "Rain.\n\nSun.\n"),
    "attention": command("attention a -o maps.html", "t5-fp32", writes="maps.html"),
    "bench": command(
        "bench --calls 4 --concurrency 2 --input-tokens 8 --max-tokens 4 --json bench.json",
        "llama-fp32",
        writes="bench.json",
    ),
}
