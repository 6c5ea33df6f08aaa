"""A stand-in for the Hugging Face Hub, on loopback, that serves folders and can misbehave."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0ffee" + "0" * 34


class Hub(ThreadingHTTPServer):
    """`fault` is a status, "silent", "stalls" later, a proxy's "page", or "cut" weights."""

    def __init__(self, repositories):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repositories, self.fault, self.fetched = repositories, None, []
        self.url, self.closing = f"http://127.0.0.1:{self.server_port}", threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def server_close(self):
        self.closing.set()
        self.shutdown()
        super().server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0].removeprefix("/api/models")
        name = "/".join(path.split("/")[1:3])
        if hub.fault == "silent" or (hub.fault == "stalls" and "/tree/" in path):
            hub.closing.wait()
        elif hub.fault == "page":
            self._reply(200, b"<html>Sign in to use this network</html>")
        elif isinstance(hub.fault, int) or name not in hub.repositories:
            self._reply(hub.fault or 404, b"")
        elif "/resolve/" in path:
            self._send_file(hub.repositories[name] / path.split("/", 5)[5])
        elif "/tree/" in path:
            folder = hub.repositories[name]
            files = [
                {
                    "type": "file",
                    "path": str(f.relative_to(folder)),
                    "size": f.stat().st_size,
                    "oid": "0",
                }
                for f in folder.rglob("*")
                if f.is_file()
            ]
            self._reply(200, json.dumps(files).encode())
        else:
            self._reply(200, json.dumps({"id": name, "sha": COMMIT}).encode())

    do_HEAD = do_GET

    def _send_file(self, path):
        self.server.fetched.append(path.name)
        content = path.read_bytes()
        headers = {"ETag": hashlib.sha256(content).hexdigest(), "X-Repo-Commit": COMMIT}
        is_cut = self.server.fault == "cut" and path.suffix == ".safetensors"
        if is_cut and self.command == "GET":
            content = content[: len(content) // 2]
        self._reply(200, content, headers)

    def _reply(self, status, content, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass
