"""Serves the real t5-small, and holds its translations to transformers' in fp32."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from gpu_check.machine import CORES
from gpu_check.reference import Reference, verdict
from gpu_check.server import Server, store_of
from octavo.client import Client
from octavo.export.store import BundleStore
from octavo.export.verify.samples import built_in_lines
from support.oracle import Oracle

_PREFIX = "translate English to German: "
_MAX_TOKENS, _BEAMS, _CALL_SECONDS = 80, 4, 300
_EXPORT_CORES = 6


def export(setup, results):
    """What the server would do at its start, done early so that it holds no other part up."""
    os.environ["OCTAVO_CACHE_DIR"] = store_of(setup)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-_EXPORT_CORES:])
    BundleStore().bundle_of(str(setup.t5_small), "cuda", "auto")
    results.save("bundle", {"passed": True})


def check(setup, results):
    # Those under load are other lines, or the prefix cache would spare the encoder.
    alone, count, copies = (1, 3, 1) if setup.tiny else (4, 20, 4)
    lines = built_in_lines()[:count]
    torch.set_num_threads(max(1, CORES // 2))  # it works while the server starts
    with Server(setup, setup.t5_small) as server:
        oracle = Oracle(setup.t5_small)
        sources = {line: oracle.tokenizer(_PREFIX + line).input_ids for line in lines}
        expected = {beams: _search(oracle, lines, beams) for beams in (1, _BEAMS)}
        started = server.wait_until_ready()
        results.save("server", started | {"passed": bool(started["gpu_graph_replay"])})
        client = Client(server.address, retries=0)
        (model,) = client.list_models(timeout=_CALL_SECONDS)
        options = {"max_tokens": _MAX_TOKENS, "timeout": _CALL_SECONDS}

        def ask(call):
            return client.generate(_PREFIX + call[0], num_beams=call[1], logprobs=True, **options)

        calls = [(line, beams) for line in lines for beams in expected]
        first, rest = calls[: 2 * alone], calls[2 * alone :] * copies
        answers = {"alone": [(call, ask(call)) for call in first]}
        text = client.translate(lines[0], target="de", num_beams=1, **options).text
        is_same = text == answers["alone"][0][1].text.strip()
        results.save("Translate", {"text": text, "passed": is_same})
        with ThreadPoolExecutor(len(rest)) as pool:
            answers["under load"] = list(zip(rest, pool.map(ask, rest), strict=True))

    reference = Reference(oracle.model.to(setup.torch_device), model.precision)
    for when, pairs in answers.items():
        for beams, name in ((1, "greedy"), (_BEAMS, "beams")):
            own = [(sources[ln], expected[n][ln], got) for (ln, n), got in pairs if n == beams]
            results.attempt(f"{name}, {when}", _judge, reference, own, beams)


def _search(oracle, lines, beams):
    """Each line's tokens, up to its end token."""
    inputs = oracle.tokenizer([_PREFIX + line for line in lines], padding=True, return_tensors="pt")
    rows = oracle.model.generate(**inputs, num_beams=beams, max_new_tokens=_MAX_TOKENS)[:, 1:]
    end = oracle.tokenizer.eos_token_id
    cut = (row[: row.index(end) + 1] if end in row else row for row in rows.tolist())
    return dict(zip(lines, cut, strict=True))


def _judge(reference, answers, beams):
    """An answer may differ from fp32's only by a near tie.

    Scores that are each within the tolerance can swap places only if they are within twice that.
    So fp32 must find each greedy token, and a beam's mean score, that close to its own best.
    """
    errors, shortfalls = [], []
    for source, wanted, answer in answers:
        tokens, reported = answer.token_ids, [entry.logprob for entry in answer.logprobs]
        errors.append(reference.errors(source, [0], tokens, reported))
        if tokens == wanted:
            continue
        rows, others = (reference.logprobs(source, [0], each)[0] for each in (tokens, wanted))
        ours, theirs = rows[range(len(tokens)), tokens], others[range(len(wanted)), wanted]
        if beams > 1:
            shortfall = theirs.mean() - ours.mean()
        else:
            is_cut_short = len(tokens) < _MAX_TOKENS and tokens[-1] != wanted[-1]
            shortfall = np.inf if is_cut_short else (rows.max(axis=1) - ours).max()
        shortfalls.append((float(shortfall), answer.text))
    record = verdict(*np.concatenate(errors, axis=1))
    wrong = {text: by for by, text in shortfalls if not by <= 2 * record["tolerance"]}
    return record | {
        "answers": len(answers),
        "identical": len(answers) - len(shortfalls),
        "beyond_a_near_tie": wrong,
        "example": answers[0][2].text,
        "passed": record["passed"] and not wrong,
    }
