"""`make run`: starts the server, shows a translation made over gRPC, and serves until Ctrl-C."""

import signal
import subprocess
import sys
from pathlib import Path

from octavo.client import Client

PROMPT = "translate English to German: The house is wonderful."


def main() -> int:
    octavo = Path(sys.executable).with_name("octavo")
    with subprocess.Popen([octavo, "serve"], stderr=subprocess.PIPE, text=True) as server:
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches the server by itself
        signal.signal(signal.SIGTERM, lambda *_: server.terminate())
        assert server.stderr
        for line in server.stderr:
            print(line, end="", file=sys.stderr)
            if "Ready: gRPC on " in line:
                with Client(line.split("gRPC on ")[1].split(",")[0]) as client:
                    print(f"\n  {PROMPT}\n  -> {client.generate(PROMPT).text}\n")
                print("Still serving; Ctrl-C stops it. From another terminal, try:")
                print(
                    f'  {octavo} generate "translate English to French: Good morning."', flush=True
                )
    return server.returncode


if __name__ == "__main__":
    sys.exit(main())
