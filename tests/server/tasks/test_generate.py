"""Generation, through a real server and the real client."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.checkpoints import SMOL
from support.oracle import oracle
from support.servers import Server, refusal

GERMAN = "translate English to German: "
DAYS = "Monday, Tuesday, Wednesday,"


def test_it_translates(client):
    result = client.generate(GERMAN + "The house is wonderful.", model="t5", num_beams=4)
    assert (result.text, result.finish_reason) == ("Das Haus ist wunderbar.", "stop")
    assert (result.model, result.token_ids[-1], result.prompt_tokens) == ("t5", 1, 11)
    assert result.digest == next(m.digest for m in client.list_models() if m.name == "t5")


def test_it_chats(client):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    result = client.generate(messages=messages, model="smol", max_tokens=40)
    assert "Paris" in result.text


@pytest.mark.parametrize(("model", "name"), [("tiny", "llama"), ("smol", SMOL)])
def test_a_conversation_has_the_ids_of_apply_chat_template(client, checkpoint, model, name):
    messages = [{"role": "user", "content": "Hello"}]
    tokenizer = oracle(checkpoint(name)).tokenizer
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert client.tokenize(messages=messages, model=model) == expected
    assert model == "smol" or expected.count(tokenizer.bos_token_id) == 1


@pytest.mark.parametrize(
    ("model", "prompt", "options"),
    [
        ("smol", "One, two, three,", {}),
        ("smol", "🦒 鬱 한글 🦒 鬱 한글 🦒 鬱 한글", {}),
        ("smol", DAYS, {"stop": ["day, Xyz"]}),
        ("t5", GERMAN + "I love AI.", {"skip_special_tokens": False}),
        ("tiny", "bytes at random", {"temperature": 2, "seed": 1, "logprobs": True}),
    ],
)
def test_a_stream_joins_to_the_unstreamed_answer(client, model, prompt, options):
    options |= {"model": model, "max_tokens": 31}
    whole, chunks = client.generate(prompt, **options), list(client.stream(prompt, **options))
    assert "".join(chunk.text for chunk in chunks) == whole.text
    assert [token for chunk in chunks for token in chunk.token_ids] == whole.token_ids
    assert [entry for chunk in chunks for entry in chunk.logprobs] == whole.logprobs
    assert [chunk.finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + [
        whole.finish_reason
    ]
    assert model == "tiny" or "\ufffd" not in whole.text
    assert not prompt.startswith("One") or whole.text.startswith(" four")


@pytest.mark.parametrize("beams", [1, 3])
def test_a_stop_string_ends_the_text_and_the_work(client, beams):
    result = client.generate(
        DAYS, model="smol", stop=["day, Fri"], num_beams=beams, max_tokens=8, length_penalty=0
    )
    assert (result.text, result.finish_reason, len(result.token_ids)) == (" Thurs", "stop", 3)


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 1e-4},
        {"temperature": 1e-40},
        {"temperature": 1e-300},
        {"temperature": 1, "top_p": 1e-9},
        {"temperature": 1, "top_p": 1e-300},
        {"temperature": 3, "top_k": 1},
    ],
)
def test_sampling_tends_to_greedy(client, options):
    greedy = client.generate("Rain is", model="tiny", max_tokens=20, temperature=0)
    assert (
        client.generate("Rain is", model="tiny", max_tokens=20, **options).token_ids
        == greedy.token_ids
    )


def test_seeds_repeat_alone_and_under_load_and_unseeded_runs_vary(client):
    def sample(seed):
        return client.generate(
            "Once", model="smol", temperature=1, seed=seed, max_tokens=12
        ).token_ids

    zero, seven = sample(0), sample(7)
    with ThreadPoolExecutor(12) as pool:
        loaded = list(pool.map(sample, [0, 7, None] * 4))
    assert zero != seven
    assert (loaded[0::3], loaded[1::3]) == ([zero] * 4, [seven] * 4)
    assert len({tuple(tokens) for tokens in loaded[2::3]}) > 1


def test_several_prompts_and_samples_come_back_in_order(client):
    options = {
        "model": "tiny",
        "temperature": 1,
        "seed": 5,
        "max_tokens": 9,
        "num_return_sequences": 3,
    }
    results = client.generate_batch(["one", [2, 7, 8]], **options)
    assert [[s.index for s in result.sequences] for result in results] == [[0, 1, 2], [3, 4, 5]]
    assert len({tuple(s.token_ids) for s in results[1].sequences}) == 3
    streamed = [[], [], []]
    for chunk in client.stream([2, 7, 8], **options):
        streamed[chunk.index] += chunk.token_ids
    assert streamed == [sequence.token_ids for sequence in results[1].sequences]


def test_max_tokens_defaults_to_256_or_what_the_context_leaves(client):
    lengths = [
        len(client.generate([5] * n, model="tiny", ignore_eos=True).token_ids) for n in (1, 1020)
    ]
    assert lengths == [256, 4]


def test_truncation_keeps_a_sources_start_and_a_prompts_end(client):
    long = "the harbour was quiet " * 100_000 + "end"
    source = client.generate(GERMAN + long, model="t5", truncate=True, max_tokens=5, logprobs=True)
    kept = [*client.tokenize(GERMAN + long[:5000], model="t5")[:511], 1]
    assert (
        source.logprobs == client.generate(kept, model="t5", max_tokens=5, logprobs=True).logprobs
    )
    prompt = client.generate(long, model="tiny", truncate=True, max_tokens=24, logprobs=True)
    kept = [2, *client.tokenize(long[-5000:], model="tiny")[-999:]]
    assert (
        prompt.logprobs
        == client.generate(kept, model="tiny", max_tokens=24, logprobs=True).logprobs
    )


def test_an_empty_source_has_a_defined_result(client):
    assert [result.prompt_tokens for result in client.generate_batch(["ok", ""], model="t5")][
        1
    ] == 1


BAD_OPTIONS = [
    *(
        {name: value}
        for name in ("temperature", "top_p", "repetition_penalty")
        for value in (math.nan, math.inf, -1)
    ),
    {"length_penalty": math.nan},
    {"top_p": 0},
    {"top_p": 1.5},
    {"top_k": -1},
    {"max_tokens": 0},
    {"max_tokens": 1024},
    {"min_tokens": 9, "max_tokens": 8},
    {"no_repeat_ngram_size": -1},
    {"num_beams": 0},
    {"num_beams": 65},
    {"num_beams": 2, "temperature": 1},
    {"num_return_sequences": 0},
    {"num_return_sequences": 2},
    {"num_return_sequences": 3, "num_beams": 2},
    {"top_logprobs": 21},
    {
        "logprobs": True,
        "top_logprobs": 20,
        "num_beams": 64,
        "num_return_sequences": 64,
        "max_tokens": 999,
    },
    {"min_p": 1.1},
    {"frequency_penalty": 2.5},
    {"presence_penalty": math.nan},
    {"logit_bias": {1: math.nan}},
    {"logit_bias": {10**6: 1}},
    {"stop_token_ids": [-1]},
    {"stop_token_ids": [1] * 65},
    {"target_prefix": "a b " * 999},
    {"target_prefix": "a", "regex": "a+"},
    {"stop": [""]},
    {"stop": ["x"] * 33},
    {"stop": ["x" * 257]},
]


@pytest.mark.parametrize("options", BAD_OPTIONS, ids=lambda options: str(options)[:40])
def test_a_bad_option_is_refused_by_name_and_its_neighbour_is_unaffected(client, options):
    expected = client.generate("ok", model="tiny", max_tokens=30).token_ids
    neighbour = client.stream("ok", model="tiny", max_tokens=30)
    tokens = next(neighbour).token_ids
    status, _, message = refusal(client.generate, "ok", model="tiny", **options)
    assert (status, message.split(":")[0]) == ("INVALID_ARGUMENT", next(iter(options)))
    assert tokens + [token for chunk in neighbour for token in chunk.token_ids] == expected


@pytest.mark.parametrize(
    ("model", "prompts", "reason", "start"),
    [
        ("smol", [""], "INVALID_FIELD", "prompts[0]: is empty"),
        ("smol", ["ok", ""], "INVALID_FIELD", "prompts[1]: is empty"),
        ("smol", [], "INVALID_FIELD", "prompts: must have"),
        ("smol", ["a"] * 1025, "INVALID_FIELD", "prompts: must have"),
        ("t5", [[]], "INVALID_FIELD", "prompts[0]: is empty"),
        ("t5", [[5, 32128]], "INVALID_FIELD", "prompts[0]: token id 32128"),
        ("t5", [[-1]], "INVALID_FIELD", "prompts[0]: token id -1"),
        ("t5", [[5] * 513], "INPUT_TOO_LONG", "prompts[0]: has 513 tokens, and the limit is 512"),
        ("t5", ["~" * 10**7], "INPUT_TOO_LONG", "prompts[0]: has 10000000 characters"),
        ("embed", ["ok"], "UNSUPPORTED_TASK", "model: embed has no task 'generate'. It has embed"),
        ("t5", ["word " * 10**6], "INPUT_TOO_LONG", "prompts[0]: has more than 512 tokens"),
        (
            "t5",
            [[{"role": "user", "content": "Hi"}]],
            "INVALID_FIELD",
            "prompts[0]: this model has no chat",
        ),
        (
            "tiny",
            [[{"role": "cook", "content": "Hi"}]],
            "INVALID_FIELD",
            "prompts[0].messages: the chat",
        ),
        ("", ["ok"], "INVALID_FIELD", "model: must be named"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_prompt_is_refused_by_name_and_the_next_works(client, model, prompts, reason, start):
    status, given, message = refusal(client.generate_batch, prompts, model=model)
    assert (status, given, message[: len(start)]) == ("INVALID_ARGUMENT", reason, start)
    assert (
        client.generate(
            [5] * 512, model="t5" if model == "t5" else "tiny", max_tokens=1
        ).prompt_tokens
        == 512
    )


def test_beams_cannot_be_streamed(client):
    assert refusal(list, client.stream("ok", model="t5", num_beams=2))[2].startswith("num_beams")


def test_a_request_that_could_never_fit_the_cache_is_refused_at_once(bundle):
    page_bytes = 2 * 2 * 32 * 16 * 4
    with (
        Server(bundle("llama"), "--kv-cache-size", 16 * page_bytes) as server,
        server.client() as client,
    ):
        status, reason, message = refusal(client.generate, [5] * 400, max_tokens=1)
        assert (status, reason) == ("INVALID_ARGUMENT", "EXCEEDS_CACHE")
        assert "400 tokens" in message and "256" in message
        results = client.generate_batch(
            [[n] * 50 for n in range(5, 9)], max_tokens=207, ignore_eos=True
        )
        assert [len(result.token_ids) for result in results] == [207] * 4
        assert server.metric("preemptions_total") > 0


@pytest.mark.parametrize("beams", [1, 3])
def test_a_stop_token_ends_the_text_and_is_not_in_it(client, beams):
    (friday,) = client.tokenize(" Friday", model="smol")
    options = {"stop_token_ids": [friday], "num_beams": beams, "length_penalty": 0}
    result = client.generate(DAYS, model="smol", max_tokens=8, **options)
    assert (result.text, result.finish_reason) == (" Thursday,", "stop")
    assert result.token_ids[-1] == friday


@pytest.mark.parametrize("stop", ["<|im_end|>", "<|im_end|>\n"])
def test_a_special_token_is_a_stop_like_any_other(client, stop):
    asked = {"messages": [{"role": "user", "content": "Say hi."}], "model": "smol"}
    ended = client.generate(**asked)
    stopped = client.generate(**asked, ignore_eos=True, stop=stop)
    assert (stopped.text, stopped.finish_reason) == (ended.text, "stop")
    assert len(stopped.token_ids) == len(ended.token_ids) + stop.count("\n")


@pytest.mark.parametrize("prefix", ["Bitte", "Bitte ", "Bitte schließen"])
@pytest.mark.parametrize("beams", [1, 4])
def test_an_answer_starts_with_its_target_prefix(client, prefix, beams):
    options = {"model": "t5", "target_prefix": prefix, "num_beams": beams}
    result = client.generate(GERMAN + "Close the door.", **options)
    assert result.text == "Bitte schließen Sie die Tür."


def test_a_chat_answer_goes_on_from_its_target_prefix(client):
    messages = [{"role": "user", "content": "Count to ten."}]
    chunks = client.stream(messages=messages, model="smol", target_prefix="One, two,", max_tokens=3)
    assert "".join(chunk.text for chunk in chunks) == "One, two, three, four"


def test_a_bias_forces_or_bans_a_token_over_json(server, client):
    thursday = client.generate(DAYS, model="smol", max_tokens=1).token_ids[0]

    def tokens(bias):
        options = {"max_tokens": 3, "logit_bias": bias}
        body = {"model": "smol", "prompts": [{"text": DAYS}], "options": options}
        return server.ask("/api/generate", body)[1]["sequences"][0]["token_ids"]

    assert tokens({"500": 100}) == [500] * 3
    assert thursday not in tokens({str(thursday): -100})


def test_an_openai_chat_runs_as_far_as_the_context_and_the_cache_allow(bundle, server):
    body = {"messages": [{"role": "user", "content": "a"}], "ignore_eos": True, "model": "tiny"}
    assert server.ask("/v1/chat/completions", body)[1]["usage"]["total_tokens"] == 1024
    with Server(f"tiny={bundle('llama')}", "--http-api", "--kv-cache-size", "256KiB") as small:
        status, reply = small.ask("/v1/chat/completions", body)
        assert (status, reply["choices"][0]["finish_reason"]) == (200, "length")
        most = reply["usage"]["completion_tokens"]
        assert 256 < most < 1000
        status, reply = small.ask("/v1/chat/completions", body | {"max_tokens": most + 1})
        assert reply["error"]["code"] == "EXCEEDS_CACHE"


def test_a_prefix_is_not_repeated_without_bound(client):
    options = {"temperature": 1, "num_return_sequences": 128, "max_tokens": 1, "model": "t5"}
    message = refusal(client.generate, "a", target_prefix=f"a{' ' * 99_999}b", **options)[2]
    assert message.startswith("target_prefix: would repeat over")
