import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from octavo.client import Client
from octavo.proto.v1 import inference_pb2 as pb
from octavo.proto.v1.inference_pb2_grpc import InferenceServiceStub
from support.servers import FREE_PORTS, OCTAVO, Server, refusal, wait_until

HOSTILE = 'private\n12:00:00 ERROR forged \x1b[2J " %s \u202e'


def generate(server, text, headers=(), model=""):
    """Returns the request's id."""
    options = pb.GenerationOptions(max_tokens=3, ignore_eos=True)
    request = pb.GenerateRequest(model=model, prompts=[pb.Prompt(text=text)], options=options)
    with grpc.insecure_channel(server.address) as channel:
        _, call = InferenceServiceStub(channel).Generate.with_call(request, metadata=headers)
    return dict(call.trailing_metadata())["x-request-id"]


def line_of(server, call_id):
    (line,) = wait_until(lambda: [line for line in server.log.splitlines() if call_id in line])
    return line


def test_a_call_has_one_line_with_its_id_sizes_and_timings_and_no_prompt(server, client):
    refusal(client.generate, "a", model=HOSTILE)
    assert re.fullmatch(
        r"[\d:]+ INFO Call id=\w{16} method=Generate model=tiny status=OK finish_reason=length "
        r"bytes=\d+ requests=1 input_tokens=\d+ output_tokens=3 "
        r"queue_ms=[\d.]+ first_token_ms=[\d.]+ total_ms=[\d.]+",
        line_of(server, generate(server, HOSTILE, model="tiny")),
    )
    assert "private" not in server.log


@pytest.mark.parametrize(("given", "is_kept"), [("order-17", True), ("a status=OK", False)])
def test_a_callers_id_is_kept_if_it_is_plain(server, given, is_kept):
    call_id = generate(server, "a", [("x-request-id", given)], model="tiny")
    assert (call_id == given) == is_kept
    assert f"id={call_id} " in line_of(server, call_id)


def test_a_logged_prompt_stays_text(bundle):
    with Server(bundle("llama"), "--log-prompts") as server:
        line = line_of(server, generate(server, HOSTILE))
        assert line.isprintable() and line.endswith(repr([HOSTILE]))


def test_every_line_is_json_from_the_export_to_the_exit(checkpoint, tmp_path):
    flags = "--log-format", "json", "--log-prompts"
    with Server(checkpoint("llama"), *flags, env={"OCTAVO_CACHE_DIR": str(tmp_path)}) as server:
        entry = json.loads(line_of(server, generate(server, HOSTILE)))
        server.process.terminate()
        assert server.process.wait(30) == 0
        messages = [json.loads(line)["message"] for line in server.log.splitlines()]
    assert (entry["prompts"], entry["output_tokens"], entry["status"]) == ([HOSTILE], 3, "OK")
    assert 0 <= entry["queue_ms"] <= entry["first_token_ms"] <= entry["total_ms"]
    assert {"Exported", "Ready:", "Draining"} <= {message.split()[0] for message in messages}


def test_a_log_that_nobody_reads_holds_up_no_call(bundle):
    command = [OCTAVO, "serve", bundle("llama"), *FREE_PORTS, "--log-prompts"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            ready = next(line for line in process.stderr if "Ready" in line)
            with Client(re.search(r"gRPC on (\S+),", ready)[1]) as client:
                for _ in range(300):  # several times what a pipe holds
                    client.tokenize("x" * 1000, timeout=30)
            process.terminate()
            assert process.wait(30) == 0
        finally:
            process.kill()


def test_a_span_continues_the_callers_trace(bundle):
    spans = []

    class Collector(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            spans.extend(request.resource_spans[0].scope_spans[0].spans)
            return trace_service_pb2.ExportTraceServiceResponse()

    collector = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Collector(), collector)
    endpoint = f"http://127.0.0.1:{collector.add_insecure_port('127.0.0.1:0')}"
    collector.start()
    trace, parent = "5b" * 16, "c4" * 8
    with Server(bundle("llama"), "--otlp-endpoint", endpoint) as server:
        call_id = generate(server, HOSTILE, [("traceparent", f"00-{trace}-{parent}-01")])
        generate(server, "not sampled", [("traceparent", f"00-{trace}-{parent}-00")])
        assert f"trace_id={trace}" in line_of(server, call_id)
        server.process.terminate()
        assert server.process.wait(30) == 0
    collector.stop(None)
    (span,) = spans
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (trace, parent)
    started, first_token = (event.time_unix_nano for event in span.events)
    assert span.start_time_unix_nano <= started <= first_token <= span.end_time_unix_nano
    assert call_id in str(span) and "private" not in str(span)
