"""What an HTTP request, a scrape, a command and a training run give, then and now."""

import http.client
import json
import re
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families

from support.servers import Server, octavo

from .calling import call_blocking
from .comparing import fields
from .release import KEY


def reply_to(server, request):
    headers = {"Authorization": f"Bearer {request.get('key', KEY)}"}
    if body := request.get("body"):
        body, headers["Content-Type"] = json.dumps(body), "application/json"
    address = server.http.removeprefix("http://")
    with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
        connection.request("POST" if body else "GET", request["path"], body, headers)
        response = connection.getresponse()
        text = response.read().decode()
    kind = response.headers.get_content_type()
    named = [name for name in ("x-request-id", "allow") if name in response.headers]
    reply = {"status": response.status, "type": kind, "headers": named}
    if kind == "text/event-stream":
        *events, reply["last"] = re.findall(r"^data: ([^\n]*)", text, re.M)
        chunks = [json.loads(event) for event in events]
        choices = [choice for chunk in chunks for choice in chunk["choices"]]
        pieces = (each.get("text") or each.get("delta", {}).get("content") for each in choices)
        reply |= {"fields": sorted(fields(chunks)), "text": "".join(filter(None, pieces))}
    elif request["path"] == "/openapi.json":
        paths = json.loads(text)["paths"]
        reply["routes"] = {path: dict.fromkeys(methods, True) for path, methods in paths.items()}
    elif kind == "application/json":
        reply["body"] = body = json.loads(text)
        if "choices" in body:  # its id is random
            body["id"] = body["id"].partition("-")[0]
    return reply


def metrics_of(server):
    """Octavo's own. The samples' names carry the suffixes that a query uses."""
    return {
        sample.name: {"type": family.type, "labelled_by": sorted(sample.labels)}
        for family in text_string_to_metric_families(server.get("/metrics")[1])
        for sample in family.samples
        if family.name.startswith("octavo_")
    }


def output_of(server, command, folder):
    variables = {"OCTAVO_SERVER": server.address, "OCTAVO_API_KEY": KEY}
    process = octavo(*command["arguments"], input=command["input"], env=variables, cwd=folder)
    assert process.returncode == 0, process.stderr
    if name := command.get("writes"):
        text = (folder / name).read_text("utf-8")
        if name.endswith(".json"):
            # A benchmark has no gaps if each stream happens to come as one chunk.
            return {"fields": sorted(x for x in fields(json.loads(text)) if "_gap." not in x)}
        return {"is_html": "</html>" in text or "<!doctype html" in text.lower()}
    if "--json" in command["arguments"]:
        return {"json": json.loads(process.stdout)}
    return {"text": process.stdout}


def finish_training(folder, arguments, calls):
    """Exports the stopped run in `folder`, resumes it, and asks both. Gives losses and answers."""
    exported = octavo("export", "run", "-o", "stopped", "--precision", "fp32", cwd=folder)
    assert exported.returncode == 0, exported.stderr
    resumed = octavo(*arguments, cwd=folder, env={"OMP_NUM_THREADS": "1"})
    assert resumed.returncode == 0, resumed.stderr
    losses = re.findall(r"step (\d+),.* loss ([\d.]+), validation loss ([\d.]+)", resumed.stdout)
    course = {
        "resumed_after": re.findall(r"Resuming after step (\d+)", resumed.stdout),
        "losses": {step: [*map(float, pair)] for step, *pair in losses},
    }
    flags = "--precision", "fp32", "--threads", 1, "--kv-cache-size", "8MiB"
    variables = {"OCTAVO_CACHE_DIR": str(folder / "cache")}
    with Server("stopped=stopped", "resumed=run", *flags, env=variables, cwd=folder) as server:
        return course, call_blocking(server.address, None, calls)
