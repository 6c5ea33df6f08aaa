"""Runs `octavo batch` in the test's process, and a mock server whose faults are exact."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc

from octavo.cli import batch
from octavo.cli.main import make_parser
from octavo.proto.v1 import inference_pb2 as pb
from octavo.proto.v1 import inference_pb2_grpc
from octavo.proto.v1.status import DETAILS_TRAILER, status_details
from octavo.server.errors import STATUSES


class Job:
    def __init__(self, folder, address):
        self.input, self.output, self.address = folder / "in.jsonl", folder / "out.jsonl", address

    def arguments(self, *flags):
        given = "batch", self.input, "-o", self.output, "--server", self.address, *flags
        return [*map(str, given)]

    def write(self, lines):
        """A line that is a string is written as it is."""
        texts = (line if isinstance(line, str) else json.dumps(line) for line in lines)
        self.input.write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")
        return self

    def run(self, *flags):
        try:
            batch.run(make_parser().parse_args(self.arguments(*flags)))
            self.status = 0
        except SystemExit as stop:
            self.status = stop.code
        return self.results()

    def results(self):
        text = self.output.read_text("utf-8") if self.output.exists() else ""
        return [*map(json.loads, text.splitlines())]


class Shouter(inference_pb2_grpc.InferenceServiceServicer):
    """Answers a prompt in capitals. `on_call` may wait, or return the reason to refuse it for."""

    def __init__(self):
        self.digest, self.on_call = "first", lambda text: None
        self.prompts, self.priorities, self.lock = [], set(), threading.Lock()

    def ListModels(self, request, context):
        model = pb.Model(name="m", digest=self.digest, tasks=["generate", "score"])
        return pb.ListModelsResponse(models=[model])

    def Generate(self, request, context):
        self.prompts.append(text := request.prompts[0].text)
        self.priorities.add(request.priority)
        if reason := self.on_call(text):
            details = status_details(STATUSES[reason], reason, "No", None)
            context.set_trailing_metadata([(DETAILS_TRAILER, details)])
            context.abort(grpc.StatusCode[STATUSES[reason]], "No")
        sequence = pb.Sequence(text=text.upper(), finish_reason=pb.FINISH_REASON_STOP)
        return pb.GenerateResponse(digest=self.digest, sequences=[sequence])

    def Score(self, request, context):
        ids = [len(request.inputs[0].prompt.text), len(request.inputs[0].target)]
        score = pb.TextScore(logprob=-3, token_ids=ids, token_logprobs=[-1, -2])
        return pb.ScoreResponse(digest=self.digest, scores=[score])


@contextmanager
def serving(mock, address="127.0.0.1:0"):
    server = grpc.server(ThreadPoolExecutor(32))
    inference_pb2_grpc.add_InferenceServiceServicer_to_server(mock, server)
    port = server.add_insecure_port(address)
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(None).wait()
